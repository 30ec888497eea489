"""The layout of any plan is readable: no task covers another, and each arrow joins its two."""

import re
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from toolkernel import Edge, TaskState, TaskStatus
from toolkernel_server.transports.http.console import graph


@st.composite
def plans(draw):
    ids = [str(number) for number in range(draw(st.integers(1, 90)))]
    pairs = draw(st.sets(st.tuples(st.sampled_from(ids), st.sampled_from(ids)), max_size=150))
    edges = [
        Edge(source=source, target=target) for source, target in sorted(pairs) if source < target
    ]
    tasks = [
        TaskStatus(
            task_id=id, state=TaskState.PENDING, edges=tuple(e for e in edges if e.target == id)
        )
        for id in ids
    ]
    return tasks, draw(st.sampled_from(ids))


@given(plans())
@settings(max_examples=40)
def test_any_plan(plan):
    tasks, focus = plan
    drawn = graph.around(tasks, focus)
    nodes = {node.task.task_id: node for node in drawn.nodes}
    assert focus in nodes and len(nodes) == min(len(tasks), graph.MAX_TASKS)
    for node in drawn.nodes:
        assert 0 <= node.x <= drawn.width - graph.NODE_WIDTH
        assert 0 <= node.y <= drawn.height - graph.NODE_HEIGHT
    for a, b in combinations(drawn.nodes, 2):
        assert abs(a.x - b.x) > graph.NODE_WIDTH or abs(a.y - b.y) > graph.NODE_HEIGHT
    inside = [edge for node in drawn.nodes for edge in node.task.edges if edge.source in nodes]
    assert [edge for edge, _ in drawn.arrows] == inside
    for edge, path in drawn.arrows:
        source, target = nodes[edge.source], nodes[edge.target]
        numbers = list(map(float, re.findall(r"[0-9.]+", path)))
        assert numbers[:2] == [source.x + graph.NODE_WIDTH, source.y + graph.NODE_HEIGHT / 2]
        assert numbers[-2:] == [target.x, target.y + graph.NODE_HEIGHT / 2] and source.x < target.x


def test_long_ids_can_be_told_apart():
    ids = ["short", *(f"refund_the_order_of_customer_{n}" for n in (1041, 1042))]
    ids += [f"download_report_for_{region}_and_store_it_safely" for region in ("europe", "asia")]
    ids += [f"download{kind}_{'x' * 20}_{n}_{'y' * 20}" for kind in "ab" for n in "12"]
    tasks = [TaskStatus(task_id=id, state=TaskState.PENDING) for id in ids]
    labels = [node.label for node in graph.around(tasks, "short").nodes]
    assert len(set(labels)) == len(ids) and max(map(len, labels)) <= 18
    assert labels[:2] == ["short", "refund_t…omer_1041"] and "europe" in labels[3]
