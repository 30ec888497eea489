"""Draws ratios as bars, each with a line from its lowest round to its highest."""

from collections.abc import Sequence
from html import escape
from statistics import median

from benchmarks.measure import Row

_LEFT, _WIDTH, _TOP, _PITCH = 170, 460, 44, 34
_OURS, _THEIRS, _INK = "#2563eb", "#9ca3af", "#111827"


def svg(title: str, rows: Sequence[Row]) -> str:
    """The first row is the baseline."""
    ratios = [row.ratios or [1.0] for row in rows]
    unit, height = _WIDTH / max(map(max, ratios)), _TOP + _PITCH * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {height}" width="700" role="img"'
        f' font-family="sans-serif" font-size="14" fill="{_INK}">',
        f'<rect width="700" height="{height}" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for place, (row, own) in enumerate(zip(rows, ratios, strict=True)):
        y, low, high = _TOP + place * _PITCH + 12, _LEFT + min(own) * unit, _LEFT + max(own) * unit
        fill = _THEIRS if "echo" in row.name or "MCP" in row.name else _OURS
        parts += [
            f'<text x="{_LEFT - 10}" y="{y + 5}" text-anchor="end">{escape(row.name)}</text>',
            f'<path d="M{_LEFT} {y}h{median(own) * unit:.0f}" stroke="{fill}" stroke-width="22"/>',
            f'<path d="M{low:.0f} {y}H{high:.0f}" stroke="{_INK}" stroke-width="1.5"/>',
            f'<text x="{high + 8:.0f}" y="{y + 5}">{median(own):.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>", ""])
