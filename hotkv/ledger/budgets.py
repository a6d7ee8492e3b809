"""The tree of budgets: making, arranging and removing them."""

from hotkv import limits
from hotkv.errors import HotKVError, InvalidArgumentError, NotFoundError, quoted
from hotkv.expiry import NEVER, Schedule
from hotkv.ledger.budget import Budget, Limits
from hotkv.ledger.windows import Window
from hotkv.registry import Registry
from hotkv.rows import Changes, Fields, Memory

_BUDGET_BYTES = 800
_IDLE_MS = 60_000


class Budgets:
    def __init__(self, changes: Changes, memory: Memory) -> None:
        self._changes = changes
        self.by_name: Registry[Budget] = Registry("budget", _BUDGET_BYTES, changes, memory)
        self._automatic: Schedule[Budget] = Schedule(grain_ms=1000)
        self._unlinked: list[tuple[Budget, bytes]] = []

    def set(
        self,
        name: bytes,
        token_limit: int,
        cost_limit: int,
        length: int | str,
        rolling: bool,
        zone: str | None,
        parent_name: bytes | None,
        user: str,
        now: int,
    ) -> None:
        """Options that are left out stay as they were, where the new window allows. An empty parent is none."""
        budget = self.by_name.get(name)
        if budget is None and parent_name is None and (adopter := self._adopter(name)):
            # Otherwise its parent would depend on whether it happened to be idle.
            parent_name = adopter.name
        wanted = Limits(token_limit, cost_limit, _window(length, rolling, zone, budget.window if budget else Window(0)))
        parent = self.by_name[parent_name] if parent_name else None
        moves = parent_name is not None and parent is not (budget and budget.parent)
        if moves:
            _check_move(budget, parent)
        if budget is None:
            budget = self.by_name.add(Budget(self.by_name.new_id(name, user), name, user, wanted, now))
        budget.set_limits(wanted, now)
        self._automatic.cancel(budget)
        budget.automatic, budget.expires_ms = False, NEVER
        if moves:
            _link(budget, parent)
        self._changes.save(budget)

    def set_child_limits(self, name: bytes, token_limit: int, cost_limit: int, length: int | str, now: int) -> None:
        """Calendar windows of children follow the parent's time zone. Existing children take the new limits."""
        parent = self.by_name[name]
        if parent.automatic:
            raise HotKVError(f"budget {quoted(name)} comes and goes by itself: SET it before giving it children")
        _check_depth(parent, 1)
        parent.child_limits = Limits(
            token_limit, cost_limit, _window(length, False, None, Window(0, False, parent.window.zone))
        )
        self._changes.save(parent)
        for child in parent.children.values():
            if child.automatic and (child.token_limit, child.cost_limit, child.window) != parent.child_limits:
                child.set_limits(parent.child_limits, now)
                self._watch(child, now)
                self._changes.save(child)

    def current(self, name: bytes, now: int) -> Budget:
        budget = self.by_name[name]
        if now < budget.start_ms or budget.left:
            # Unlike the turn of a window, what a step of the clock did could not be worked out again after a restart.
            self._changes.save(budget)
        budget.roll(now)
        return budget

    def draft_child(self, name: bytes, user: str, now: int, bounded: bool = True) -> Budget:
        """The child that spending from this unknown name would make. It does not exist until it is adopted."""
        parent = self._adopter(name)
        if parent is None or parent.child_limits is None:
            raise NotFoundError("budget")
        child = Budget(self.by_name.new_id(name, user, bounded), name, user, parent.child_limits, now)
        child.parent, child.automatic = parent, True
        return child

    def adopt(self, child: Budget, now: int) -> None:
        if child.name not in self.by_name:
            _link(self.by_name.add(child), child.parent)
            self._watch(child, now)

    def pause(self, name: bytes, paused: bool) -> bool:
        """True if that changed anything."""
        budget = self.by_name[name]
        changed, budget.paused = budget.paused != paused, paused
        self._changes.save(budget)
        return changed

    def reset(self, name: bytes, now: int) -> bool:
        if budget := self.by_name.get(name):
            budget.reset(now)
            self._changes.save(budget)
            if budget.automatic:
                self._watch(budget, now)
        return budget is not None

    def drop(self, name: bytes) -> bool:
        budget = self.by_name.get(name)
        if budget is None:
            return False
        if budget.holds:
            raise HotKVError(f"budget {quoted(name)} has open holds: settle or release them, or let them expire")
        if not all(child.automatic and not child.children for child in budget.children.values()):
            raise HotKVError(f"budget {quoted(name)} has children: drop them, or give them another parent")
        for each in [*budget.children.values(), budget]:
            self._remove(each)
        return True

    def tick(self, now: int, most: int) -> bool:
        due = self._automatic.take_due(now, most)
        for child in due:
            child.roll(now)
            if child.tokens_used or child.cost_used or child.holds or child.paused or child.children:
                self._watch(child, now, max(child.end_ms, now + _IDLE_MS) if child.fullness else None)
            else:
                self._remove(child)
        return len(due) == most

    def restore(self, row_id: int, fields: Fields, now: int) -> None:
        budget, parent = Budget.from_fields(row_id, fields, now)
        self.by_name.restore(budget)
        if parent:
            self._unlinked.append((budget, parent))
        if budget.automatic:
            self._watch(budget, now)

    def finish_restoring(self) -> None:
        for budget, parent in self._unlinked:
            _link(budget, self.by_name[parent])
        self._unlinked.clear()

    def _adopter(self, name: bytes) -> Budget | None:
        """The budget with child limits whose name is the longest start of this one, up to a colon."""
        stem = name[: limits.NAME_BYTES]
        while stem := stem.rpartition(b":")[0]:
            parent = self.by_name.get(stem)
            if parent and parent.child_limits:
                return parent
        return None

    def _watch(self, child: Budget, now: int, at_ms: int | None = None) -> None:
        self._automatic.cancel(child)
        child.expires_ms = min(at_ms or now + _IDLE_MS, now + 60 * _IDLE_MS)
        self._automatic.add(child)

    def _remove(self, budget: Budget) -> None:
        self._automatic.cancel(budget)
        _link(budget, None)
        self.by_name.remove(budget)


def _window(length: int | str, rolling: bool, zone: str | None, before: Window) -> Window:
    calendar = isinstance(length, str)
    if rolling and (calendar or not length):
        raise InvalidArgumentError("ROLLING needs a window in seconds, above 0")
    if zone and not calendar:
        raise InvalidArgumentError("TZ needs a calendar window: HOUR, DAY, WEEK or MONTH")
    if calendar:
        return Window(length, False, zone or before.zone)
    return Window(length, bool(length) and (rolling or before.rolling), before.zone)


def _check_move(budget: Budget | None, parent: Budget | None) -> None:
    if budget and budget.holds:
        raise HotKVError(f"budget {quoted(budget.name)} has open holds, so it cannot take another parent yet")
    if parent:
        if budget and budget in parent.lineage():
            raise HotKVError(f"that parent would make a cycle through budget {quoted(budget.name)}")
        _check_depth(parent, budget.height() if budget else 1)


def _check_depth(parent: Budget, below: int) -> None:
    if len(list(parent.lineage())) + below > limits.BUDGET_DEPTH:
        raise HotKVError(f"budgets nest at most {limits.BUDGET_DEPTH} deep")


def _link(budget: Budget, parent: Budget | None) -> None:
    if budget.parent:
        budget.parent.children.pop(budget.name, None)
    budget.parent = parent
    if parent:
        parent.children[budget.name] = budget
