import pytest

from tests.web.site import web_server


@pytest.fixture
def hotkv_server():
    with web_server() as server:
        yield server
