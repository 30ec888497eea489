"""Cutting text into the words by which a call is found."""

import json
import time

import pytest

from toolkernel_server.indexing.words import has_all, phrases_in, unescaped, words_in


def finds(search, value):
    return has_all(words_in(unescaped(json.dumps({"v": value}))), phrases_in(search))


@pytest.mark.parametrize(
    ("search", "value"),
    [
        ("2026-12-01", "2026-12-01T09:30:00.120Z"),
        ("2026-12-01 09:30", "2026-12-01T09:30:00Z"),
        ("2026-12-01t09:30", "2026-12-01 09:30"),
        ("second", json.dumps({"body": "first\nsecond"})),
        ("new table", json.dumps([{"path": "C:\\new\\table"}])),
        ("new table", "C:\\new\\table"),
        ("IŞIK", "\N{LATIN SMALL LETTER DOTLESS I}ş\N{LATIN SMALL LETTER DOTLESS I}k"),
        ("lodz soren dang", "Łódź Søren Đặng"),
        ("محمد", "مُحَمَّد"),
        ("שלום", "שָׁלוֹם"),
        ("123", "١٢٣"),
        ("서울", "x" * 200 + " " + "\u1109\u1165\u110b\u116e\u11af"),
        ("नमस्ते after", "नमस्ते" + " " * 50 + "after"),
    ],
)
def test_it_finds(search, value):
    assert finds(search, value)


def test_a_mark_that_makes_another_word_is_kept():
    assert not finds("か", "が") and not finds("कल", "काल")


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73", "\uff9e\u0e38", "\u0e48\u0e38"])
def test_a_pile_of_combining_marks_takes_no_longer_than_other_text(marks):
    """Unicode's normalization sorts them in quadratic time, which would be many seconds here."""
    began = time.thread_time()
    assert words_in(f"before a{marks * 30_000} after").endswith(" after")
    assert time.thread_time() - began < 0.5
