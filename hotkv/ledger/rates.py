"""What one model costs."""

from typing import NamedTuple

from hotkv.providers.tokens import Tokens


class Rates(NamedTuple):
    """Picodollars per token, which is also micro-dollars per million tokens. In the order of `Tokens`."""

    input: int
    output: int
    cache_read: int
    cache_write_5m: int
    cache_write_1h: int

    def cost(self, tokens: Tokens) -> int:
        return (
            self[0] * tokens[0] + self[1] * tokens[1] + self[2] * tokens[2] + self[3] * tokens[3] + self[4] * tokens[4]
        )


class Price(NamedTuple):
    model: str
    rates: Rates
    tiers: tuple[tuple[int, Rates], ...] = ()
    """Ascending. A call with more input tokens than a tier's first figure moves, whole, to its rates."""
    per_request: int = 0
    """Picodollars."""
    retired: bool = False

    def rates_for(self, tokens: Tokens) -> Rates:
        rates = self.rates
        for above, tier_rates in self.tiers:
            if sum(tokens) - tokens.output > above:
                rates = tier_rates
        return rates
