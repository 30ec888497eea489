"""Replaces known values, such as a call's secrets, wherever they turn up in text.

The work is linear, and is done in pieces, so a thread that scrubs never holds the GIL for long.
Nothing is prepared until there is text to scrub.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import accumulate, islice
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from toolkernel import ToolResult
from toolkernel._shared import exact_json
from toolkernel._shared.artifacts import describe
from toolkernel._shared.text import PIECE, pieces_of, well_formed
from toolkernel_server.redaction.search import Matcher
from toolkernel_server.results.outputs import File
from toolkernel_server.results.pieces import json_pieces

MASK = "[redacted]"

# A shorter value would be found everywhere by chance.
SHORTEST_SOUGHT = 4
MOST_SOUGHT = 1000
_LONGEST_IN_A_URL = 4096

_JSON_SCALAR = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+"|-?\d[\d.eE+-]*)')


class Scrubber:
    """Masks some values wherever they turn up, as they are or escaped for JSON or a URL."""

    def __init__(self, values: Iterable[str]) -> None:
        distinct = dict.fromkeys(value for value in values if len(value) >= SHORTEST_SOUGHT)
        self._values = list(islice(distinct, MOST_SOUGHT))

    def __bool__(self) -> bool:
        return bool(self._values)

    def text(self, text: str) -> str:
        scrubbed = self._scrub(pieces_of(text)) if self._values else None
        return text if scrubbed is None else "".join(scrubbed)

    def map(self, texts: Mapping[str, str]) -> Mapping[str, str]:
        return {key: self.text(value) for key, value in texts.items()}

    def json(self, text: str) -> str:
        """Scrub value by value, so that the text stays JSON."""
        if not self._values or not ("\\" in text or self._occurs_in(text)):
            return text
        scrubbed: list[str] = []
        for piece in json_pieces(text):
            scrubbed += [self._scalars(piece)] if isinstance(piece, str) else self._string(piece)
        return "".join(scrubbed)

    def result(self, result: ToolResult) -> ToolResult:
        error = result.error and replace(result.error, message=self.text(result.error.message))
        output_json, content = self.json(result.output_json), self.text(result.content)
        return replace(result, output_json=output_json, content=content, error=error)

    def output(
        self, result: ToolResult, files: tuple[File, ...]
    ) -> tuple[ToolResult, tuple[File, ...]]:
        """Scrub what can be large, which is the files and all of the result but its error."""
        if not self._values:
            return result, files
        scrubbed = replace(self.result(replace(result, error=None)), error=result.error)
        return scrubbed, tuple(map(self.blob, files))

    def blob(self, blob: File) -> File:
        artifact, data = blob
        pieces = (piece.decode("latin-1") for piece in pieces_of(data))
        if scrubbed := _replace(self._byte_matcher, pieces):
            data = b"".join([piece.encode("latin-1") for piece in scrubbed])
        return describe(data, self.text(artifact.name), artifact.media_type, id=artifact.id), data

    def settled(self, data: bytes) -> tuple[bytes, bytes]:
        """Return a stream's bytes so far, scrubbed, and then any that may begin a value."""
        matcher, text = self._byte_matcher, data.decode("latin-1")

        def open_from(position: int) -> int:
            start = matcher.unfinished(text[position:], 1)
            return len(text) if start is None else position + start

        between, position, settled = [], 0, open_from(0)
        for start, end in matcher.spans(text):
            if start >= settled:
                break
            between.append(text[position:start])
            position = end
            settled = open_from(end) if end > settled else settled
        return MASK.join([*between, text[position:settled]]).encode("latin-1"), data[settled:]

    def end_of_stream(self, data: bytes) -> bytes:
        """Scrub what `settled` has left."""
        scrubbed = _replace(self._byte_matcher, [text := data.decode("latin-1")])
        return "".join(scrubbed or text).encode("latin-1")

    @cached_property
    def _forms(self) -> set[str]:
        return {form for value in self._values for form in _forms_of(value)}

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._forms)

    @cached_property
    def _byte_matcher(self) -> Matcher:
        """It matches UTF-8 that has been read as one character for each byte."""
        return Matcher(form.encode().decode("latin-1") for form in self._forms)

    def _occurs_in(self, text: str) -> bool:
        step = max(PIECE, overlap := self._matcher.longest)
        windows = (text[start : start + step + overlap] for start in range(0, len(text), step))
        return any(any(self._matcher.spans(window)) for window in windows)

    def _scrub(self, pieces: Iterable[str]) -> list[str] | None:
        """Return None if there is nothing to mask."""
        pieces = list(pieces)
        scrubbed = _replace(self._matcher, pieces)
        kept, tail = scrubbed or pieces, []
        if not next(filter(None, reversed(kept)), "").endswith("…"):
            return scrubbed
        # The text may have been cut short within a value.
        wanted = self._matcher.longest + 1
        while kept and wanted > 0:
            tail.append(kept.pop())
            wanted -= len(tail[-1])
        end = "".join(reversed(tail))[:-1]
        start = self._matcher.unfinished(end, SHORTEST_SOUGHT)
        if start is None:
            return None if scrubbed is None else [*kept, end, "…"]
        return [*kept, end[:start], f"{MASK}…"]

    def _string(self, escaped: list[str]) -> list[str]:
        if scrubbed := self._scrub(json.loads(f'"{piece}"') for piece in escaped):
            escaped = [as_json(well_formed(piece))[1:-1] for piece in scrubbed]
        return ['"', *escaped, '"']

    def _scalars(self, piece: str) -> str:
        if not ("\\" in piece or '…"' in piece or self._occurs_in(piece)):
            return piece
        parts = _JSON_SCALAR.split(piece)
        scalars = list(dict.fromkeys(parts[1::2]))
        quoted = [each if each[0] == '"' else f'"{each}"' for each in scalars]
        values: list[str] = json.loads(f"[{','.join(quoted)}]")
        changed = {
            scalars[number]: as_json(well_formed(scrubbed))
            for number in set(self._suspects(values))
            if (scrubbed := self.text(values[number])) != values[number]
        }
        parts[1::2] = map(changed.get, parts[1::2], parts[1::2])
        return "".join(parts)

    def _suspects(self, values: list[str]) -> Iterator[int]:
        """Search all the values at once, and yield the number of each that may need a mask."""
        ends = list(accumulate([len(value) + 1 for value in values]))
        for start, end in self._matcher.spans("\0".join(values)):
            yield from range(bisect_right(ends, start), bisect_right(ends, end - 1) + 1)
        yield from [number for number, value in enumerate(values) if value[-1:] == "…"]


NOTHING_TO_SCRUB = Scrubber(())


def occurring_in(text: str, values: Iterable[str]) -> Iterator[str]:
    """Yield each value that a scrubber would mask in the text."""
    return (value for value in values if Scrubber([value]).text(text) != text)


def as_json(value: object) -> str:
    return exact_json.encode(value).decode()


def _forms_of(value: str) -> Iterator[str]:
    yield from (value, repr(value)[1:-1], json.dumps(value)[1:-1], as_json(value)[1:-1])
    if len(value) <= _LONGEST_IN_A_URL:
        yield from (quote(value, safe=""), quote_plus(value))


def _replace(matcher: Matcher, pieces: Iterable[str]) -> list[str] | None:
    """Mask the matches in the text that the pieces make up. Return None if there are none."""
    scrubbed, held, found = [], "", False
    for piece, is_last in _at_least(matcher.longest, pieces):
        text = held + piece
        # A match that starts past this point could turn out longer with the next piece.
        settled = len(text) if is_last else len(text) - matcher.longest
        between, position = [], 0
        for start, end in matcher.spans(text):
            if start >= settled:
                break
            between.append(text[position:start])
            position, found = end, True
        scrubbed.append(MASK.join([*between, text[position:settled]]))
        held = text[max(position, settled) :]
    return scrubbed if found else None


def _at_least(length: int, pieces: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Join the pieces into ones of that length or more, and say of each whether it is the last."""
    group: list[str] = []
    size = 0
    for piece in pieces:
        if group and size >= length:
            yield "".join(group), False
            group, size = [], 0
        group.append(piece)
        size += len(piece)
    yield "".join(group), True
