"""The spans of time that the dashboard offers, as columns of whole hours, days or months in UTC."""

from datetime import UTC, datetime, timedelta
from types import MappingProxyType
from typing import Literal, NamedTuple

_LABELS = {"hour": "{0:%H}:00", "day": "{0.day} {0:%b}", "month": "{0:%b %Y}"}


class Period(NamedTuple):
    unit: Literal["hour", "day", "month"]
    columns: int

    @property
    def title(self) -> str:
        return f"{self.columns} {self.unit}s"

    def edges(self, now: int) -> list[datetime]:
        """Where each column starts, and where the last one, which holds `now`, ends."""
        hour = datetime.fromtimestamp(now // 3_600_000 * 3600, UTC)
        steps = range(1 - self.columns, 2)
        if self.unit == "hour":
            return [hour + timedelta(hours=step) for step in steps]
        if self.unit == "day":
            return [hour.replace(hour=0) + timedelta(days=step) for step in steps]
        months = (divmod(hour.year * 12 + hour.month - 1 + step, 12) for step in steps)
        return [datetime(year, month + 1, 1, tzinfo=UTC) for year, month in months]

    def label(self, start: datetime) -> str:
        return _LABELS[self.unit].format(start)


PERIODS = MappingProxyType(
    {"24h": Period("hour", 24), "7d": Period("day", 7), "30d": Period("day", 30), "12mo": Period("month", 12)}
)
DEFAULT_PERIOD = "30d"
