"""Turns a provider's usage object into the five counts that do not overlap.

Field names do not tell the counting rule: OpenAI's Responses API counts cached tokens inside `input_tokens`, and
Anthropic counts them beside it. So the caller names the format, and an object of another format is refused.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from hotkv import limits
from hotkv.errors import InvalidArgumentError, quoted
from hotkv.providers.fields import Fields, first
from hotkv.providers.tokens import Tokens

_NO_FIELDS: Fields = MappingProxyType({})
_USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata")
_MODEL_KEYS = ("model", "modelVersion", "model_version", "modelId")
_TIER_KEYS = ("service_tier", "serviceTier", "traffic_type", "trafficType")
_ENVELOPE_KEYS = ("response", "result", "body", "message", "metadata")
_ENVELOPE_DEPTH = 3
_HALF_PRICE_TIERS = ("batch", "flex", "on_demand_flex")
_ANTHROPIC_ONLY = ("cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation")
_OPENAI_ONLY = ("input_tokens_details", "prompt_tokens_details", "prompt_tokens")


class ProviderUsage(NamedTuple):
    model: str | None
    tokens: Tokens
    batch: bool
    """The call ran in a batch or on a flex tier, which providers bill at half price."""


class _MisfitError(Exception):
    """Why an object does not fit. `read_usage` adds the format's name."""


def read_usage(format: str, document: object) -> ProviderUsage:
    """Reads parsed JSON: a usage object, a whole response, a line of batch results, or a list of a stream's events."""
    reader = _READERS.get(format.lower())
    if reader is None:
        raise InvalidArgumentError(f"unknown usage format {quoted(format)}; use one of {', '.join(FORMATS)}")
    try:
        usage, model, batch = _merged(document) if isinstance(document, list) else _opened(document)
        return ProviderUsage(model, reader(usage), batch)
    except _MisfitError as misfit:
        raise InvalidArgumentError(f"the JSON is not usage in the {format.lower()} format: {misfit}") from None


def _opened(document: object) -> tuple[Fields, str | None, bool]:
    """Finds the usage object inside whatever wraps it, and the model and tier that are named on the way."""
    if not isinstance(document, dict):
        raise _MisfitError("expected an object")
    batch = "custom_id" in document
    response: Fields = document
    for _ in range(_ENVELOPE_DEPTH):
        inner = None if first(response, *_USAGE_KEYS) else first(response, *_ENVELOPE_KEYS)
        if not isinstance(inner, dict):
            break
        response = inner
    usage = _part(response, *_USAGE_KEYS) or document
    model = first(response, *_MODEL_KEYS)
    tier = first(usage, *_TIER_KEYS) or first(response, *_TIER_KEYS)
    batch = batch or (isinstance(tier, str) and tier.lower() in _HALF_PRICE_TIERS)
    return usage, model if isinstance(model, str) and model else None, batch


def _merged(events: list[object]) -> tuple[Fields, str | None, bool]:
    """A stream's counts are cumulative, so later ones overwrite earlier ones."""
    merged: dict[str, Any] = {}
    model, batch = None, False
    for event in events:
        usage, event_model, event_batch = _opened(event)
        merged.update((key, value) for key, value in usage.items() if value is not None)
        model, batch = event_model or model, batch or event_batch
    return merged, model, batch


def _part(fields: Fields, *keys: str) -> Fields:
    part = first(fields, *keys)
    if part is None:
        return _NO_FIELDS
    if not isinstance(part, dict):
        raise _MisfitError(f"{keys[0]} must be an object")
    return part


def _count(fields: Fields, *keys: str, required: bool = False) -> int:
    for key in keys:
        value = fields.get(key)
        if value is None:
            continue
        if type(value) not in (int, float) or not 0 <= value <= limits.TOKENS_PER_CALL or value % 1:
            raise _MisfitError(f"{key} must be a whole number from 0 to {limits.TOKENS_PER_CALL:,}")
        return int(value)
    if required:
        raise _MisfitError(f"it has no {' or '.join(keys)}; name the format of the provider that sent it")
    return 0


def _rest(total: int, parts: int, what: str) -> int:
    if parts > total:
        raise _MisfitError(f"{what} ({parts}) exceed the total that includes them ({total})")
    return total - parts


def _refuse(usage: Fields, keys: tuple[str, ...], their_format: str) -> None:
    for key in keys:
        if key in usage:
            raise _MisfitError(f"{key} belongs to the {their_format} format, which counts cached tokens differently")


def _openai(usage: Fields) -> Tokens:
    """Chat and Responses, and the fields that Qwen and DeepSeek add to them. Every detail lies inside its total."""
    if "prompt_tokens" not in usage:
        _refuse(usage, _ANTHROPIC_ONLY, "anthropic")
    prompt = _count(usage, "prompt_tokens", "input_tokens", required=True)
    is_embedding = usage.get("total_tokens") == prompt
    output = _count(usage, "completion_tokens", "output_tokens", required=not is_embedding)
    output_details = _part(usage, "completion_tokens_details", "output_tokens_details")
    _rest(output, _count(output_details, "reasoning_tokens"), "reasoning tokens")

    details = _part(usage, "prompt_tokens_details", "input_tokens_details")
    read = _count(usage, "prompt_cache_hit_tokens") or _count(details, "cached_tokens")
    written = _count(details, "cache_write_tokens") or _count(details, "cache_creation_input_tokens")
    long_lived = _count(_part(details, "cache_write_tokens_details"), "ttl_12h_tokens")
    uncached = _rest(prompt, read + written, "cached tokens")
    if usage.get("prompt_cache_miss_tokens") is not None and _count(usage, "prompt_cache_miss_tokens") != prompt - read:
        raise _MisfitError("cache hits and misses do not add up to prompt_tokens")
    return Tokens(uncached, output, read, _rest(written, long_lived, "12-hour cache writes"), long_lived)


def _anthropic(usage: Fields) -> Tokens:
    _refuse(usage, _OPENAI_ONLY, "openai")
    tiers = _part(usage, "cache_creation")
    short, long = _count(tiers, "ephemeral_5m_input_tokens"), _count(tiers, "ephemeral_1h_input_tokens")
    if usage.get("cache_creation_input_tokens") is not None:
        # A stream reports the tiers once, at its start, while the total may still grow by 5-minute writes.
        short += _rest(_count(usage, "cache_creation_input_tokens"), short + long, "the cache_creation tiers")
    return Tokens(
        _count(usage, "input_tokens", required=True),
        _count(usage, "output_tokens", required=True),
        _count(usage, "cache_read_input_tokens"),
        short,
        long,
    )


def _gemini(usage: Fields) -> Tokens:
    prompt = _count(usage, "promptTokenCount", "prompt_token_count", required=True)
    read = _count(usage, "cachedContentTokenCount", "cached_content_token_count")
    tool_results = _count(usage, "toolUsePromptTokenCount", "tool_use_prompt_token_count")
    answer = _count(
        usage, "candidatesTokenCount", "candidates_token_count", "responseTokenCount", "response_token_count"
    )
    thoughts = _count(usage, "thoughtsTokenCount", "thoughts_token_count")
    return Tokens(_rest(prompt, read, "cached tokens") + tool_results, answer + thoughts, read)


def _bedrock(usage: Fields) -> Tokens:
    details = usage.get("cacheDetails") or []
    if not isinstance(details, list) or not all(isinstance(detail, dict) for detail in details):
        raise _MisfitError("cacheDetails must be a list of objects")
    long = sum(_count(detail, "inputTokens") for detail in details if detail.get("ttl") == "1h")
    return Tokens(
        _count(usage, "inputTokens", required=True),
        _count(usage, "outputTokens", required=True),
        _count(usage, "cacheReadInputTokens"),
        _rest(_count(usage, "cacheWriteInputTokens"), long, "1-hour cache writes"),
        long,
    )


_READERS: Mapping[str, Callable[[Fields], Tokens]] = MappingProxyType(
    {
        "openai": _openai,
        "anthropic": _anthropic,
        "gemini": _gemini,
        "qwen": _openai,
        "deepseek": _openai,
        "bedrock": _bedrock,
    }
)
FORMATS = tuple(_READERS)
