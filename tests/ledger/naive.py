"""The books kept naively, from the command reference alone: lists of charges, summed whenever they are asked about.

Time is in whole seconds and money in exact fractions of a dollar.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

ERROR = "an error"
HOUR, DAY = 3600, 86_400
ROLLING_SECONDS = 100
WINDOWS = {"0": 0, "50": 50, f"{ROLLING_SECONDS} ROLLING": ROLLING_SECONDS, "HOUR": HOUR, "DAY": DAY}


def dollars(amount):
    return f"{round(amount * 10**6) / 10**6:.6f}"


class Amount(NamedTuple):
    tokens: int
    usd: Fraction = Fraction(0)
    model: str | None = None

    def __str__(self):
        return f"0 0 MODEL {self.model} INPUT {self.tokens}" if self.model else f"{self.tokens} {float(self.usd)}"


class Charge(NamedTuple):
    time: int
    tokens: int
    usd: Fraction


class Hold(NamedTuple):
    asked: Amount
    charge: Charge
    """Its time is when it expires."""


@dataclass
class Budget:
    token_limit: int
    usd_limit: Fraction
    window: str
    start: int
    parent: str | None = None
    automatic: bool = False
    paused: bool = False
    charges: list[Charge] = field(default_factory=list)
    left: int | None = None
    """The start of the window that the clock stepped back from."""

    def start_window(self, now):
        self.start = now - now % WINDOWS[self.window] if self.window.isalpha() else now

    def follow(self, now):
        length = WINDOWS[self.window]
        if not length:
            return
        if now < self.start:
            start = self.start
            self.start_window(now)
            if self.left is None and self.start + length <= start:
                self.left = start
        elif now >= self.start + length:
            left, self.left = self.left, None
            if left is not None and left <= now < left + length:
                self.start = left
            else:
                self.start, self.charges = now - (now - self.start) % length, []


class RollingBudget(Budget):
    """Has no `left`: the simulation's steps back are never undone to within so short a window."""

    def follow(self, now):
        self.charges = [
            charge._replace(time=min(charge.time, now))
            for charge in self.charges
            if now < charge.time + ROLLING_SECONDS
        ]


class Books:
    def __init__(self, now):
        self.now, self.running = now, 0
        self.budgets: dict[str, Budget] = {}
        self.child_limits = {}
        self.prices = {}
        self.holds: dict[tuple[str, str], Hold] = {}
        self.remembered = {}
        """By command, name and id: the running time of its last use, what was asked, and the reply."""
        self.postings = []
        self.buckets = {}

    def move(self, running, wall):
        self.running, self.now = self.running + running, self.now + wall
        self.remembered = {key: kept for key, kept in self.remembered.items() if self.running <= kept[0] + HOUR}
        for key in [key for key, hold in self.holds.items() if hold.charge.time <= self.now]:
            self.release(*key)
        for budget in self.budgets.values():
            budget.follow(self.now)

    def set(self, name, token_limit, usd_limit, window, parent):
        if parent and (parent not in self.budgets or name in self.lineage(parent)):
            return ERROR
        if name not in self.budgets:
            self._create(name, token_limit, usd_limit, window, None)
        budget = self.budgets[name]
        if parent != budget.parent and self.holds_under(name):
            return ERROR
        budget.token_limit, budget.usd_limit, budget.parent = token_limit, usd_limit, parent
        return "OK"

    def pause(self, name, paused):
        if name not in self.budgets:
            return ERROR
        changed, self.budgets[name].paused = self.budgets[name].paused != paused, paused
        return int(changed)

    def reset(self, name):
        if name in self.budgets:
            self.budgets[name].charges = []
        return int(name in self.budgets)

    def drop(self, name):
        if name not in self.budgets:
            return 0
        children = [child for child, budget in self.budgets.items() if budget.parent == name]
        if self.holds_under(name) or not all(self.budgets[child].automatic for child in children):
            return ERROR
        for each in name, *children:
            del self.budgets[each]
        self.child_limits.pop(name, None)
        return 1

    def consume(self, name, call, asked):
        if not self._exists(name):
            return ERROR
        if call and (reply := self._retry("CONSUME", name, call, asked)):
            return reply
        if (admitted := self._admit(name, asked)) == 1:
            self._charge(name, asked.tokens, self.cost(asked) or 0)
            self.remembered["CONSUME", name, call] = self.running, asked, 1
        return admitted

    def reserve(self, name, call, asked, ttl):
        if hold := self.holds.get((name, call)):
            return 1 if hold.asked == asked else ERROR
        if not self._exists(name) or ("SETTLE", name, call) in self.remembered:
            return ERROR
        if (admitted := self._admit(name, asked)) == 1:
            self.holds[name, call] = Hold(asked, Charge(self.now + ttl, asked.tokens, self.cost(asked) or 0))
        return admitted

    def settle(self, name, call, spent):
        if not self._exists(name):
            return ERROR
        if reply := self._retry("SETTLE", name, call, spent):
            return reply
        self.release(name, call)
        _, _, held = self.remembered.pop(("RESERVE", name, call), (0, None, 0))
        usd = held if self.cost(spent) is None else self.cost(spent)
        self._appear(name)
        self._charge(name, spent.tokens, usd)
        self._post(name, spent.tokens, usd)
        self.remembered["SETTLE", name, call] = self.running, spent, dollars(usd)
        return dollars(usd)

    def release(self, name, call):
        if hold := self.holds.pop((name, call), None):
            self.remembered["RESERVE", name, call] = self.running, None, hold.charge.usd
        return int(hold is not None) if self._exists(name) else ERROR

    def record(self, name, call, spent):
        if reply := self._retry("RECORD", name, call, spent):
            return reply
        self._post(name, spent.tokens, self.cost(spent) or 0)
        self.remembered["RECORD", name, call] = self.running, spent, "OK"
        return "OK"

    def cost(self, amount):
        """None if it is unpriced."""
        if amount.model is None:
            return amount.usd
        return self.prices[amount.model] * amount.tokens / 10**6 if amount.model in self.prices else None

    def lineage(self, name):
        parent = self.budgets[name].parent if name in self.budgets else name.partition(":")[0]
        return [name, *(self.lineage(parent) if parent else [])]

    def holds_under(self, name):
        return [hold.charge for (holder, _), hold in self.holds.items() if name in self.lineage(holder)]

    def _exists(self, name):
        return name in self.budgets or (":" in name and name.partition(":")[0] in self.child_limits)

    def _appear(self, name):
        if name not in self.budgets:
            parent = name.partition(":")[0]
            self._create(name, *self.child_limits[parent], parent).automatic = True

    def _create(self, name, token_limit, usd_limit, window, parent):
        kind = RollingBudget if "ROLLING" in window else Budget
        budget = self.budgets[name] = kind(token_limit, usd_limit, window, self.now, parent)
        budget.start_window(self.now)
        return budget

    def _retry(self, command, name, call, amount):
        if (command, name, call) not in self.remembered:
            return None
        _, first, reply = self.remembered[command, name, call]
        if amount != first:
            return ERROR
        self.remembered[command, name, call] = self.running, first, reply
        return reply

    def _admit(self, name, asked):
        limits = [
            self.budgets[each].usd_limit if each in self.budgets else self.child_limits[each.partition(":")[0]][1]
            for each in self.lineage(name)
        ]
        if self.cost(asked) is None and any(limits):
            return ERROR
        self._appear(name)
        for each in self.lineage(name):
            budget = self.budgets[each]
            taken = [*budget.charges, *self.holds_under(each), Charge(0, asked.tokens, self.cost(asked) or 0)]
            tokens, usd = sums(taken)
            if budget.paused or 0 < budget.token_limit < tokens or 0 < budget.usd_limit < usd:
                return 0
        return 1

    def _charge(self, name, tokens, usd):
        for each in self.lineage(name):
            self.budgets[each].charges.append(Charge(self.now, tokens, usd))

    def _post(self, name, tokens, usd):
        self.postings.append((name, Charge(self.now, tokens, usd)))
        self.buckets.setdefault(name, []).append(Charge(self.now, tokens, usd))


def sums(charges):
    return sum(charge.tokens for charge in charges), sum(charge.usd for charge in charges)
