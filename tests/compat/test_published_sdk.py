"""The published `hotkv-client`. It imports as `hotkv` too, so it runs in an environment of its own."""

import subprocess
from pathlib import Path

import pytest

PYTHON = Path(__file__).parents[2] / ".tools" / "published-sdk" / "bin" / "python"


@pytest.mark.parametrize("protocol", [2, 3])
def test_the_published_sdk_drives_all_four_families_and_its_helpers(hotkv_server, protocol):
    if not PYTHON.exists():
        pytest.skip("hotkv-client is not installed in .tools/published-sdk")
    program = Path(__file__).with_name("published_sdk_user.py")
    result = subprocess.run(
        [PYTHON, "-I", program, str(hotkv_server.port), str(protocol)], capture_output=True, text=True
    )
    assert (result.stderr, result.stdout) == ("", "all checked\n")
