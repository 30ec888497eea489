from functools import cache
from pathlib import Path

import pytest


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
