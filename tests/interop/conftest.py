import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.support.servers import ROOT

RELEASES = {"0.1.0": "4bd0b91", "0.2.0": "973cbda"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.interop)
            item.add_marker(pytest.mark.timeout(600))


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Runs a driver's `build` once, and gives its command and its directory."""

    @cache
    def build_once(function):
        directory = tmp_path_factory.mktemp("driver")
        return function(directory), directory

    return build_once


@pytest.fixture(scope="session")
def released(request, tmp_path_factory):
    """An environment in which Python imports a release: the first, unless a test names another."""
    commit = RELEASES[getattr(request, "param", "0.1.0")]
    directory = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output(["git", "archive", commit, "client", "server"], cwd=ROOT)
    subprocess.run(["tar", "x", "-C", directory], input=archive, check=True)
    return {"PYTHONPATH": f"{directory}/client:{directory}/server"}
