from dataclasses import dataclass
from random import Random

import pytest

from hotkv.expiry import NEVER, Schedule


@dataclass(eq=False)
class Item:
    expires_ms: int


@pytest.mark.parametrize("grain_ms", [1, 1000])
def test_items_come_out_when_due_unless_cancelled(grain_ms):
    random, schedule, waiting, now = Random(0), Schedule(grain_ms), [], 0
    for _ in range(2000):
        waiting.append(Item(random.choice([NEVER, now + random.randrange(20_000)])))
        schedule.add(waiting[-1])
        if random.random() < 0.4:
            schedule.cancel(waiting.pop(random.randrange(len(waiting))))
        now += random.randrange(40)
        assert set(schedule.take_due(now, 1000)) == {item for item in waiting if item.expires_ms <= now}
        waiting = [item for item in waiting if item.expires_ms > now]
        assert all(schedule.next_ms <= item.expires_ms for item in waiting)


def test_a_crowd_comes_out_in_slices():
    schedule = Schedule(1000)
    for _ in range(25):
        schedule.add(Item(500))
    assert [len(schedule.take_due(1000, 10)) for _ in range(4)] == [10, 10, 5, 0]
