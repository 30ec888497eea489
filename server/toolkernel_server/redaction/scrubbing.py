"""Replaces known values, such as a call's secrets, wherever they turn up in text.

The work is linear, and is done in pieces, so a thread that scrubs never holds the GIL for long.
Nothing is prepared until there is text to scrub.

A scrubber never gives up on a value. Where the values are too many to seek, or are not known, all
the text is hidden instead.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, product
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from toolkernel import Media, ToolResult
from toolkernel._shared import exact_json
from toolkernel._shared.artifacts import describe
from toolkernel._shared.text import MASK as MASK
from toolkernel._shared.text import PIECE, pieces_of, well_formed
from toolkernel_server.redaction.search import CONTEXT, Matcher
from toolkernel_server.results.outputs import File
from toolkernel_server.results.pieces import json_pieces

MOST_SOUGHT = 1000
# A value of up to this length is masked only as a whole token. A secret's mask also changes what
# the model reads, so a chance match costs more there.
SHORT_REDACTED, _SHORT_SECRET = 3, 7
_SHORTEST_CUT_VALUE = 4
_BYTES_TO_SNIFF = 8192
_LONGEST_IN_A_URL = 4096
# Bytes that are not UTF-8 are kept as they came, so a value is also sought in these encodings.
_LEGACY_ENCODINGS = (
    *("latin-1", "iso8859-2", "iso8859-15", "cp1250", "cp1251", "cp1252", "cp437", "cp850"),
    *("koi8-r", "cp932", "euc-jp", "gbk", "big5", "euc-kr"),
)
_WIDE_ENCODINGS = ("utf-16-le", "utf-16-be")

_JSON_SCALAR = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+"|-?\d[\d.eE+-]*)')

Found = list[str] | None
"""These are the values in some redacted places, or None if they cannot be known."""


class Scrubber:
    """Masks some values wherever they turn up, as they are or escaped for JSON or a URL."""

    def __init__(self, values: Iterable[str], short: int = _SHORT_SECRET) -> None:
        # A header, for one, is sent without the white space around its value.
        self._values = list(dict.fromkeys(filter(None, map(str.strip, values))))
        self._short = short

    def __bool__(self) -> bool:
        return bool(self._values)

    @property
    def longest(self) -> int:
        """No form of any value has more characters than this."""
        return self._matcher.longest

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

    def output(
        self, result: ToolResult, files: tuple[File, ...]
    ) -> tuple[ToolResult, tuple[File, ...]]:
        """Scrub what can be large, which is the files and all of the result but its error."""
        if not self:
            return result, files
        output_json, content = self.json(result.output_json), self.text(result.content)
        blobs = (self.blob((each.artifact, each.data)) for each in result.media)
        media = tuple(Media(artifact=artifact, data=data) for artifact, data in blobs)
        scrubbed = replace(result, output_json=output_json, content=content, media=media)
        return scrubbed, tuple(map(self.blob, files))

    def blob(self, blob: File) -> File:
        artifact, data = blob[0], self._bytes(blob[1])
        labels = (self.text(artifact.name), self.text(artifact.media_type))
        return describe(data, *labels, id=artifact.id), data

    def stream(self) -> "Stream":
        return Stream(self._byte_matcher)

    def _bytes(self, data: bytes) -> bytes:
        matcher = self._binary_matcher if b"\0" in data[:_BYTES_TO_SNIFF] else self._byte_matcher
        scrubbed = _replace(matcher, (piece.decode("latin-1") for piece in pieces_of(data)))
        return b"".join([piece.encode("latin-1") for piece in scrubbed]) if scrubbed else data

    @cached_property
    def _forms(self) -> set[str]:
        return {form for value in self._values for form in _forms_of(value)}

    @cached_property
    def _legacy_forms(self) -> set[bytes]:
        return _encoded((each for each in self._values if not each.isascii()), _LEGACY_ENCODINGS)

    @cached_property
    def _matcher(self) -> Matcher:
        lossy = (form.decode(errors="replace") for form in self._legacy_forms)
        return Matcher({*self._forms, *lossy}, self._short)

    @cached_property
    def _byte_matcher(self) -> Matcher:
        return self._matcher_of_bytes(map(str.encode, self._forms))

    @cached_property
    def _binary_matcher(self) -> Matcher:
        """In an image or an archive a few bytes match by chance, and a mask would ruin the file."""
        forms = [form.encode() for form in self._forms if len(form) > SHORT_REDACTED]
        # A short value is left out of these, since the matcher cannot see a token's ends in UTF-16.
        wide = _encoded((v for v in self._values if len(v) > self._short), _WIDE_ENCODINGS)
        return self._matcher_of_bytes([*forms, *wide])

    def _matcher_of_bytes(self, forms: Iterable[bytes]) -> Matcher:
        """It matches bytes that have been read as one character each."""
        every_form = {*forms, *self._legacy_forms}
        return Matcher((form.decode("latin-1") for form in every_form), self._short)

    def _occurs_in(self, text: str) -> bool:
        step = max(PIECE, overlap := self._matcher.longest + CONTEXT)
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
        start = self._matcher.unfinished(end, _SHORTEST_CUT_VALUE)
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


class _MaskEverything(Scrubber):
    def __bool__(self) -> bool:
        return True

    def text(self, text: str) -> str:
        return text and MASK

    def json(self, text: str) -> str:
        return text and as_json(MASK)

    def stream(self) -> "Stream":
        return _MaskedStream(self._byte_matcher)

    def _bytes(self, data: bytes) -> bytes:
        return MASK.encode()


class Stream:
    """Scrubs bytes that come in pieces. How they are split makes no difference."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._context = self._held = ""

    def write(self, data: bytes) -> bytes:
        """Bytes that may be the start of a value are held back until more show whether they are."""
        text = self._context + self._held + data.decode("latin-1")

        def open_from(position: int) -> int:
            start = self._matcher.unfinished(text[position:], 1)
            return len(text) if start is None else position + start

        between, position = [], len(self._context)
        settled = open_from(position)
        for start, end in self._matcher.spans(text, position):
            if start >= settled:
                break
            between.append(text[position:start])
            position = end
            settled = open_from(end) if end > settled else settled
        self._context, self._held = text[max(0, settled - CONTEXT) : settled], text[settled:]
        return MASK.join([*between, text[position:settled]]).encode("latin-1")

    def end(self, *, is_cut: bool = False) -> bytes:
        """Return what was held back. If the stream was cut short, that may be part of a value."""
        if is_cut and self._held:
            return MASK.encode()
        scrubbed = _replace(self._matcher, [self._held], self._context)
        return "".join(scrubbed or self._held).encode("latin-1")


class _MaskedStream(Stream):
    _has_begun = False

    def write(self, data: bytes) -> bytes:
        has_begun, self._has_begun = self._has_begun, True
        return b"" if has_begun else MASK.encode()


NOTHING_TO_SCRUB = Scrubber(())
MASK_EVERYTHING: Scrubber = _MaskEverything(())


def scrubber_of_secrets(values: Iterable[str]) -> Scrubber:
    return _within_the_limit(Scrubber(values))


def scrubber_of_redacted(*groups: Found) -> Scrubber:
    if None in groups:
        return MASK_EVERYTHING
    values = (value for group in groups for value in group or ())
    return _within_the_limit(Scrubber(values, SHORT_REDACTED))


def _within_the_limit(scrubber: Scrubber) -> Scrubber:
    return MASK_EVERYTHING if len(scrubber._values) > MOST_SOUGHT else scrubber


def occurring_in(text: str, values: Iterable[str]) -> Iterator[str]:
    """Yield each value that a scrubber would mask in the text."""
    return (value for value in values if Scrubber([value], SHORT_REDACTED).text(text) != text)


def as_json(value: object) -> str:
    return exact_json.encode(value).decode()


def _forms_of(value: str) -> Iterator[str]:
    yield from (value, repr(value)[1:-1], json.dumps(value)[1:-1], as_json(value)[1:-1])
    if len(value) <= _LONGEST_IN_A_URL:
        yield from (quote(value, safe=""), quote(value), quote_plus(value))


def _encoded(values: Iterable[str], encodings: Iterable[str]) -> set[bytes]:
    forms = set()
    fit = (value for value in values if SHORT_REDACTED < len(value) <= _LONGEST_IN_A_URL)
    for value, encoding in product(fit, encodings):
        with suppress(UnicodeEncodeError):
            forms.add(value.encode(encoding))
    return forms


def _replace(matcher: Matcher, pieces: Iterable[str], context: str = "") -> list[str] | None:
    """Mask the matches in the text that the pieces make up. Return None if there are none.

    `context` is what came just before the text.
    """
    scrubbed, held, found = [], "", False
    for piece, is_last in _at_least(matcher.longest, pieces):
        text = context + held + piece
        # A match that starts past this point could turn out longer with the next piece.
        settled = len(text) if is_last else len(text) - matcher.longest
        between, position = [], len(context)
        for start, end in matcher.spans(text, position):
            if start >= settled:
                break
            between.append(text[position:start])
            position, found = end, True
        scrubbed.append(MASK.join([*between, text[position:settled]]))
        position = max(position, settled)
        context, held = text[max(0, position - CONTEXT) : position], text[position:]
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
