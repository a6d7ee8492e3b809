from hotkv.ledger.breakeven import breakeven
from hotkv.ledger.rates import Price, Rates

PRICE = Price("m", Rates(3_000_000, 15_000_000, 300_000, 3_750_000, 6_000_000))
MICRO = 10**6


def test_a_long_prefix_pays_from_the_second_request():
    assert breakeven("m", PRICE, 42_000, 100, "5m") == (12_600_000 * MICRO, 1_404_900 * MICRO, 2, True)


def test_the_hour_tier_loses_money_until_the_third_request():
    result = breakeven("m", PRICE, 42_000, 2, "1h")
    assert result.with_cache > result.no_cache
    assert result.break_even_requests == 3


def test_a_prefix_below_the_models_minimum_is_billed_in_full():
    assert breakeven("claude-sonnet-5-5", PRICE, 512, 10, "5m").cacheable
    assert breakeven("claude-sonnet-5-5", PRICE, 511, 10, "5m") == (15_330 * MICRO, 15_330 * MICRO, 0, False)


def test_without_a_discount_caching_never_pays():
    assert breakeven("m", Price("m", Rates(5, 5, 5, 5, 5)), 2_000, 10, "5m").break_even_requests == 0
