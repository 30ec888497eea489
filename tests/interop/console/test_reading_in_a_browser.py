"""What only a browser shows of a call's output, an input's digits, an image and a run's tasks."""

import json
import os
import struct
import zlib

from tests.support.calls import eventually
from tests.support.plans import chain, task

FROM_LEFT_TO_RIGHT = """((element, parts) => {
    const nodes = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), edges = [];
    while (nodes.nextNode()) for (const part of parts) {
        const start = nodes.currentNode.data.indexOf(part), range = new Range();
        if (start < 0) continue;
        range.setStart(nodes.currentNode, start);
        range.setEnd(nodes.currentNode, start + part.length);
        edges.push([range.getBoundingClientRect().left, part]);
    }
    return edges.sort(([a], [b]) => a - b).map(([, part]) => part);
})"""


def black_png(width, height):
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(bytes((width + 1) * height)),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_live_output_stays_still_while_it_is_read_or_selected(tab, visit, session, tmp_path):
    def await_stored(text):
        def stored():
            pieces = session.client.stream_output("c", session_id="s", follow=False)
            return b"".join(piece.data for piece in pieces).decode()

        eventually(lambda: text in stored())

    def write_unseen(line):
        tab.sees(".paused")
        tool.write(f"{line}\n".encode())
        await_stored(line)
        tab.catch_up()
        assert line not in tab.text(".tail")

    os.mkfifo(pipe := tmp_path / "pipe")
    with pipe.open("r+b", buffering=0) as tool:
        session.submit("sh", {"script": f"seq 1000 1200; cat {pipe}"}, id="c", wait=False)
        await_stored("1200")
        visit("call?id=c&session=s")
        tab.value("find('.tail', '').scrollTop = -500")
        place = tab.value(where := "find('#written', '').getBoundingClientRect()")
        write_unseen("while scrolled")
        assert tab.value(where) == place
        tab.value("find('.tail', '').scrollTop = 0")
        tab.sees(".tail", "while scrolled")

        tab.value("getSelection().selectAllChildren(find('.tail bdo', ''))")
        assert "1200" in (selected := tab.value("`${getSelection()}`"))
        write_unseen("while selected")
        assert tab.value("`${getSelection()}`") == selected
        tab.press("h2", "Live output")
        tab.sees(".tail", "while selected")


def test_digits_beside_right_to_left_letters_keep_their_order(tab, visit, session):
    parts = ["\u05d0\u05d1", "100", "200", "\u0628", "\u0661\u0662", "\u0663\u0664", "7-", "8."]
    session.execute("echo", {"text": " ".join(parts)}, id="c")
    for path, places in (
        ("call?id=c&session=s", ["#input pre", "#result pre"]),
        ("session?id=s", ["samp"]),
    ):
        visit(path)
        for css in places:
            assert (
                tab.value(f"{FROM_LEFT_TO_RIGHT}(find({css!r}, ''), {json.dumps(parts)})") == parts
            )


def test_a_tall_image_opens_at_full_size(tab, visit, network, session):
    session.execute("picture", {"size": 9}, id="c")
    visit("call?id=c&session=s")
    address = tab.value("document.querySelector('.files img').getAttribute('src')")
    network.files[address.removeprefix(".")] = black_png(100, 3000)
    visit("call?id=c&session=s")
    tab.until("document.querySelector('.files img').height === 384")
    tab.press(".files img")
    tab.until("document.querySelector('.files img').height === 3000")


def test_picking_a_task_scrolls_to_it(tab, visit, session):
    session.client.plans.run(chain(task("a", "fail"), *map(task, "bcdefghij")), run_id="r")
    tab.resize((800, 300))
    visit("run?id=r")
    tab.follow("#tasks .lead a", "j")
    tab.sees("#task h2", "j")
    tab.until("Math.abs(find('#task', '').getBoundingClientRect().top - 60) < 60")
