import shutil

import pytest
from schedules import WebhookServer
from servers import PrefectServer

from gapmend.pipelines.demo import write_demo


@pytest.fixture(scope="module")
def prefect(tmp_path_factory):
    server = PrefectServer(tmp_path_factory.mktemp("prefect"))
    yield server
    server.kill()


@pytest.fixture(scope="module")
def webhook():
    with WebhookServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def workspace(tmp_path):
    write_demo(tmp_path)
    (tmp_path / "in").mkdir()
    shutil.copy(tmp_path / "matrix.phy", tmp_path / "in/a.phy")
    return tmp_path
