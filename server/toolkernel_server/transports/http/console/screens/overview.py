"""The overview: what each tool's calls have done over the last hour, day or week."""

from functools import partial

from toolkernel import Period
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console import charts
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.screens.calls import folded
from toolkernel_server.transports.http.console.visit import Visit

_PAGE = 15
_MOST_TOOLS = 200  # GetOverview lists no more.


async def show(visit: Visit) -> Page:
    """The page leads with all tools together, or with the one that its address names."""
    try:
        period = Period(visit.text("period") or Period.DAY)
    except ValueError:
        raise invalid(f"period must be one of {', '.join(Period)}") from None
    overview = await visit.kernel.get_overview(period)
    by_name = {tool.tool_name: tool for tool in (overview.all_tools, *overview.tools)}
    text, start = folded(visit.text("find")), max(visit.number("start"), 0)
    found = [tool for tool in overview.tools if text in folded(tool.tool_name)]
    spans = charts.spans_of(overview)
    return Page(
        "overview",
        overview=overview,
        period=period,
        periods=list(Period),
        spans=spans,
        charts_of=partial(charts.charts_of, spans=spans),
        lead=by_name.get(visit.text("tool")),
        tools=found[start : start + _PAGE],
        found=len(found),
        start=start,
        page_size=_PAGE,
        is_cut=len(overview.tools) >= _MOST_TOOLS,
    )
