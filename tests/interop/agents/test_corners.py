"""What can go wrong in one framework alone. Each program asserts for itself."""

import subprocess

import pytest

from tests.interop.agents.harness import PROGRAMS, PYTHON
from tests.support.servers import rule


@pytest.mark.parametrize("name", ["one_node", "history_from_a_page", "plain_runner"])
def test_a_corner(start_server, ledger, name):
    server = start_server(rule('tool == "echo"', "approve"))
    command = [PYTHON, PROGRAMS / "corners.py", name, server.address, ledger.held["until"]]
    subprocess.check_call(command)


def test_pydantic_ais_adapters_for_user_interfaces(start_server):
    server = start_server(rule('tool == "echo"', "approve"))
    subprocess.check_call([PYTHON, PROGRAMS / "user_interfaces.py", server.address])
