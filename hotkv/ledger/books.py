"""The ledger as a whole."""

from hotkv.ledger.buckets import Buckets
from hotkv.ledger.budget import Budget
from hotkv.ledger.budgets import Budgets
from hotkv.ledger.history import History
from hotkv.ledger.prices import PriceTable
from hotkv.ledger.receipts import Receipts
from hotkv.ledger.spending import Spending
from hotkv.rows import Changes, Memory


class Ledger:
    def __init__(self, changes: Changes, memory: Memory) -> None:
        self.prices = PriceTable(changes)
        self.history = History(changes, memory)
        self.receipts = Receipts(changes, memory)
        self.buckets = Buckets(self.history, self.receipts, changes, memory)
        self.budgets = Budgets(changes, memory)
        self.spending = Spending(self.budgets, self.buckets, self.prices, self.receipts, changes, memory)

    def budget(self, name: bytes, now: int) -> Budget:
        """The budget as it stands now."""
        self.spending.expire_holds(now)
        return self.budgets.current(name, now)

    def tick(self, now: int, most: int) -> bool:
        """True while more is due."""
        return (
            self.spending.expire_holds(now, most)
            | self.budgets.tick(now, most)
            | self.receipts.tick(most)
            | self.history.tick(now, most)
        )
