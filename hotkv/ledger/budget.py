"""One budget: its limits, and what has been used and held in its window."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from hotkv.expiry import NEVER
from hotkv.ledger.windows import Window
from hotkv.rows import Fields, Kind

_ROLLING_SLICES = 120


class Limits(NamedTuple):
    """0 is no limit."""

    tokens: int
    cost: int
    window: Window


class Budget:
    """Usage is current while `start_ms <= now < end_ms`; outside that, call `roll` first.

    A rolling window keeps its charges in slices. A slice leaves the window when its latest charge does, so a charge may
    count for up to 1/120 of the window too long, and never too short.

    When the clock steps back before the window, the window starts again and keeps its usage. The one that was left is
    remembered until the new one ends, so that correcting the clock refills nothing either.
    """

    __slots__ = (
        "allowed",
        "automatic",
        "child_limits",
        "children",
        "cost_held",
        "cost_limit",
        "cost_used",
        "creator",
        "end_ms",
        "expires_ms",
        "holds",
        "holds_expired",
        "left",
        "name",
        "parent",
        "paused",
        "rejected",
        "row_id",
        "slices",
        "start_ms",
        "token_limit",
        "tokens_held",
        "tokens_used",
        "unpriced",
        "window",
    )
    kind: ClassVar[Kind] = Kind.BUDGET
    start_ms: int
    end_ms: int

    def __init__(self, row_id: int, name: bytes, creator: str, limits: Limits, now: int) -> None:
        self.row_id = row_id
        self.name = name
        self.creator = creator
        self.parent: Budget | None = None
        self.children: dict[bytes, Budget] = {}
        self.child_limits: Limits | None = None
        self.automatic = False
        """Made from its parent's `child_limits`, and removed at `expires_ms` if it is then empty."""
        self.expires_ms = NEVER
        self.paused = False
        self.left: tuple[int, int] | None = None
        """The start and end of the window that the clock stepped back from."""
        self.tokens_held = self.cost_held = self.holds = 0
        self.token_limit, self.cost_limit, self.window = limits
        self.reset(now)
        self._start_window(now)

    def reset(self, now: int) -> None:
        self.tokens_used = self.cost_used = 0
        self.allowed = self.rejected = self.unpriced = self.holds_expired = 0
        self.slices: list[list[int]] | None = [] if self.window.rolling else None
        """The times of the first and latest charge, tokens and cost."""

    def set_limits(self, limits: Limits, now: int) -> None:
        """Keeps what was used, and the present window too unless its shape changes."""
        self.roll(now)
        self.token_limit, self.cost_limit, window = limits
        if window != self.window:
            self.window, self.left = window, None
            self._start_window(now)

    def roll(self, now: int) -> None:
        if self.start_ms <= now < self.end_ms:
            return
        if now < self.start_ms:
            self._step_back(now)
            return
        left, self.left = self.left, None
        if left and left[0] <= now < left[1]:
            self.start_ms, self.end_ms = left
            for piece in self.slices or ():
                piece[0] = piece[1] = self.start_ms
        elif self.slices is not None:
            self._drop_old_slices(self.slices, now)
        else:
            self.start_ms, self.end_ms = self.window.around(now, self.start_ms)
            self.tokens_used = self.cost_used = 0

    def add_to_slice(self, slices: list[list[int]], tokens: int, cost: int, now: int) -> None:
        length_ms = self.length_ms
        if not slices or now - slices[-1][0] >= length_ms // _ROLLING_SLICES:
            slices.append([now, now, 0, 0])
        latest = slices[-1]
        latest[1:] = now, latest[2] + tokens, latest[3] + cost
        self.start_ms, self.end_ms = now, slices[0][1] + length_ms

    @property
    def length_ms(self) -> int:
        length = self.window.length
        return length * 1000 if isinstance(length, int) else self.end_ms - self.start_ms

    def remaining_ms(self, now: int) -> int:
        """Until usage next falls. 0 if it never will."""
        return 0 if self.end_ms == NEVER or self.slices == [] else self.end_ms - now

    @property
    def fullness(self) -> float:
        """Used and held, as a fraction of the nearer limit."""
        return max(
            (self.tokens_used + self.tokens_held) / self.token_limit if self.token_limit else 0.0,
            (self.cost_used + self.cost_held) / self.cost_limit if self.cost_limit else 0.0,
        )

    def lineage(self) -> Iterator["Budget"]:
        budget: Budget | None = self
        while budget is not None:
            yield budget
            budget = budget.parent

    def height(self) -> int:
        return 1 + max((child.height() for child in self.children.values()), default=bool(self.child_limits))

    def fields(self) -> Fields:
        return (
            self.name,
            self.creator,
            (self.token_limit, self.cost_limit, self.window),
            self.parent.name if self.parent else None,
            self.child_limits,
            (self.automatic, self.paused),
            (self.start_ms, self.end_ms, self.left, self.slices, self.tokens_used, self.cost_used),
            (self.allowed, self.rejected, self.unpriced, self.holds_expired),
        )

    @classmethod
    def from_fields(cls, row_id: int, fields: Fields, now: int) -> tuple["Budget", bytes | None]:
        """The budget, and the name of its parent."""
        name, creator, limits, parent, child_limits, flags, usage, counts = fields
        budget = cls(row_id, name, creator, _limits(*limits), now)
        budget.child_limits = _limits(*child_limits) if child_limits else None
        budget.automatic, budget.paused = flags
        budget.start_ms, budget.end_ms, budget.left, slices, budget.tokens_used, budget.cost_used = usage
        budget.slices = None if slices is None else list(map(list, slices))
        budget.allowed, budget.rejected, budget.unpriced, budget.holds_expired = counts
        return budget, parent

    def _step_back(self, now: int) -> None:
        left = self.start_ms, self.start_ms + self.length_ms
        self._start_window(now)
        if self.left is None and self.end_ms <= left[0]:
            self.left = left

    def _start_window(self, now: int) -> None:
        self.start_ms, self.end_ms = self.window.around(now, now)
        if not self.window.rolling:
            self.slices = None
            return
        if self.slices is None:
            self.slices = [[now, now, self.tokens_used, self.cost_used]]
        self._drop_old_slices(self.slices, now)

    def _drop_old_slices(self, slices: list[list[int]], now: int) -> None:
        for piece in slices:
            piece[0], piece[1] = min(piece[0], now), min(piece[1], now)
        while slices and slices[0][1] + self.length_ms <= now:
            _, _, tokens, cost = slices.pop(0)
            self.tokens_used -= tokens
            self.cost_used -= cost
        self.start_ms, self.end_ms = now, (slices[0][1] if slices else now) + self.length_ms


def _limits(tokens: int, cost: int, window: Fields) -> Limits:
    return Limits(tokens, cost, Window(*window))
