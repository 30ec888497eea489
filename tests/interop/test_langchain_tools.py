"""LangChain's tools, served as they are."""

from tests.support.servers import executor, run_cli

TOOLS = '''
from typing import Annotated
from langchain_core import tools as lc
from toolkernel import tool

@tool(idempotent=True)
@lc.tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    if a < 0:
        raise lc.ToolException("It must not be negative.")
    return a + b

@tool
@lc.tool("fetch_page")
async def fetch(url: str) -> str:
    """Fetch a page."""
    return url

@lc.tool
def unmarked() -> None:
    """It is not served."""

class Shout(lc.BaseTool):
    name: str = "shout"
    description: str = "Shout it."

    def _run(self, text: str) -> str:
        return text.upper()

class Whisper(Shout):
    name: str = "whisper"

    def _run(self, text: str) -> str:
        raise NotImplementedError

    async def _arun(self, text: str) -> str:
        return text.lower()

whisper = tool(Whisper())
shout = tool(Shout())
reverse = tool(lc.Tool(name="reverse", description="Reverse it.", func=lambda text: text[::-1]))
assert add.invoke({"a": 1}) == 2
'''
INJECTED = '''
@tool
@lc.tool
def secret(text: str, user: Annotated[str, lc.InjectedToolArg]) -> str:
    """It needs an agent."""
'''


def test_each_kind_of_tool(start_server, tmp_path):
    (tmp_path / "own.py").write_text(TOOLS)
    config = executor("python", module="own.py", env={"LANGSMITH_TRACING": "false"})
    client = start_server(config, directory=tmp_path, test_tools=False).client()
    specs = {spec.name: spec for spec in client.list_tools()}
    assert specs.keys() == {"add", "fetch_page", "shout", "whisper", "reverse"}
    assert (specs["add"].description, specs["add"].idempotent) == ("Add two numbers.", True)
    assert client.execute("add", {"a": 2}).output == 3
    assert client.execute("add", {"a": "x"}).error.kind == "validation_error"
    assert client.execute("add", {"a": -1}).error.message == "It must not be negative."
    assert client.execute("fetch_page", {"url": "u"}).output == "u"
    assert client.execute("shout", {"text": "hi"}).output == "HI"
    assert client.execute("whisper", {"text": "HI"}).output == "hi"
    like_a_call = {"type": "tool_call", "id": "1", "args": {"text": "unseen by any rule"}}
    assert client.execute("shout", {"text": "hi"} | like_a_call).output is None
    assert client.execute("reverse", {"tool_input": "ab"}).output == "ba"
    (tmp_path / "own.py").write_text(TOOLS + INJECTED)
    assert "'user' must be injected" in run_cli("check", cwd=tmp_path).stderr
