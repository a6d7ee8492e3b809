"""The many spellings of one model's id."""

import re

# Prefixes that name the model's maker, or a cloud that sells it at the maker's price. Other hosts, such as `groq/`
# or `openrouter/`, set prices of their own, so their prefix is part of the name.
_PREFIXES = re.compile(
    r"(?:(?:anthropic|openai|azure|google|gemini|vertex_ai|vertex|bedrock|converse|aws|deepseek|dashscope|qwen|alibaba"
    r"|mistral|mistralai|xai|x-ai|cohere|moonshotai|moonshot|models)/"
    r"|(?:anthropic|openai|google-gla|google-vertex|google_genai|bedrock):"
    r"|projects/[^/]+/locations/[^/]+/|publishers/[^/]+/|arn:aws[^/]*/)*"
)
_VERSION_DOT = re.compile(r"(?<=\d)\.(?=\d)")
_MONTH, _DAY = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DATE = re.compile(rf"-(?:20\d\d-?{_MONTH}-?{_DAY}|{_MONTH}-?{_DAY}|{_MONTH}-20\d\d|2\d{_MONTH})$")


def canonical(model: str) -> str:
    """The one spelling under which custom prices are kept and calls are grouped."""
    name = model.strip().casefold()
    name = _PREFIXES.sub("", name, count=1) or name
    return dashed(name).replace("@", "-") if "claude" in name else name


def dashed(model: str) -> str:
    """With dashes for the dots in its version, since people type either."""
    return _VERSION_DOT.sub("-", model)


def undated(model: str) -> str:
    """Without the date of its snapshot: `x-20270101`, `x-2027-01-01` and `x-0613` are all `x`."""
    return _DATE.sub("", model)
