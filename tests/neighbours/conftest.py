import shutil
import socket

import pytest

from tests.crawling import ROOT


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on the PATH; Debian has a package of that name"
    return path


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(ROOT / "example_project", tmp_path / "example_project")
