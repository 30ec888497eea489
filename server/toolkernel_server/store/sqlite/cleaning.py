"""Clears deleted text out of SQLite's files, in bounded steps and with no room on the disk.

`secure_delete` zeroes a deleted row and each page that it frees, and a checkpoint empties the log.
One place is left. When SQLite rearranges a b-tree page (`rebuildPage` and `editPage` in its
btree.c), old copies of rows stay in the page's gap: the unallocated bytes between its cell pointers
and its cells (https://www.sqlite.org/fileformat.html#b_tree_pages). The only SQL that removes them
is VACUUM, which stops every write while it copies the whole store twice. So a pass reads the file,
and zeroes the gaps in place.

Invariants:

- Only bytes of gaps change, and SQLite gives those no meaning. So a reader, a crash or a torn write
  finds the same database whatever part of a write has been made.
- A slice is read and written back under SQLite's write lock and with an empty log. So no process
  can checkpoint a newer version of one of its pages meanwhile.
- The writer then forgets its cached pages, or it would write their gaps again.
- A gap's bytes never move to another page, so writes can go on between two slices.
"""

import logging
import os
import shutil
import sqlite3
import struct
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from io import FileIO
from itertools import count
from pathlib import Path

from toolkernel_server.errors import StoreError
from toolkernel_server.store.sqlite import vacuuming
from toolkernel_server.units import MIB

_log = logging.getLogger("toolkernel")

_SLICE = 4 * MIB
_PAUSE_BETWEEN_SLICES = 0.005
_WAIT_FOR_READERS, _TRY_AGAIN_AFTER = 0.1, 0.5
_TRIES_BEFORE_A_WARNING = 3
_AMPLE_ROOM = 128 * MIB

_FILE_HEADER = struct.Struct(">16xH2xB31xI")
"""It gives the size of a page, the reserved bytes in each, and whether auto-vacuum is on."""
_PAGE_HEADER = struct.Struct(">3xHH")
"""It gives the number of cells, and where they begin."""
_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}
"""A b-tree page begins with one of these types."""
# Every other page begins with a page's number. Its first byte is no type while it is below this.
_MAX_PAGES = min(_HEADER_SIZES) << 24


class FileCleaner:
    def __init__(self, path: Path, writer: sqlite3.Connection, writing: threading.Lock) -> None:
        """`writer` is the store's writing connection, which is in use while `writing` is held."""
        self._path = path
        self._writer = writer
        self._writing = writing
        self._cleaning = threading.Lock()
        self._stopped = threading.Event()

    def clean(self) -> bool:
        """Return whether nothing is left of what had been deleted when this was called."""
        with self._cleaning, self._connection() as connection:
            with self._file_alone(connection):
                size, page_size = self._path.stat().st_size, self._page_size()
            for start in range(0, size, _SLICE) if page_size else ():
                if any(_dirty_gaps(self._read(start), page_size)):
                    with self._file_alone(connection):
                        self._zero_gaps(start)
                    os.fsync(self._file)  # Or the next checkpoint would wait for it.
                self._pause(_PAUSE_BETWEEN_SLICES)
            os.fsync(self._file)  # An earlier server may have died before it could.
            with self._file_alone(connection):  # The log may have a page from before its turn.
                return bool(page_size and self._page_size()) and not vacuuming.is_due(connection)

    def make_room(self) -> int | None:
        with self._connection() as connection:
            if shutil.disk_usage(self._path).free >= _AMPLE_ROOM:
                return None
            with self._writing:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return shutil.disk_usage(self._path).free

    def stop(self) -> None:
        """End a pass that is under way, and wait for it."""
        self._stopped.set()
        with self._cleaning:
            pass

    def close(self) -> None:
        """Close SQLite's connections first: closing any descriptor of the file drops its locks."""
        if "_file" in vars(self):
            self._file.close()

    @cached_property
    def _file(self) -> FileIO:
        return FileIO(self._path, "r+")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        self._pause(0)
        try:
            own = sqlite3.connect(self._path, _WAIT_FOR_READERS, isolation_level=None)
            with closing(own):
                own.execute("PRAGMA fullfsync = ON")
                yield own
        except (OSError, sqlite3.Error) as error:
            raise StoreError(str(error)) from error

    @contextmanager
    def _file_alone(self, connection: sqlite3.Connection) -> Iterator[None]:
        """Empty the log into the file, and keep every writer out for the length of the block."""
        for tries in count(1):
            with self._writing, connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                connection.execute("BEGIN IMMEDIATE")
                if not Path(f"{self._path}-wal").stat().st_size:
                    yield
                    return
            if tries == _TRIES_BEFORE_A_WARNING:
                _log.warning("an erasure waits for a reader of the store, such as a backup")
            self._pause(_TRY_AGAIN_AFTER)

    def _pause(self, seconds: float) -> None:
        if self._stopped.wait(seconds):
            raise StoreError("the store is closed")

    def _page_size(self) -> int:
        """Return 0 if it is not safe to find this file's gaps by each page's first bytes."""
        header = os.pread(self._file.fileno(), _FILE_HEADER.size, 0)
        size, reserved, has_pointer_maps = _FILE_HEADER.unpack(header)
        is_unusual = reserved or has_pointer_maps or size == 1  # That stands for 64 KiB.
        return 0 if is_unusual or self._path.stat().st_size >= _MAX_PAGES * size else int(size)

    def _read(self, start: int) -> bytes:
        return os.pread(self._file.fileno(), _SLICE, start)

    def _zero_gaps(self, start: int) -> None:
        pages, page_size = bytearray(self._read(start)), self._page_size()
        if not (page_size and (gaps := list(_dirty_gaps(pages, page_size)))):
            return
        for gap in gaps:
            pages[gap] = bytes(gap.stop - gap.start)
        self._writer.execute("PRAGMA shrink_memory")
        # One write takes the GIL back once, where a write for each gap would wait for it each time.
        changed = pages[gaps[0].start : gaps[-1].stop]
        if os.pwrite(self._file.fileno(), changed, start + gaps[0].start) < len(changed):
            raise StoreError("the disk is full")


def _dirty_gaps(pages: bytes | bytearray, page_size: int) -> Iterator[slice]:
    """Yield the gaps that are not all zeros. The file's first page has only the schema."""
    zeros = memoryview(bytes(page_size))
    for page in range(0, len(pages) - page_size + 1, page_size):
        if header_size := _HEADER_SIZES.get(pages[page]):
            cells, end = _PAGE_HEADER.unpack_from(pages, page)
            start = header_size + 2 * cells
            if start < end <= page_size and not pages.startswith(zeros[start:end], page + start):
                yield slice(page + start, page + end)
