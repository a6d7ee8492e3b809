"""Each finding and each plan, in words."""

from hotkv.analysis.prefix.advice import Advice
from hotkv.analysis.prefix.causes import Cause, Finding
from hotkv.render.numbers import count, duration, percent

_MOVE = "Move it after the stable text, or into the last user message."
_WORDS = (
    (Cause.TIMESTAMP, "A timestamp comes ahead of stable text.", _MOVE),
    (Cause.REQUEST_ID, "A request id comes ahead of stable text.", "Send it as metadata, or after the stable text."),
    (Cause.USER_NAME, "A user's name comes ahead of stable text.", _MOVE),
    (Cause.CHANGING_VALUE, "A changing value comes ahead of stable text.", _MOVE),
    (Cause.KEY_ORDER, "JSON keys come in varying order.", "Sort the keys when you build the JSON."),
    (Cause.TOOL_ORDER, "The tools come in varying order.", "Sort them by name."),
    (Cause.CHANGING_TOOLS, "The tools or the schema change.", "Send the same ones each time; narrow with tool_choice."),
    (Cause.WHITE_SPACE, "White space varies.", "Build this text in one place, with one kind of line ending."),
    (Cause.LETTER_CASE, "Letter case varies.", "Build this text in one place, in one spelling."),
    (Cause.DOCUMENTS_FIRST, "Retrieved documents come ahead of the instructions.", "Put the instructions first."),
    (Cause.HISTORY_FIRST, "Chat history comes ahead of the instructions.", "Put the instructions first."),
    (Cause.SHUFFLED_EXAMPLES, "Examples or passages are shuffled.", "Keep one set in one order, or put them last."),
    (
        Cause.SPLIT_MODELS,
        "This prompt is split over several models.",
        "Each keeps a cache of its own, so send the route to one model where you can.",
    ),
    (
        Cause.LONG_GAPS,
        "Requests come further apart than the cache lives.",
        "Send them closer together, or buy a longer life where that is cheaper.",
    ),
    (
        Cause.TOO_SHORT,
        "The stable text is too short to be cached.",
        "The provider caches no prefix under {minimum} tokens, and gives no error.",
    ),
    (Cause.NO_BREAKPOINT, "No request sets cache_control.", "This provider caches nothing without it."),
    (
        Cause.MISPLACED_BREAKPOINT,
        "The breakpoints are in the wrong place.",
        "A request can read only a prefix at whose end an earlier one set a breakpoint.",
    ),
    (
        Cause.COSTS_MORE,
        "Caching costs more than it saves.",
        "Writes are billed at a premium, and too few of them are ever read.",
    ),
)


def described(finding: Finding, advice: Advice) -> tuple[str, str]:
    """What is wrong, then how often and what to do."""
    title, fix = next(words[1:] for words in _WORDS if words[0] is finding.cause)
    extent = ""
    if finding.place:
        stranded = count(finding.stranded_tokens)
        extent = f"In {finding.place}, it strands about {stranded} tokens on {percent(finding.share, 0)} of requests. "
    elif finding.cause is Cause.LONG_GAPS:
        extent = f"That is so for {percent(finding.share, 0)} of them. "
    return title, extent + fix.format(minimum=count(advice.rules.minimum_tokens))


def plan_in_words(advice: Advice) -> str:
    rules, plan = advice.rules, advice.plan
    if not rules.needs_breakpoint:
        return f"None needed: this provider caches by itself, for about {duration(rules.life_seconds)} after each use."
    if plan.tier is None:
        return "Set none: on this traffic, writing the cache would not pay."
    life = 'with "ttl": "1h"' if plan.tier == "1h" else "for the default 5 minutes"
    if not advice.breakeven.cacheable:
        return f"Set cache_control, {life}, on each request's last block, for its next turn to read."
    second = ", and on each request's last block, for its next turn to read" if plan.marks_last_block else ""
    return f"Set cache_control, {life}, where the stable text ends (now in {advice.stable_ends_at}){second}."
