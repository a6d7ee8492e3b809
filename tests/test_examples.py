import re
import runpy
import socket
from pathlib import Path

import pytest

from tests.families import pick

SUPPORT_BOT = Path(__file__).parents[1] / "examples" / "support_bot.py"


@pytest.fixture
def support_bot(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", [str(SUPPORT_BOT), *map(str, arguments)])
        runpy.run_path(str(SUPPORT_BOT), run_name="__main__")
        return capsys.readouterr().out

    return run


def sources(output):
    return re.findall(r"^(model call|exact hit|semantic hit|over budget)", output, re.MULTILINE)


def test_the_support_bot_uses_each_layer_and_its_books_agree(support_bot, hotkv_server, kv):
    output = support_bot("--url", hotkv_server.url)
    assert "stand-in" in output.splitlines()[0]
    assert sources(output) == ["model call", "exact hit", "semantic hit", "model call", "model call"]
    assert "Spent:  $0.006660 on 3 model calls" in output
    assert "$0.002220 by exact hits and $0.002220 by semantic hits" in output
    assert pick(kv("LLMBUDGET.STATUS support"), "cost_used_usd cost_held_usd") == ("0.006660", "0.000000")
    assert kv("SCACHE.STATS support")["unguarded_hits"] == 0


def test_with_its_budget_spent_the_support_bot_answers_from_the_cache_alone(support_bot, hotkv_server, kv, monkeypatch):
    support_bot("--port", hotkv_server.port, "Where is my card?")
    kv("LLMBUDGET.SETTLE support elsewhere 0 5")
    monkeypatch.setenv("HOTKV_URL", hotkv_server.url)
    assert sources(support_bot("Where is my card?", "What are your fees?")) == ["exact hit", "over budget"]


def test_without_a_server_the_support_bot_says_what_to_do(support_bot):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(SystemExit, match="hotkv serve"):
            support_bot("--port", unlistening.getsockname()[1])
