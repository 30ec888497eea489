"""Erasing on a disk that has little room, which is a tmpfs in the server's own namespace."""

import shutil
from contextlib import closing
from pathlib import Path

from tests.support.calls import refusal
from tests.support.servers import Server
from toolkernel_server.units import MIB

MARK = "private-words"
MOUNT = 'mkdir disk && mount -t tmpfs -o size=160m tmpfs disk && exec "$@"'


def test_an_erasure_finishes_or_says_what_it_needs_and_gives_the_room_back(tmp_path):
    def leave_free(size):
        (filler := disk / "filler").write_bytes(b"")
        log = (disk / "k.db-wal").stat().st_size
        filler.write_bytes(bytes(shutil.disk_usage(disk).free + log - size))

    def stored():
        return b"".join(file.read_bytes() for file in disk.glob("k.db*"))

    server = Server(tmp_path, store="disk/k.db")
    server.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"]
    with closing(server.start()):
        disk, client = Path(f"/proc/{server.process.pid}/cwd/disk"), server.client()
        for session_id, size in (("large", 40 * MIB), ("second", 10 * MIB)):
            text = {"size": size // len(word := MARK + session_id), "character": word}
            assert client.execute("text", text, session_id=session_id).is_success
        client.delete_session("none")  # This empties the log.

        leave_free(30 * MIB)
        assert not client.delete_session("large").needs_vacuum
        assert f"{MARK}large".encode() not in stored()
        assert shutil.disk_usage(disk).free > 29 * MIB

        leave_free(3 * MIB)
        with refusal("RESOURCE_EXHAUSTED", "only [23] MiB free.*once there are 20 MiB"):
            client.delete_session("second")
        assert shutil.disk_usage(disk).free > 2 * MIB
        assert client.execute("echo").is_success and "cannot commit" not in server.log

        leave_free(20 * MIB)
        assert not client.delete_session("second").needs_vacuum
        assert MARK.encode() not in stored()
