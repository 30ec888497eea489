"""The overview's numbers, and the calls that they link to."""

import html
import re
from datetime import UTC, datetime

import pytest

from tests.console.conftest import CONFIG
from tests.console.test_finding import listed
from tests.support.browser import Browser, addresses, text_of
from tests.support.calls import Session, eventually
from tests.support.servers import Server, executor, token
from toolkernel import Overview, Tally, ToolOverview
from toolkernel_server.transports.http.console import charts

MANY_TOOLS = """
from toolkernel import tool

async def nothing() -> None: ...

globals().update({f"t{n}": tool(name=f"many.n{n}")(nothing) for n in range(201)})
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Each test has a scope of its own, since an overview counts all of a scope's calls."""
    (directory := tmp_path_factory.mktemp("overview")).joinpath("many.py").write_text(MANY_TOOLS)
    config = CONFIG + token("idle", "idle") + token("busy", "busy")
    server = Server(directory, config + executor("python", module="many.py"), http=True)
    yield server.start()
    server.close()


def once_counted(client, calls, failed=0):
    def is_counted():
        total = client.get_overview().all_tools.total
        return (total.calls, total.failed) == (calls, failed)

    eventually(is_counted)


def test_every_number_and_bar_links_to_the_calls_that_it_counts(server, admin):
    session = Session(server.client(token="agent"), "s")
    for id, tool in [("ok", "echo"), ("bad", "fail"), ("lost", "crash"), ("held", "crash")]:
        session.execute(tool, id=id)
    session.submit("order", {"qty": 1}, id="asks", wait=False)
    once_counted(session.client, 5, failed=3)

    def calls_behind(page, chart):
        """Return the chart's text, and its number's calls, which its bars must share out."""
        markup = re.search(rf'<div class="{chart}">(.*?)</div>', page.text, re.DOTALL)[1]
        number, *bars = (
            listed(admin, html.unescape(url)) for url in re.findall(r'href="\./(.*?)"', markup)
        )
        assert sorted(id for bar in bars for id in bar) == sorted(number)
        return re.search(r">([^<]+)</a>", markup)[1], number

    for period in ("hour", "day", "week"):
        page = admin.page("overview", period=period)
        assert calls_behind(page, "chart-calls") == ("5", ["asks", "held", "lost", "bad", "ok"])
        assert calls_behind(page, "chart-failures") == ("60%", ["held", "lost", "bad"])
        assert calls_behind(page, "chart-repeats") == ("1", ["held"])
    [of_one_tool] = [url for url in addresses(page, "overview") if "tool=crash" in url]
    assert calls_behind(admin.page(of_one_tool), "chart-failures") == ("100%", ["held", "lost"])
    assert calls_behind(admin.page("overview", tool="echo"), "chart-latency")[1] == ["ok"]
    needs = re.findall(r'href="\./(calls[^"]*)">(\d+ [a-z ]+)\n', page.text)
    assert [(text, listed(admin, html.unescape(url))) for url, text in needs[:2]] == [
        ("1 to approve", ["asks"]),
        ("1 in doubt", ["lost"]),
    ]


def test_an_overview_without_calls(server):
    idle = Browser(server, "idle")
    assert "no calls in the last day" in idle.read("overview")
    assert "no calls in the last week" in idle.read("overview", period="week", tool="echo")
    assert "must be one of hour" in text_of(idle.request("GET", "overview?period=year"))


def test_many_tools_are_paged_and_found(server):
    session, busy = Session(server.client(token="busy"), "s"), Browser(server, "busy")
    session.client.execute_batch([session.call(f"many.n{n}", id=str(n)) for n in range(201)])
    once_counted(session.client, 201)
    page = busy.page("overview")
    assert page.text.count('class="card tool"') == 15
    assert "1 to 15 of 200" in text_of(page) and "Only the first 200" in text_of(page)
    assert "16 to 30 of 200" in busy.read(addresses(page, "overview")[-1])
    assert busy.page("overview", find=" Many N123").text.count('class="card tool"') == 1


def test_a_few_among_a_million_are_still_drawn_and_not_rounded_away():
    buckets = (Tally(calls=10**6, failed=1), Tally(), Tally(calls=1000, failed=999))
    tool = ToolOverview(
        tool_name="t", total=buckets[0], buckets=buckets, awaiting_approval=0, unresolved=0
    )
    start = datetime(2030, 1, 1, 22, tzinfo=UTC)
    overview = Overview(
        start=start, bucket_width=3600, all_tools=tool, tools=(), is_incomplete=False
    )
    calls, failures, *_ = charts.charts_of(tool, charts.spans_of(overview))
    assert [bar.height for bar in calls.bars] == [100, 0, 6]
    assert [bar.text for bar in failures.bars] == ["<1%", "0%", ">99%"]
    assert [bar.filter and (bar.filter["from"], bar.filter["to"]) for bar in calls.bars] == [
        ("2030-01-01T22:00", "2030-01-01T22:59"),
        None,
        ("2030-01-02T00:00", "2030-01-02T00:59"),
    ]
