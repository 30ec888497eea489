"""Python as people already have it."""

import json

import pytest

from tests.support.calls import refusal
from tests.support.servers import executor, run_cli

SHOP = '''
import asyncio, dataclasses, functools, math, os, sqlite3
from typing import Annotated
from pydantic import Field
from toolkernel import tool
from .db import orders

CODE = os.environ["SHOP_CODE"]
READY = asyncio.run(asyncio.sleep(0, "ready"))
DATABASE = sqlite3.connect(":memory:")

class Shop:
    def lookup(self, id: int) -> str:
        return orders[id]

    @tool
    async def count(self) -> int:
        return len(orders)

    @tool
    @staticmethod
    def hours() -> str:
        return "9 to 5"

    @property
    def trap(self):
        raise SystemExit

class Greeter:
    async def __call__(self, name: str) -> str:
        """Greet somebody."""
        return f"Hello, {name}"

@dataclasses.dataclass
class Point:
    x: "int"

def search(api_key: str, text: str, **more: str) -> str:
    """Search the shop."""
    return f"{api_key} {text}"

shop = Shop()
lookup, greet, point = tool(Shop().lookup), tool(Greeter(), name="greet"), tool(Point)
found, root = tool(functools.partial(search, api_key="hush")), tool(math.sqrt)

@tool(isolation="inline")
async def settings() -> list:
    return [CODE, os.environ["SHOP_CODE"], READY, *DATABASE.execute("SELECT 1").fetchone()]

@tool
def weather(
    city: Annotated[str, "Name of a city", Field(pattern=r"^\\w+$")],
    days: int = 1,
    zip: Annotated[str, Field(pattern=r"^[\\d-]+$", description="Its own.")] = "1",
    unit: Annotated[str, "C or F"] | None = None,
) -> str:
    """Tell the weather.

    Args:
        days: How far to look
            ahead.
        zip: It has a description already.
    """
    return city
'''


@pytest.mark.parametrize("isolation", ["process", "thread", "inline"])
def test_a_module_in_a_package(start_server, tmp_path, isolation):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/db.py").write_text("orders = ['kettle']")
    (tmp_path / "shop/tools.py").write_text(SHOP)
    config = executor("python", module="shop/tools.py", env={"SHOP_CODE": "k"})
    config += f'[tools."*"]\nisolation = "{isolation}"\n[tools.settings]\nisolation = "inline"'
    client = start_server(config, directory=tmp_path, test_tools=False).client()
    calls = {
        "lookup": ({"id": 0}, "kettle"),
        "count": ({}, 1),
        "hours": ({}, "9 to 5"),
        "greet": ({"name": "Ann"}, "Hello, Ann"),
        "Point": ({"x": 1}, {"x": 1}),
        "search": ({"text": "desk"}, "hush desk"),
        "sqrt": ({"x": 9}, 3),
        "settings": ({}, ["k", "k", "ready", 1]),
        "weather": ({"city": "Müller", "zip": "٣-1"}, "Müller"),
    }
    specs = {spec.name: spec for spec in client.list_tools()}
    assert specs.keys() == calls.keys()
    for name, (input, output) in calls.items():
        assert client.execute(name, input).output == output, name
    assert not any(word in repr(specs) for word in ('"self"', "hush", "api_key"))
    assert "cannot be set" in client.execute("search", {"text": "", "api_key": "mine"}).content
    assert (specs["greet"].description, specs["search"].description) == (
        "Greet somebody.",
        "Search the shop.",
    )
    described = [
        each["description"] for each in specs["weather"].input_schema["properties"].values()
    ]
    assert described == ["Name of a city", "How far to look\nahead.", "Its own.", "C or F"]
    assert r'"^\w+$"' in client.execute("weather", {"city": "a b"}).content


def module(*lines):
    return "\n".join(["import os", "from toolkernel import tool", *lines, ""])


def test_the_server_neither_imports_a_workers_module_nor_dies_with_it(start_server, tmp_path):
    notes = 'print(os.getpid(), file=open("importers", "a"))'
    (tmp_path / "own.py").write_text(module(notes, "@tool", "def one(): return 1"))
    server = start_server(executor("python", module="own.py"), directory=tmp_path, test_tools=False)
    assert str(server.process.pid) not in (tmp_path / "importers").read_text().split()
    (tmp_path / "own.py").write_text(module("os.abort()"))
    with refusal("FAILED_PRECONDITION", "imports own.py failed: it was killed by signal 6"):
        server.client().reload()
    assert server.client().execute("one").output == 1


def test_a_module_that_runs_only_in_the_server_may_use_its_variables(start_server, tmp_path):
    (tmp_path / "own.py").write_text(
        module('V = os.environ["OWN"]', "@tool", "async def v(): return V")
    )
    config = executor("python", module="own.py")
    server = start_server(config, directory=tmp_path, test_tools=False, env={"OWN": "yes"})
    assert server.client().execute("v").output == "yes"


def test_the_variables_of_a_tool_in_the_server_follow_reloads(start_server, tmp_path):
    read = 'async def v(): return [os.environ.get(name) for name in "AB"]'
    (tmp_path / "own.py").write_text(module("@tool", read))
    config = executor("python", module="own.py", env={"A": "1"})
    server = start_server(config, directory=tmp_path, test_tools=False)

    def reload(env, *more):
        config = executor("python", module="own.py", env=env)
        server.configure("".join([config, *more]), test_tools=False)
        server.client().reload()

    with refusal("FAILED_PRECONDITION", "v"):
        reload({"A": "2", "B": "2"}, executor("command", name="v", argv=["true"]))
    assert server.client().execute("v").output == ["1", None]
    reload({"B": "${A:-unset}"})
    assert server.client().execute("v").output == [None, "unset"]


def test_a_function_that_is_two_tools_and_a_cached_method(tmp_path):
    lines = ["import functools", "def f(): ...", 'a, b = tool(f, name="a"), tool(f, name="b")']
    lines += [
        "class A:",
        " @tool",
        " @functools.lru_cache",
        " def c(self, n: int): ...",
        "one = A()",
    ]
    (tmp_path / "own.py").write_text(module(*lines))
    (tmp_path / "toolkernel.toml").write_text(executor("python", module="own.py"))
    report = json.loads(run_cli("check", "--json", cwd=tmp_path).stdout)
    assert report["findings"][0]["tools"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("lines", "env", "cause"),
    [
        (["@tool", "async def v(): ..."], {"PATH": "/elsewhere"}, "env sets PATH"),
        (["def unmarked(): ..."], {}, "no function that is marked"),
        (
            ["class A:", " @tool", " def f(self): ...", "a, b = A(), A()"],
            {},
            "two tools are named 'f'",
        ),
        (
            ["@tool", "def f(lock: os.stat_result): ...", "@tool", "def g(a: 'Nope'): ..."],
            {},
            "Nope",
        ),
    ],
)
def test_what_cannot_be_served_is_named(tmp_path, lines, env, cause):
    (tmp_path / "own.py").write_text(module(*lines))
    (tmp_path / "toolkernel.toml").write_text(executor("python", module="own.py", env=env))
    assert cause in run_cli("check", cwd=tmp_path).stderr
