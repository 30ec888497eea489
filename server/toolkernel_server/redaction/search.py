"""Finds any of many strings in a text, in time that grows with the text and not with their product.

Matches do not overlap: the leftmost one wins, and of those the longest. One regular expression
would do that too, but for long strings it is slow to compile, and quadratic on near misses.

So each string is looked for with `str.find`, which is linear and needs no preparation, and a heap
merges what they find. That is too slow for many strings and much text. Then the short strings go
into an index, where a small expression finds the places at which one may start, and a binary search
says which does.

A short string turns up inside other words and numbers by chance, so it matches only as a whole
token: where neither of its ends is between two ASCII letters or digits.
"""

import heapq
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby

_FEW = 8
_MAX_INDEXED_LENGTH = 4096
_PREFIX_LENGTH = 6
_SEARCH_WINDOW = 8192
# Costs are counted in the characters that `str.find` would read in the same time.
_INDEX_COST = 10_000_000
_CALL_COST = 300
_MAX_OVERLAP_COST = 20_000_000

CONTEXT = 8
"""This many characters before a place tell whether a token can begin there."""
_WITHIN_A_WORD = re.compile(r"(?<=[A-Za-z0-9])[A-Za-z0-9]")
# These end in a letter or a digit, yet are no part of the word after them: %20, \n, a colour.
_ESCAPE = re.compile(r"(%[0-9A-Fa-f]{2}|\\([a-z]|x\w\w|u\w{4})|[\[;]\d{0,3}m)\Z", re.ASCII)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{24,}")

Span = tuple[int, int]


class Matcher:
    def __init__(self, strings: Iterable[str], short: int) -> None:
        """A string of up to `short` characters matches only as a whole token."""
        self._strings = sorted(strings)
        self._short = short
        self._long = [each for each in self._strings if len(each) > _MAX_INDEXED_LENGTH]
        self.longest = max(map(len, self._strings), default=0)
        self._cost_without_index = 0

    def spans(self, text: str, first: int = 0) -> Iterator[Span]:
        """Yield the start and the end of each match from the place `first` on, in order."""
        finders = self._finders(text)
        heap = [(span[0], -span[1], n) for n, find in enumerate(finders) if (span := find(first))]
        heapq.heapify(heap)
        overlap_cost = 0
        while heap:
            start, end = heap[0][0], -heap[0][1]
            while heap and heap[0][0] < end:
                other_start, other_end, number = heap[0][0], -heap[0][1], heap[0][2]
                if other_end > end:
                    # To find a string again after each of many overlaps would be quadratic. In a
                    # text that is made of such overlaps, the match grows to cover them instead.
                    overlap_cost += other_end - other_start + _CALL_COST
                    end = other_end if overlap_cost > _MAX_OVERLAP_COST else end
                if span := finders[number](end):
                    heapq.heapreplace(heap, (span[0], -span[1], number))
                else:
                    heapq.heappop(heap)
            yield start, end

    def unfinished(self, text: str, shortest: int) -> int | None:
        """Return the first place from which the rest of the text is the start of a string.

        For a long string, it is enough that its first 4,096 characters are there.
        """
        starts = [
            text.find(each[:_MAX_INDEXED_LENGTH], max(0, len(text) - len(each)))
            for each in (self._long if len(text) >= _MAX_INDEXED_LENGTH else ())
        ]
        if found := [start for start in starts if start >= 0]:
            return min(found)
        reach = min(self.longest, _MAX_INDEXED_LENGTH, len(text))
        for start in range(len(text) - reach, len(text) - shortest + 1):
            place = bisect_left(self._strings, rest := text[start:])
            if place < len(self._strings) and self._strings[place].startswith(rest):
                return start
        return None

    def _finders(self, text: str) -> list[Callable[[int], Span | None]]:
        if len(self._strings) - len(self._long) > _FEW:
            self._cost_without_index += len(self._strings) * (len(text) + _CALL_COST)
        if self._cost_without_index <= _INDEX_COST:
            return [
                partial(_find if len(each) > self._short else _find_token, text, each)
                for each in self._strings
                if each in text
            ]
        long = self._long if len(text) > _MAX_INDEXED_LENGTH else ()
        return [partial(self._index.find, text), *(partial(_find, text, each) for each in long)]

    @cached_property
    def _index(self) -> "_Index":
        indexed = [each for each in self._strings if len(each) <= _MAX_INDEXED_LENGTH]
        return _Index(indexed, self._short)


def _find(text: str, string: str, start: int) -> Span | None:
    start = text.find(string, start)
    return None if start < 0 else (start, start + len(string))


def _find_token(text: str, string: str, start: int) -> Span | None:
    while span := _find(text, string, start):
        if _is_a_token(text, *span):
            break
        word = _LONG_WORD.match(text, span[0])  # No short token is in the middle of one.
        start = word.end() - len(string) + 1 if word else span[0] + 1
    return span


def _is_a_token(text: str, start: int, end: int) -> bool:
    if _WITHIN_A_WORD.match(text, end):
        return False
    is_within = _WITHIN_A_WORD.match(text, start)
    return not is_within or bool(_ESCAPE.search(text, max(0, start - CONTEXT), start))


class _Index:
    def __init__(self, ordered: Sequence[str], short: int) -> None:
        self._strings = ordered
        self._short = short
        self._longest = max(map(len, ordered))
        self._search = re.compile(_trie([each[:_PREFIX_LENGTH] for each in ordered])).search
        # For each string, these are the strings that it starts with, from the shortest to itself.
        self._prefixes: list[tuple[str, ...]] = []
        chain: list[str] = []
        for string in ordered:
            while chain and not string.startswith(chain[-1]):
                chain.pop()
            chain.append(string)
            self._prefixes.append(tuple(chain))

    def find(self, text: str, start: int) -> Span | None:
        missed_at, missed = 0, ""
        while start < len(text):
            window_end = start + _SEARCH_WINDOW
            found = self._search(text, start, window_end + _PREFIX_LENGTH)
            if not found or found.start() > window_end:
                start = window_end
                continue
            start = found.start()
            ahead = text[start : start + self._longest]
            if ahead == missed:
                # Where the text repeats itself, so do the misses.
                period, span = start - missed_at, 2 * self._longest
                while start < len(text) and text.startswith(
                    text[start - period : start - period + span], start
                ):
                    start += self._longest
            elif prefixes := self._prefixes_of(ahead):
                for length in map(len, reversed(prefixes)):
                    if length > self._short or _is_a_token(text, start, start + length):
                        return start, start + length
                ahead = ""  # The same text may be a token at its next place.
            if start == found.start():
                missed_at, missed = start, ahead
                start += 1
            else:
                missed = ""
        return None

    def _prefixes_of(self, text: str) -> tuple[str, ...]:
        # A string that starts the text also starts the last string that sorts before the text.
        chain = self._prefixes[bisect_right(self._strings, text) - 1]
        if not text.startswith(chain[0]):
            return ()
        return chain[: bisect_left(chain, True, key=lambda each: not text.startswith(each))]


def _trie(ordered: Sequence[str]) -> str:
    """Return an expression for any of the strings, which reads a shared prefix only once."""
    if not ordered[0] or ordered[0] == ordered[-1]:
        return re.escape(ordered[0])
    branches = [
        re.escape(first) + _trie([each[1:] for each in group])
        for first, group in groupby(ordered, key=lambda each: each[0])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
