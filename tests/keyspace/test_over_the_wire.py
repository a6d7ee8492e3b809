"""Plain keys through a server: time, cursors and restarts. tests/compat compares their replies with Redis's."""

import random
from datetime import UTC, datetime

import pytest

from hotkv.testing import EmbeddedServer
from tests.server.examples import PASSWORD, USERS
from tests.server.wire import Wire
from tests.support import caller


def test_a_key_is_gone_for_every_command_the_moment_its_time_comes():
    with EmbeddedServer(now=datetime(2027, 1, 1, tzinfo=UTC)) as server, Wire(server.port) as wire:
        wire.pipeline(
            [["SET", name, 5, "EX", 100] for name in "abcdefg"] + [["HSET", "h", "f", 1], ["EXPIRE", "h", 100]]
        )
        server.set_time(datetime(2027, 1, 2, tzinfo=UTC))
        expected = {
            ("KEYS", "*"): [],
            ("SCAN", 0): [b"0", []],
            ("GET", "a"): None,
            ("INCR", "b"): 1,
            ("APPEND", "c", "x"): 1,
            ("SET", "d", 1, "NX", "KEEPTTL"): "OK",
            ("TTL", "d"): -1,
            ("PERSIST", "e"): 0,
            ("DEL", "f"): 0,
            ("RENAME", "g", "z"): "ERR no such key",
            ("HSET", "h", "f", 2): 1,
            ("TTL", "h"): -1,
        }
        assert wire.pipeline(expected) == list(expected.values())


@pytest.mark.parametrize("hashed", [False, True], ids=["SCAN", "HSCAN"])
def test_a_scan_meets_once_whatever_stays_however_the_rest_changes(hotkv_server, hashed):
    chance, client = random.Random(1), hotkv_server.client(decode_responses=True)
    names = [f"{kind}{n}" for n in range(1000) for kind in ("stays", "goes")]
    add = (
        (lambda names: client.hset("h", mapping=dict.fromkeys(names, 1)))
        if hashed
        else (lambda names: client.mset(dict.fromkeys(names, 1)))
    )
    add(names)
    seen = []
    for turn, name in enumerate(client.hscan_iter("h", no_values=True) if hashed else client.scan_iter(count=100)):
        seen.append(name)
        if turn % 50 == 0:
            client.execute_command(*(["HDEL", "h"] if hashed else ["DEL"]), *chance.sample(names[1::2], 100))
            add([*(f"new{turn}.{n}" for n in range(200)), *chance.sample(names[::2], 20)])
    assert sorted(name for name in seen if name.startswith("stays")) == sorted(names[::2])


def test_a_tenants_walk_covers_many_slices_and_keeps_its_place_in_a_pipeline():
    with (
        EmbeddedServer(password=PASSWORD, users=USERS) as server,
        Wire(server.port, "acme", "acme-password") as acme,
        Wire(server.port, PASSWORD) as root,
    ):
        root("MSET", *(word for n in range(6000) for word in (f"acme:{n}", "", f"rival:{n}", "")))
        count, found, *rest = acme.pipeline([["DBSIZE"], ["KEYS", "*9"], ["FLUSHDB"], ["SET", "shared", 1], ["DBSIZE"]])
        assert (count, rest) == (6000, ["OK", "OK", 1])
        assert sorted(found) == sorted(b"acme:%d" % n for n in range(9, 6000, 10))
        assert root("DBSIZE") == 6001


def test_keys_outlast_a_restart(stored):
    with EmbeddedServer(**stored) as server:
        kv = caller(server)
        kv("MSET", *range(4000))
        kv("LLMBUDGET.SET budget 5 0 0")
        for line in ("FLUSHDB", "SET 0 a EX 1000", "APPEND 0 b", "HSET h f 1 g 2", "HDEL h g", "RENAME h moved"):
            kv(line)
    with EmbeddedServer(**stored) as server:
        kv = caller(server)
        assert sorted(kv("KEYS *")) == ["0", "moved"]
        assert (kv("GET 0"), kv("HGETALL moved"), kv("LLMBUDGET.LIST")) == ("ab", {"f": "1"}, ["budget"])
        assert 900 < kv("TTL 0") <= 1000
