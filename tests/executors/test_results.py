"""The tool that reads the rest of a result."""

import json
import re
import uuid

import pytest

from tests.support.calls import Session
from tests.support.servers import Server, executor, table, token

TEXT = "".join(f'line {n} é "quoted"\n' for n in range(150_000))
TOOLS = """
from toolkernel import tool

@tool
async def lines(count: int) -> str:
    return "".join(f'line {n} é "quoted"\\n' for n in range(count))

private = tool(lines, name="private", redact=["/output"])
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (home := tmp_path_factory.mktemp("results")).joinpath("own.py").write_text(TOOLS)
    config = (
        token("a") + token("b") + token("narrow", allowed_tools=["lines"]) + token("c", "rival")
    )
    config += executor("results") + executor("python", module="own.py")
    server = Server(home, config + table("[limits]", max_content_bytes=2000), test_tools=False)
    yield server.start()
    server.close()


@pytest.fixture
def session(server):
    return Session(server.client(token="a"), uuid.uuid4().hex)


def test_a_model_can_page_through_what_the_marker_names(session):
    cut = session.execute("lines", {"count": 500}, turn=3)
    tool, arguments = re.search(r"call (\w+) with (\{.*\})", cut.content).groups()
    assert len(cut.content.encode()) <= 2000
    pages, offset = [], 0
    while offset is not None:
        page = session.execute(tool, json.loads(arguments) | {"offset": offset})
        assert not page.output_artifact
        note, _, text = page.content.partition("\n")
        pages.append(text)
        offset = int(found[1]) if (found := re.search(r"offset (\d+)", note)) else None
    assert json.loads("".join(pages)) == TEXT[: TEXT.index("line 500 ")]


def test_a_search(session):
    session.execute("lines", {"count": 150_000}, id="c")
    stored = json.dumps(TEXT, ensure_ascii=False).encode()

    def search(text, **more):
        return session.execute("read_result", {"call_id": "c", "search": text, **more}).content

    across_pieces = stored[2**20 - 30 : 2**20 + 30].decode(errors="ignore")
    assert search(across_pieces).startswith(f"offset {stored.index(across_pieces.encode())}: ")
    assert search('LINE 149999 é "q').startswith(f"offset {stored.index(b'line 149999')}: ")
    assert search("absent") == "[The text is not there.]"
    onward = int(re.search(r"There are more; go on with offset (\d+)", search("quoted"))[1])
    assert search("quoted", offset=onward).startswith(f"offset {onward}: ")


def test_it_sees_only_what_get_call_would_show(server, session):
    session.execute("private", {"count": 500}, id="c")
    asked = {"call_id": "c"}
    assert "line 1 " in session.execute("read_result", asked, id="read").content
    other, rival, narrow = (
        Session(server.client(token=t), session.id) for t in ("b", "c", "narrow")
    )
    assert other.execute("read_result", asked).content.endswith('"[redacted]"')
    assert "line 1 " not in other.get("read").result.content
    for stranger in (rival, Session(session.client, "another")):
        assert "has no call 'c'" in stranger.execute("read_result", asked).content
    assert "read_result" not in narrow.execute("lines", {"count": 500}).content


def test_the_reader_is_read_only(session):
    [spec] = [spec for spec in session.client.list_tools() if spec.name == "read_result"]
    assert spec.read_only and spec.idempotent
