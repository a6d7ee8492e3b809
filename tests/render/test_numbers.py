import pytest

from hotkv.render.numbers import compact, dollars, duration


@pytest.mark.parametrize(
    ("picodollars", "text"),
    [
        (0, "$0.00"),
        (1, "$0.00"),
        (2_220_000_000, "$0.00222"),
        (500 * 10**9, "$0.50"),
        (1_404_900 * 10**6, "$1.40"),
        (-123 * 10**9, "-$0.123"),
        (12_345_678 * 10**12, "$12,345,678.00"),
    ],
)
def test_dollars_keep_the_digits_that_matter(picodollars, text):
    assert dollars(picodollars) == text


def test_dollars_take_a_fixed_number_of_places():
    assert dollars(1_404_900 * 10**6, places=6) == "$1.404900"


def test_large_counts_are_shortened():
    assert [compact(number) for number in (0, 950, 12_345, 999_999, -4_500_000)] == ["0", "950", "12.3k", "1M", "-4.5M"]


def test_a_duration_shows_its_two_largest_units():
    assert [duration(seconds) for seconds in (0, 59, 3_600, 12_005, 86_430)] == [
        "0 s",
        "59 s",
        "1 h",
        "3 h 20 min",
        "1 d",
    ]
