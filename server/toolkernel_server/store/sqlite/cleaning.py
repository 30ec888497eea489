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
- Writes go on between two slices, and one can give a page another number, gap and all
  (`balance_nonroot`). So during a pass only the cleaner empties the log, and it zeroes the gaps of
  the pages that were in it before it lets the next write in.
- The descriptor of the file stays open, because closing it would drop SQLite's POSIX locks. SQLite
  holds none on the log.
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
_LOG_HEADER_SIZE = 32
_FRAME_HEADER = struct.Struct(">I20x")
"""It comes before each page in the log, and gives that page's number, counted from 1."""


class FileCleaner:
    def __init__(self, path: Path, writer: sqlite3.Connection, writing: threading.Lock) -> None:
        """`writer` is the store's writing connection, which is in use while `writing` is held."""
        self._path, self._log_file = path, Path(f"{path}-wal")
        self._writer = writer
        self._writing = writing
        self._cleaning = threading.Lock()
        self._stopped = threading.Event()
        self._rewritten: set[int] | None = None
        """During a pass, these are the offsets of the pages that came from the log with a gap."""

    def clean(self) -> bool:
        """Return whether nothing is left of what had been deleted when this was called."""
        with self._cleaning, self._connection() as connection:
            with self._file_alone(connection):
                if not (page_size := self._page_size()):
                    return False
                size = self._path.stat().st_size
                [[usual]] = self._writer.execute("PRAGMA wal_autocheckpoint")
                self._writer.execute("PRAGMA wal_autocheckpoint = 0")
                self._rewritten = set()
            try:
                self._clean_slices(connection, size, page_size)
            finally:
                with self._writing:
                    self._rewritten = None
                    self._writer.execute(f"PRAGMA wal_autocheckpoint = {usual}")
            return bool(self._page_size()) and not vacuuming.is_due(connection)

    def make_room(self) -> int | None:
        with self._connection() as connection:
            if shutil.disk_usage(self._path).free >= _AMPLE_ROOM:
                return None
            with self._writing:
                self._empty_log(connection)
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
            own = sqlite3.connect(self._path, timeout=_WAIT_FOR_READERS, isolation_level=None)
            with closing(own):
                own.execute("PRAGMA fullfsync = ON")
                yield own
        except (OSError, sqlite3.Error) as error:
            raise StoreError(str(error)) from error

    def _clean_slices(self, connection: sqlite3.Connection, size: int, page_size: int) -> None:
        for start in range(0, size, _SLICE):
            is_log_long = self._log_file.stat().st_size > _SLICE
            if is_log_long or any(_dirty_gaps(self._read(start, _SLICE), page_size)):
                with self._file_alone(connection):
                    if self._page_size():  # The file may have grown too large meanwhile.
                        self._zero_gaps(start, _SLICE, page_size)
                os.fsync(self._file)  # Or the next checkpoint would wait for it.
            self._pause(_PAUSE_BETWEEN_SLICES)
        with self._file_alone(connection):  # The log may have a page from before its turn.
            pass
        os.fsync(self._file)

    def _empty_log(self, connection: sqlite3.Connection) -> None:
        """Call this with `writing` held. A reader can keep it from working."""
        [[is_busy, frames, copied]] = connection.execute("PRAGMA wal_checkpoint(RESTART)")
        # Once all of the log is copied, the next write may begin it anew.
        if self._rewritten is not None and copied == frames and (page_size := self._page_size()):
            self._rewritten.update(_dirty_pages(self._log_file, page_size))
        if not is_busy:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    @contextmanager
    def _file_alone(self, connection: sqlite3.Connection) -> Iterator[None]:
        """Empty the log into the file, and keep every writer out for the length of the block."""
        for tries in count(1):
            with self._writing, connection:
                self._empty_log(connection)
                connection.execute("BEGIN IMMEDIATE")
                if not self._log_file.stat().st_size:
                    page_size = self._page_size()
                    while page_size and self._rewritten:
                        self._zero_gaps(self._rewritten.pop(), page_size, page_size)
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

    def _read(self, start: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, start)

    def _zero_gaps(self, start: int, length: int, page_size: int) -> None:
        pages = bytearray(self._read(start, length))
        if not (gaps := list(_dirty_gaps(pages, page_size))):
            return
        for gap in gaps:
            pages[gap] = bytes(gap.stop - gap.start)
        self._writer.execute("PRAGMA shrink_memory")
        # One write takes the GIL back once, where a write for each gap would wait for it each time.
        changed = pages[gaps[0].start : gaps[-1].stop]
        if os.pwrite(self._file.fileno(), changed, start + gaps[0].start) < len(changed):
            raise StoreError("the disk is full")


def _dirty_pages(log: Path, page_size: int) -> Iterator[int]:
    """Yield the offset in the database of each page in the log whose gap is not all zeros."""
    with log.open("rb", buffering=_SLICE) as frames:
        frames.seek(_LOG_HEADER_SIZE)
        while frame := frames.read(_FRAME_HEADER.size + page_size):
            if any(_dirty_gaps(frame[_FRAME_HEADER.size :], page_size)):
                yield (_FRAME_HEADER.unpack_from(frame)[0] - 1) * page_size


def _dirty_gaps(pages: bytes | bytearray, page_size: int) -> Iterator[slice]:
    """Yield the gaps that are not all zeros. The file's first page has only the schema."""
    zeros = memoryview(bytes(page_size))
    for page in range(0, len(pages) - page_size + 1, page_size):
        if header_size := _HEADER_SIZES.get(pages[page]):
            cells, end = _PAGE_HEADER.unpack_from(pages, page)
            start = header_size + 2 * cells
            if start < end <= page_size and not pages.startswith(zeros[start:end], page + start):
                yield slice(page + start, page + end)
