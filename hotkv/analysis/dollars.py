"""How both reports give dollars, and own up to the ones they cannot give."""

from collections.abc import Sequence

from hotkv.ledger.money import format_usd
from hotkv.render.blocks import Note
from hotkv.render.text import clipped


def usd_number(picodollars: int) -> float:
    """For JSON, rounded to the micro-dollar as the server's replies are."""
    return float(format_usd(picodollars))


def unpriced_note(models: Sequence[str]) -> Note:
    return Note(f"The dollars leave out {clipped(', '.join(models), 200)}.", "No price is known.", "warn")
