"""The scrubber against a plain, slow statement of what it does."""

import json
import random
import re

import pytest

from toolkernel._shared import text as shared_text
from toolkernel._shared.artifacts import describe
from toolkernel_server.redaction import scrubbing, search
from toolkernel_server.redaction.scrubbing import MASK, Scrubber, as_json
from toolkernel_server.results import pieces

ALPHABETS = ["ab", "aaaab", "12", 'a"\\\n', "aé😀…\0", "abcdefgh12 "]


class Reference:
    def __init__(self, values):
        escapes = (repr, json.dumps, as_json)
        self.forms = {*values, *(escape(value)[1:-1] for value in values for escape in escapes)}
        self.pattern = "|".join(map(re.escape, sorted(self.forms, key=len, reverse=True)))

    def text(self, text):
        text = re.sub(self.pattern, MASK, text)
        for start in range(len(text) - 4) if text.endswith("…") else ():
            if any(form.startswith(text[start:-1]) for form in self.forms):
                return f"{text[:start]}{MASK}…"
        return text

    def json(self, text):
        def scalar(match):
            value = json.loads(match[0]) if match[0][0] == '"' else match[0]
            return match[0] if self.text(value) == value else as_json(self.text(value))

        if "\\" not in text and not re.search(self.pattern, text):
            return text
        return re.sub(r'"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*', scalar, text)


def case(seed):
    chance = random.Random(seed)
    alphabet = chance.choice(ALPHABETS)

    def word(least, most):
        return "".join(chance.choices(alphabet, k=chance.randint(least, most)))

    values = [word(4, chance.choice([6, 12, 40])) for _ in range(chance.choice([1, 3, 20]))]

    def text():
        parts = []
        for _ in range(chance.randint(0, 8)):
            value = chance.choice(values)
            near_miss = value[: chance.randint(1, len(value))]
            repeats = near_miss * chance.randint(1, 30)
            parts.append(chance.choice([word(0, 9), value, repr(value), near_miss, repeats]))
        return "".join(parts) + chance.choice(["", "…"])

    document = [
        {text(): [text(), int("1" * chance.randint(1, 40) + "2121"), -1.2e21, True]},
        text(),
    ]
    return values, text(), json.dumps(document, ensure_ascii=chance.random() < 0.5)


@pytest.mark.parametrize("piece", [16, 23, 65536])
@pytest.mark.parametrize("indexed", [False, True])
def test_it_agrees_with_the_reference(monkeypatch, piece, indexed):
    for module in (shared_text, pieces, scrubbing):
        monkeypatch.setattr(module, "PIECE", piece)
    monkeypatch.setattr(search, "_INDEX_COST", 0 if indexed else 10**18)
    monkeypatch.setattr(search, "_FEW", 0)
    monkeypatch.setattr(search, "_SEARCH_WINDOW", piece)
    for seed in range(150):
        values, text, document = case(seed)
        scrubber, reference = Scrubber(values), Reference(values)
        assert scrubber.text(text) == reference.text(text), seed
        assert scrubber.json(document) == reference.json(document), seed
        data = b"\xff" + text.encode()
        artifact, scrubbed = scrubber.blob((describe(data, "name", "text/plain"), data))
        assert scrubbed == b"\xff" + re.sub(reference.pattern, MASK, text).encode(), seed
        assert artifact.size == len(scrubbed)


def test_a_repeated_value_counts_once():
    assert Scrubber(["same"] * 5000 + ["other"]).text("same other") == f"{MASK} {MASK}"


def test_a_long_value_is_masked_whole_or_cut_short():
    value = random.Random(0).randbytes(100_000).hex()
    scrubber = Scrubber([value, *(f"short-{n}" for n in range(900))])
    assert scrubber.text(f"<{value}> short-77 {value[:150_000]}…") == f"<{MASK}> {MASK} {MASK}…"
    assert scrubber.text(f"{value[:-1]}!") == f"{value[:-1]}!"


def test_a_value_is_found_after_a_long_run_of_near_misses():
    scrubber = Scrubber(["a" * length + "b" for length in range(4, 1004)])
    assert scrubber.text("a" * 500_000 + "b!") == "a" * (500_000 - 1003) + f"{MASK}!"


def test_nothing_is_left_of_a_text_of_overlapping_values():
    scrubbed = Scrubber(["baaa", "aaab" * 20_000]).text("baaa" * 100_000)
    assert len(scrubbed.replace(MASK, "")) < 4 * 10
