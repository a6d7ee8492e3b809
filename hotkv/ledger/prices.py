"""The price table, and the one function that turns usage into money."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import ClassVar, NamedTuple

from hotkv import limits
from hotkv.errors import HotKVError, quoted
from hotkv.expiry import NEVER
from hotkv.ledger.catalog import Catalog, canonical, undated
from hotkv.ledger.money import USD, divide
from hotkv.ledger.rates import Price, Rates
from hotkv.providers.tokens import Tokens
from hotkv.rows import Changes, Fields, Kind

FULL_RATE = 10**12
_REMEMBERED_SPELLINGS = 10_000
_UNPRICED_MS = 60_000


class Usage(NamedTuple):
    """What one call used, as its caller reported it."""

    model: str
    tokens: Tokens
    rate: int = FULL_RATE
    """Scales the token cost, in trillionths."""
    extra: int = 0
    """Fees, in picodollars."""


class Bill(NamedTuple):
    """What one call cost, in picodollars."""

    model: str
    """In its canonical spelling."""
    tokens: Tokens
    cost: int
    """Only the fees, if the model is unpriced."""
    priced: bool = True
    provider_saving: int = 0
    """The discount on cache reads less the premium on cache writes."""


class Listing(NamedTuple):
    model: str
    price: Price | None
    custom: bool = False
    from_ms: int = 0
    until_ms: int = NEVER


@dataclass(slots=True)
class CustomPrice:
    kind: ClassVar[Kind] = Kind.PRICE
    row_id: int
    price: Price

    def fields(self) -> Fields:
        return self.price.model, self.price.rates


def unpriced_error(model: str) -> HotKVError:
    return HotKVError(f"model {quoted(model)} has no price: check its spelling, or give it one with LLMSTATS.PRICE SET")


class PriceTable:
    """Custom prices over built-in ones. Each spelling of a model is resolved once."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._catalog = Catalog()
        self._custom: dict[str, CustomPrice] = {}
        self._resolved: dict[str, Listing] = {}
        self.edits = 0

    def bill(self, usage: Usage, now: int) -> Bill:
        spelling, tokens, rate, extra = usage
        model, price, _, _, _ = self.find(spelling, now)
        if price is None:
            return Bill(model, tokens, extra, False)
        rates = price.rates_for(tokens)
        cost = rates.cost(tokens)
        saving = (sum(tokens) - tokens.output) * rates.input + tokens.output * rates.output - cost
        if rate != FULL_RATE:
            cost, saving = divide(cost * rate, FULL_RATE), divide(saving * rate, FULL_RATE)
        cost += price.per_request + extra
        if cost + abs(saving) > limits.USD_PER_CALL * USD:
            raise HotKVError(f"one call may cost at most {limits.USD_PER_CALL:,} dollars: check its counts and price")
        return Bill(model, tokens, cost, True, saving)

    def find(self, spelling: str, now: int) -> Listing:
        listing = self._resolved.get(spelling)
        if listing is None or not listing.from_ms <= now < listing.until_ms:
            if len(self._resolved) >= _REMEMBERED_SPELLINGS:
                self._resolved.clear()
            listing = self._resolved[spelling] = self._resolve(spelling, now)
        return listing

    def listings(self, now: int) -> list[Listing]:
        """Slow, and safe to call from another thread."""
        custom = self._custom.copy()
        found = {price.model: Listing(price.model, price) for price in Catalog().prices(now)}
        found |= {model: Listing(model, row.price, True) for model, row in custom.items()}
        return [found[model] for model in sorted(found)]

    def set(self, spelling: str, rates: Rates) -> None:
        model = canonical(spelling)
        if not model:
            raise HotKVError("a price needs a model id")
        if model not in self._custom and len(self._custom) >= limits.CUSTOM_PRICES:
            raise HotKVError(f"there are {limits.CUSTOM_PRICES:,} custom prices already: delete one first")
        # The id comes from the model, so that two shards that price it write the same row.
        row_id = -(1 << 62 | int.from_bytes(blake2b(model.encode(), digest_size=7).digest()))
        self.restore(row_id, (model, rates))
        self._changes.save(self._custom[model])
        self.edits += 1

    def delete(self, spelling: str) -> bool:
        row = self._custom.pop(canonical(spelling), None)
        if row:
            self._changes.delete(row)
            self.edits += 1
            self._resolved.clear()
        return row is not None

    def replace_all(self, rows: Iterable[tuple[int, Fields]]) -> None:
        """Takes the custom prices as other shards have left them."""
        self._custom.clear()
        self._resolved.clear()
        for row_id, fields in rows:
            self.restore(row_id, fields)

    def restore(self, row_id: int, fields: Fields) -> None:
        model, rates = fields
        self._custom[model] = CustomPrice(row_id, Price(model, Rates(*rates)))
        self._resolved.clear()

    def _resolve(self, spelling: str, now: int) -> Listing:
        model = canonical(spelling)
        if row := self._custom.get(model) or self._custom.get(undated(model)):
            return Listing(model, row.price, True)
        if model and (builtin := self._catalog.price(spelling, now)):
            # A time-of-day price is looked up again after the clock steps back.
            return Listing(model, builtin[0], False, now - 1000, builtin[1])
        return Listing(model, None, False, now - 1000, now + _UNPRICED_MS)
