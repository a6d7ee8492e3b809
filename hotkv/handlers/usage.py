"""The options that describe what a call used."""

import json
from typing import Annotated

from hotkv import limits
from hotkv.errors import InvalidArgumentError
from hotkv.handlers.arguments import Arg, Charge, Label, Milliseconds, Options, ShortText, Switch, TokenCount
from hotkv.ledger.buckets import Call
from hotkv.ledger.money import parse_charge
from hotkv.ledger.prices import FULL_RATE, Usage
from hotkv.providers.tokens import Tokens
from hotkv.providers.usage import ProviderUsage, read_usage

_BATCH_RATE = FULL_RATE // 2


def _usage(
    *,
    model: ShortText | None = None,
    input_: TokenCount | None = None,
    output: TokenCount | None = None,
    cacheread: TokenCount | None = None,
    cachewrite5m: TokenCount | None = None,
    cachewrite1h: TokenCount | None = None,
    usage_: Annotated[tuple[bytes, bytes], Arg(values=("format", "json"))] | None = None,
    rate: Annotated[int, Arg(parse_charge, "double", values=("factor",))] | None = None,
    extra: Charge = 0,
) -> Usage:
    if usage_ is None:
        if model is None:
            raise InvalidArgumentError("token counts, RATE and EXTRA need a MODEL")
        tokens = Tokens(input_ or 0, output or 0, cacheread or 0, cachewrite5m or 0, cachewrite1h or 0)
        return Usage(model, tokens, FULL_RATE if rate is None else rate, extra)
    if (input_, output, cacheread, cachewrite5m, cachewrite1h).count(None) < 5:
        raise InvalidArgumentError("give token counts or USAGE, not both")
    named, tokens, batch = _provider_usage(*usage_)
    model = named if model is None else model
    if model is None or len(model) > limits.LABEL_BYTES:
        raise InvalidArgumentError("this USAGE names no model: add MODEL")
    return Usage(model, tokens, (_BATCH_RATE if batch else FULL_RATE) if rate is None else rate, extra)


def _provider_usage(format_name: bytes, text: bytes) -> ProviderUsage:
    if len(text) > limits.USAGE_JSON_BYTES:
        raise InvalidArgumentError(f"USAGE has at most {limits.USAGE_JSON_BYTES:,} bytes: send the usage object alone")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"USAGE is not valid JSON ({getattr(error, 'msg', 'it cannot be read')})") from None
    usage = read_usage(format_name[:32].decode(errors="replace").lower(), document)
    if max(usage.tokens) > limits.TOKENS_PER_CALL:
        raise InvalidArgumentError(f"a token count is at most {limits.TOKENS_PER_CALL:,}")
    # JSON can spell half a surrogate pair, which cannot be stored.
    return usage._replace(model=usage.model and usage.model.encode(errors="backslashreplace").decode())


def _call(*, latency: Milliseconds | None = None, error: Switch = 0, route: Label = b"", prefix: Label = b"") -> Call:
    return Call(latency, bool(error), route, prefix)


def required(usage: Usage | None) -> Usage:
    if usage is None:
        raise InvalidArgumentError("give MODEL with token counts, or USAGE")
    return usage


UsageOptions = Annotated[Usage | None, Options(_usage)]
CallOptions = Annotated[Call, Options(_call)]
PLAIN_CALL = Call()
