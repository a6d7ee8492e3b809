"""Built-in prices, from genai-prices and a table of Qwen's, as integer rates.

genai-prices matches ids by prefix and substring, which gives `claude-opus-4-55` the price of another model. A wrong
price is worse than none, so the text of each of its patterns becomes an exact name here. An id finds its price only
as it stands or without the suffixes that name a snapshot. Nothing is remembered about ids that find none.
"""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from importlib.resources import files
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from hotkv.ledger.rates import Price, Rates
from hotkv.providers.models import canonical, dashed, undated

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

__all__ = ["FOREVER_MS", "Catalog", "canonical", "undated"]

FOREVER_MS = 2**62
_MOST_SUFFIXES = 5
_SNAPSHOT = re.compile(r"(?:-latest|-preview|-00\d|@\w+|:\d+)$")
_REVISION = re.compile(r"-v\d$")
_BEDROCK_ID = re.compile(r"[a-z-]+\.[a-z]")
_BEDROCK_REGION = re.compile(r"^(?:us|eu|apac|au|ca|in|jp)\.")
_FINE_TUNE_OWNER = re.compile(r"^(ft:[^:]+):.*")
_HOST_ALIASES = (("together_ai/", "together/"), ("fireworks_ai/", "fireworks/"), ("voyage/", "voyageai/"))


class _Listed(NamedTuple):
    """A model of genai-prices, whose price may depend on the date and the time of day."""

    model: str
    info: ModelInfo


class Catalog:
    """Free to construct. The first use in a process loads the tables."""

    def price(self, model: str, now_ms: int) -> tuple[Price, int] | None:
        """The price at that moment and the unix ms until which it holds, or None if tokens have no known price."""
        index = _index()
        for name in _spellings(canonical(model)):
            if (listing := index.get(dashed(name))) is not None:
                return _priced(listing, now_ms)
        return None

    def prices(self, now_ms: int) -> list[Price]:
        names = sorted({listing.model for listing in _index().values()})
        found = ((name, self.price(name, now_ms)) for name in names)
        return [priced[0] for name, priced in found if priced and priced[0].model == name]


def _spellings(name: str) -> Iterator[str]:
    """From the most exact to the most general, since a snapshot or a region may have a price of its own."""
    for alias, host in _HOST_ALIASES:
        name = name.replace(alias, host, 1)
    name = _FINE_TUNE_OWNER.sub(r"\1", name)
    for _ in range(_MOST_SUFFIXES):
        yield name
        yield _BEDROCK_REGION.sub("", name)
        if _SNAPSHOT.search(name):
            name = _SNAPSHOT.sub("", name)
        elif _REVISION.search(name) and ("claude" in name or _BEDROCK_ID.match(name)):
            name = _REVISION.sub("", name)
        else:
            name = undated(name)


@cache
def _index() -> MappingProxyType[str, Price | _Listed]:
    from genai_prices.data import providers

    makers = [provider for provider in providers if provider.model_match]
    index: dict[str, Price | _Listed] = {dashed(price.model): price for price in _qwen_prices()}
    for provider in sorted(providers, key=lambda provider: provider.model_match is None):
        for info in provider.models:
            names = [
                name for text in (info.id, *_literals(info.match)) for name in _names_of(text.lower(), provider, makers)
            ]
            for name in names:
                index.setdefault(dashed(name), _Listed(names[0], info))
    return MappingProxyType(index)


def _names_of(text: str, provider: Provider, makers: list[Provider]) -> Iterator[str]:
    """A bare name belongs to the model's maker. Whoever else sells the model is named in front of it."""
    if provider.model_match and provider.model_match.is_match(text):
        yield canonical(text)
    name = canonical(f"{provider.id}/{text}")
    if name.startswith(f"{provider.id}/"):
        yield name
    elif provider.id == "aws":
        if _BEDROCK_ID.match(name):
            yield name.removeprefix("regional.")
    elif not any(maker.model_match and maker.model_match.is_match(name) for maker in makers):
        yield name


def _literals(clause: object) -> Iterator[str]:
    for kind, operand in vars(clause).items():
        if isinstance(operand, list):
            for inner in operand:
                yield from _literals(inner)
        elif kind != "regex":
            yield operand.strip("-@/:")


def _qwen_prices() -> Iterator[Price]:
    text = files(__package__).joinpath("qwen_prices.toml").read_text(encoding="utf-8")
    table = tomllib.loads(text, parse_float=Decimal)
    for model, rows in table["models"].items():
        tiers = []
        for above, fresh, output, read in rows:
            write = fresh * table["cache_write_factor"]
            tiers.append((above, Rates(*map(_picodollars, (fresh, output, read, write, write)))))
        yield Price(model, tiers[0][1], tuple(tiers[1:]))


def _priced(listing: Price | _Listed, now_ms: int) -> tuple[Price, int] | None:
    if isinstance(listing, Price):
        return listing, FOREVER_MS
    now = datetime.fromtimestamp(now_ms / 1000, UTC)
    listed = listing.info.get_prices(now)
    if listed.input_mtok is None:
        return None
    starts = sorted({tier.start for rate in vars(listed).values() for tier in getattr(rate, "tiers", ())})
    tiers = tuple((start, _rates(listed, start + 1)) for start in starts)
    per_request = 1000 * (_rate(listed, "requests_kcount", 0) or 0)
    price = Price(listing.model, _rates(listed, 0), tiers, per_request, bool(listing.info.deprecated))
    changes = (int(change.timestamp() * 1000) for change in _changes(listing.info, now) if change > now)
    return price, min(changes, default=FOREVER_MS)


def _rates(listed: ModelPrice, input_tokens: int) -> Rates:
    """A missing cache rate is the input rate: no discount and no premium is assumed where none is listed."""
    fresh = _rate(listed, "input_mtok", input_tokens) or 0

    def first(*keys: str, otherwise: int = fresh) -> int:
        return next((rate for key in keys if (rate := _rate(listed, key, input_tokens)) is not None), otherwise)

    write = first("cache_write_mtok")
    return Rates(
        fresh,
        first("output_mtok", "output_audio_mtok", "output_image_mtok"),
        first("cache_read_mtok"),
        write,
        first("cache_write_1h_mtok", otherwise=max(write, 2 * fresh) if write > fresh else write),
    )


def _rate(listed: ModelPrice, key: str, input_tokens: int) -> int | None:
    rate = vars(listed).get(key)
    if rate is None:
        return None
    if isinstance(rate, Decimal):
        return _picodollars(rate)
    return _picodollars(next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base))


def _picodollars(usd_per_million: Decimal | int) -> int:
    return round(usd_per_million * 1_000_000)


def _changes(info: ModelInfo, now: datetime) -> Iterator[datetime]:
    """Start dates, and the edges of each daily interval around now."""
    for conditional in info.prices if isinstance(info.prices, list) else ():
        for edge in vars(conditional.constraint).values() if conditional.constraint else ():
            if isinstance(edge, time):
                for days in (-1, 0, 1, 2):
                    yield datetime.combine(now.date() + timedelta(days), edge, edge.tzinfo or UTC)
            else:
                yield datetime.combine(edge, time(), UTC)
