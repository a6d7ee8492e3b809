import re
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest
import redis

from hotkv.testing import EmbeddedServer
from tests.families import MARCH_10
from tests.support import caller, eventually


def test_the_fixture_serves_redis_py_at_its_defaults(hotkv_server):
    assert hotkv_server.url == f"redis://127.0.0.1:{hotkv_server.port}"
    assert hotkv_server.client().execute_command("PCACHE.CREATE", "ns") == b"OK"


async def test_the_fixture_serves_async_tests(hotkv_server):
    async with hotkv_server.async_client() as client:
        await client.execute_command("PCACHE.CREATE", "ns")
        await client.execute_command("PCACHE.SET", "ns", "q", "a", "TTL", 3600)
        assert await client.execute_command("PCACHE.GET", "ns", "q") == b"a"
        hotkv_server.advance(3600)
        assert await client.execute_command("PCACHE.GET", "ns", "q") is None


def test_another_project_runs_the_manuals_examples_and_loads_the_server_only_by_using_it(tmp_path):
    manual = (Path(__file__).parents[1] / "docs" / "testing.md").read_text()
    with_fixture, with_class = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    unused = "import sys\nassert not {'hotkv.server', 'faiss'} & set(sys.modules)\n"
    (tmp_path / "test_theirs.py").write_text(unused + with_fixture + with_class)
    result = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in result.stdout, result.stdout


def test_two_servers_in_one_process_share_neither_data_nor_time():
    with EmbeddedServer() as first, EmbeddedServer() as second:
        for server in first, second:
            caller(server)("SET key value EX 100")
        caller(first)("LLMSTATS.PRICE SET mine INPUT 1 OUTPUT 1")
        first.advance(100)
        assert [caller(server)("GET key") for server in (first, second)] == [None, "value"]
        assert caller(second)("LLMSTATS.PRICE GET mine")["priced"] == 0


def test_the_clock_starts_where_it_is_told_and_steps_either_way():
    with EmbeddedServer(now=MARCH_10) as server:
        assert server.client().time()[0] == pytest.approx(MARCH_10.timestamp(), abs=60)
        server.set_time(MARCH_10 - timedelta(days=1))
        assert server.client().time()[0] == pytest.approx(MARCH_10.timestamp() - 86_400, abs=60)
        with pytest.raises(ValueError, match="set_time"):
            server.advance(-1)


def test_it_takes_settings_from_its_arguments_and_none_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTKV_DIR", str(tmp_path))
    monkeypatch.setenv("HOTKV_PASSWORD", "another")
    with EmbeddedServer(password="p@ss/word") as server:
        assert server.client().set("key", "value")
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", server.port, retry=None).get("key")
    assert list(tmp_path.iterdir()) == []


def test_it_leaves_no_thread_behind_even_with_a_client_still_waiting():
    before = set(threading.enumerate())
    with EmbeddedServer(lambda text: [1.0, len(text)]) as server:
        kv = caller(server)
        for command in (
            "SCACHE.CREATE faq TEXT",
            "SCACHE.SET faq q a",
            "PCACHE.CREATE ns",
            "PCACHE.GET ns q LEASE 99999",
        ):
            kv(command)
        waiter = redis.Connection(host="127.0.0.1", port=server.port)
        waiter.send_command("PCACHE.GET", "ns", "q", "LEASE", 99999)
    eventually(lambda: set(threading.enumerate()) <= before)
    waiter.disconnect()
