import re
from pathlib import Path

import pytest

from hotkv.errors import HotKVError
from hotkv.settings import Settings, load_settings


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "hotkv.toml").write_bytes(text.encode(encoding))
        return tmp_path / "hotkv.toml"

    return write


def test_flags_beat_variables_which_beat_the_file(config, monkeypatch):
    monkeypatch.setenv("HOTKV_PORT", "2")
    monkeypatch.setenv("HOTKV_HTTP_PORT", "20")
    settings = load_settings(config("port = 1\nhttp_port = 10\nmaxmemory = '2MiB'"), port=3, bind=None)
    assert (settings.port, settings.http_port, settings.maxmemory, settings.bind) == (3, 20, 2 << 20, "127.0.0.1")


def test_a_file_saved_on_windows_reads_the_same(config):
    assert load_settings(config("http-port = 1\r\nport = 2\r\n", "utf-8-sig")) == Settings(http_port=1, port=2)


def test_an_embedded_server_ignores_the_environment(monkeypatch):
    monkeypatch.setenv("HOTKV_PASSWORD", "secret")
    assert Settings().password is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prot = 1", "prot"),
        ("port = 70000", "port"),
        ("port =\n", "line 1"),
        ("durability = 'sometimes'", "always"),
        ("bind = '0.0.0.0'", "needs a password"),
        ("shards = 2", "PostgreSQL"),
        ("store = 'mysql://u:secret@h/d'", "postgresql://"),
        ("pasword = 'secret'", "pasword"),
        ("[users.a]\npassword = 'secret'", "users.a.names"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_shown(config, text, cause):
    with pytest.raises(HotKVError, match=cause) as caught:
        load_settings(config(text))
    assert "secret" not in str(caught.value)


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parent.parent / "docs" / "configuration.md").read_text()
    listed = {name for cell in re.findall(r"^\| (`.*?) \|", manual, re.M) for name in re.findall(r"`(\w+)`", cell)}
    assert listed == set(Settings.model_fields)
