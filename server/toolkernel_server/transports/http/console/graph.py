"""Lays out the tasks of a run from left to right, for an SVG.

A task's column is the length of the longest path to it. An edge that skips columns runs through a
thin lane in each, so that it never passes behind a task. The edges of one task share their lanes,
which keeps a dense plan small. Within a column, each place is sorted by the mean height of what
leads to it, which removes most crossings.

Nobody can read a graph of thousands of tasks, so a large run shows those nearest to one task.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import chain, takewhile
from statistics import fmean
from typing import NamedTuple

from toolkernel import Edge, TaskStatus

MAX_TASKS = 60
NODE_WIDTH, NODE_HEIGHT = 156, 48
_COLUMN_GAP, _ROW_GAP, _LANE_HEIGHT, _MARGIN = 44, 14, 4, 12
_LABEL_LENGTH = 18

_Place = tuple[str, int]
"""This is a task and a column: its own, or one that its edges pass through."""


class Node(NamedTuple):
    task: TaskStatus
    label: str
    x: float
    y: float
    has_hidden_neighbours: bool


class Graph(NamedTuple):
    nodes: list[Node]
    arrows: list[tuple[Edge, str]]
    """Each edge comes with the data of its SVG path."""
    width: float
    height: float


def around(tasks: Sequence[TaskStatus], focus: str) -> Graph:
    neighbours: defaultdict[str, list[str]] = defaultdict(list)
    for edge in chain.from_iterable(task.edges for task in tasks):
        neighbours[edge.target].append(edge.source)
        neighbours[edge.source].append(edge.target)
    ids = [task.task_id for task in tasks]
    chosen = _nearest(ids, neighbours, focus) if len(ids) > MAX_TASKS else set(ids)
    shown = [task for task in tasks if task.task_id in chosen]
    edges = {(e.source, e.target, e.on_error): e for task in shown for e in task.edges}
    inside = [edge for edge in edges.values() if edge.source in chosen]
    columns = _columns([task.task_id for task in shown], inside)
    middles, height = _stack(columns, inside)
    labels = _labels([task.task_id for task in shown])
    nodes = [
        Node(
            task,
            labels[task.task_id],
            _left(column := columns[task.task_id]),
            middles[task.task_id, column] - NODE_HEIGHT / 2,
            not chosen.issuperset(neighbours[task.task_id]),
        )
        for task in shown
    ]
    width = _left(max(columns.values(), default=0)) + NODE_WIDTH + _MARGIN
    return Graph(nodes, [(edge, _path(edge, columns, middles)) for edge in inside], width, height)


def _labels(ids: Sequence[str]) -> dict[str, str]:
    """Shorten the ids to fit their nodes, so that no two look the same.

    An id loses its middle. If that is where it differs from others, it shows that place instead.
    """
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for id in ids:
        alike[id if len(id) <= _LABEL_LENGTH else f"{id[:8]}…{id[-9:]}"].append(id)
    labels: dict[str, str] = {}
    for label, group in alike.items():
        shared = takewhile(lambda column: len(set(column)) == 1, zip(*group, strict=False))
        start = len(list(shared)) - 4
        labels |= {id: f"{id[:4]}…{id[start:][:12]}…" if group[1:] else label for id in group}
    counts = Counter(labels.values())
    return {
        id: labels[id] if counts[labels[id]] == 1 else f"{labels[id][:-4]} #{number}"
        for number, id in enumerate(ids, start=1)
    }


def _nearest(ids: Sequence[str], neighbours: Mapping[str, list[str]], focus: str) -> set[str]:
    """Search outwards along the edges, and then from the tasks that follow in the plan."""
    start = ids.index(focus)
    chosen: set[str] = set()
    for seed in chain(ids[start:], reversed(ids[:start])):
        queue = deque([seed])
        while queue:
            if (id := queue.popleft()) not in chosen:
                chosen.add(id)
                queue += neighbours[id]
            if len(chosen) == MAX_TASKS:
                return chosen
    return chosen


def _columns(ids: Sequence[str], edges: Sequence[Edge]) -> dict[str, int]:
    sources: dict[str, list[str]] = {id: [] for id in ids}
    for edge in edges:
        sources[edge.target].append(edge.source)
    columns = dict.fromkeys(ids, 0)
    for id in TopologicalSorter(sources).static_order():
        columns[id] = max((columns[source] + 1 for source in sources[id]), default=0)
    return columns


def _stack(columns: Mapping[str, int], edges: Sequence[Edge]) -> tuple[dict[_Place, float], float]:
    """Return the height of the middle of each place, and the height of the whole."""
    leads: dict[_Place, set[_Place]] = {place: set() for place in columns.items()}
    for edge in edges:
        for column in range(columns[edge.source] + 1, columns[edge.target]):
            leads[edge.source, column] = {(edge.source, column - 1)}
        column = columns[edge.target]
        leads[edge.target, column].add((edge.source, column - 1))
    stacks: defaultdict[int, list[_Place]] = defaultdict(list)
    for place in leads:
        stacks[place[1]].append(place)

    def room(place: _Place) -> int:
        return (NODE_HEIGHT if columns[place[0]] == place[1] else _LANE_HEIGHT) + _ROW_GAP

    height = max((sum(map(room, stack)) for stack in stacks.values()), default=0) + _MARGIN
    middles: dict[_Place, float] = {}
    for _, stack in sorted(stacks.items()):
        stack.sort(key=lambda place: fmean([middles[lead] for lead in leads[place]] or [0]))
        top = (height - sum(map(room, stack))) / 2
        for place in stack:
            middles[place] = top + room(place) / 2
            top += room(place)
    return middles, height


def _left(column: int) -> int:
    return _MARGIN + column * (NODE_WIDTH + _COLUMN_GAP)


def _path(edge: Edge, columns: Mapping[str, int], middles: Mapping[_Place, float]) -> str:
    first, last = columns[edge.source], columns[edge.target]
    y = middles[edge.source, first]
    path = f"M{_left(first) + NODE_WIDTH} {y:g}"
    for column in range(first + 1, last + 1):
        x, next_y = _left(column), middles[edge.target if column == last else edge.source, column]
        bend = x - _COLUMN_GAP // 2
        path += f"C{bend} {y:g} {bend} {next_y:g} {x} {next_y:g}"
        path += f"h{NODE_WIDTH}" if column < last else ""
        y = next_y
    return path
