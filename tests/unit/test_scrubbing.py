"""The scrubber against a plain, slow statement of what it does."""

import json
import random
import re
from itertools import pairwise

import pytest

from toolkernel._shared import text as shared_text
from toolkernel._shared.artifacts import describe
from toolkernel_server.redaction import scrubbing, search
from toolkernel_server.redaction.scrubbing import (
    MASK,
    Scrubber,
    as_json,
    scrubber_of_redacted,
    scrubber_of_secrets,
)
from toolkernel_server.results import pieces

ALPHABETS = ["ab", "aaaab", "12", 'a"\\\n', "aé😀…\0", "abcdefgh12 "]


def pattern_for(forms, length=len):
    edge = r"(?:(?<![A-Za-z0-9])|(?![A-Za-z0-9])%s)"
    after_an_escape = r"|(?<=\\[a-z])|(?<=\\x[a-z0-9]{2})|(?<=\\u[a-z0-9]{4})"
    return "|".join(
        re.escape(form)
        if length(form) > 7
        else edge % after_an_escape + re.escape(form) + edge % ""
        for form in sorted(forms, key=len, reverse=True)
    )


class Reference:
    def __init__(self, values):
        escapes, values = (repr, json.dumps, as_json), set(map(str.strip, values)) - {""}
        self.forms = {*values, *(escape(value)[1:-1] for value in values for escape in escapes)}
        self.pattern = pattern_for(self.forms) or "(?!)"
        self.pattern_in_a_file = pattern_for(self.forms, lambda form: len(form.encode())) or "(?!)"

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

    values = [
        word(chance.choice([1, 4, 4]), chance.choice([6, 12, 40]))
        for _ in range(chance.choice([1, 3, 20]))
    ]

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
    monkeypatch.setattr(scrubbing, "_BYTES_TO_SNIFF", 1)
    monkeypatch.setattr(search, "_SEARCH_WINDOW", piece)
    for seed in range(150):
        values, text, document = case(seed)
        scrubber, reference = Scrubber(values), Reference(values)
        assert scrubber.text(text) == reference.text(text), seed
        assert scrubber.json(document) == reference.json(document), seed
        data = b"\xff" + b" " * scrubbing._BYTES_TO_SNIFF + text.encode()
        expected = data[: 1 + scrubbing._BYTES_TO_SNIFF]
        expected += re.sub(reference.pattern_in_a_file, MASK, text).encode()
        artifact, scrubbed = scrubber.blob((describe(data, "name", "text/plain"), data))
        assert scrubbed == expected, seed
        assert artifact.size == len(scrubbed)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("112345 production reprod", "112345 production reprod"),
        ("1234 prod, pin_1234.", "# #, pin_#."),
        ("密码是1234。", "密码是#。"),
        ("pin%3D1234&a\\n1234 \x1b[1;31mprod", "pin%3D#&a\\n# \x1b[1;31m#"),
        ("cvv=987; 19876", "cvv=#; 19876"),
        ("xlong-enoughx", "x#x"),
        ("1" * 100 + "1234 1234", "1" * 100 + "1234 #"),
    ],
)
def test_a_short_secret_is_masked_only_as_a_whole_token(text, shown):
    scrubber, shown = Scrubber(["1234", "prod", "987", "long-enough\n"]), shown.replace("#", MASK)
    assert scrubber.text(text) == shown
    data = text.encode()
    for cuts in [*((at,) for at in range(len(data))), range(len(data))]:
        stream, ends = scrubber.stream(), [0, *cuts, len(data)]
        written = [stream.write(data[start:end]) for start, end in pairwise(ends)]
        assert b"".join([*written, stream.end()]).decode() == shown, cuts


def test_a_redacted_value_is_masked_within_a_word_from_four_characters():
    assert scrubber_of_redacted(["1234", "987"]).text("112345 9876 987") == f"1{MASK}5 9876 {MASK}"


def test_a_binary_file_is_not_ruined_by_a_chance_match():
    data = b"\0 7 hush "
    _, scrubbed = Scrubber(["7", "hush"]).blob((describe(data, "name", "image/png"), data))
    assert scrubbed == b"\0 7 [redacted] "


@pytest.mark.parametrize("scrubber_of", [scrubber_of_secrets, scrubber_of_redacted])
def test_past_the_limit_on_values_everything_is_hidden(scrubber_of):
    values = [f"value-{n:04}" for n in range(1001)]
    assert scrubber_of(values[1:]).text("open value-1000") == f"open {MASK}"
    scrubber, file = scrubber_of(values), (describe(b"value-1000", "a", "b"), b"value-1000")
    stream = scrubber.stream()
    assert (scrubber.text("open"), scrubber.json("[1]")) == (MASK, as_json(MASK))
    assert scrubber.blob(file)[1] == MASK.encode()
    assert stream.write(b"value-") + stream.write(b"1000") + stream.end() == MASK.encode()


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
    scrubbed = scrubber_of_redacted(["baaa", "aaab" * 20_000]).text("baaa" * 100_000)
    assert len(scrubbed.replace(MASK, "")) < 4 * 10


@pytest.mark.parametrize(
    ("secret", "encoding"),
    [
        ("pässwörd-9", "latin-1"),
        ("pässwörd-9", "cp850"),
        ("пароль-99", "cp1251"),
        ("秘密の鍵-9", "cp932"),
    ],
)
def test_a_secret_is_masked_in_a_legacy_encoding_and_in_its_lossy_reading(secret, encoding):
    scrubber, data = Scrubber([secret]), f"key={secret};".encode(encoding)
    assert scrubber.blob((describe(data, "body", "text/plain"), data))[1] == b"key=[redacted];"
    assert scrubber.stream().write(data) == b"key=[redacted];"
    assert scrubber.text(data.decode(errors="replace")) == "key=[redacted];"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_secret_is_masked_in_a_file_of_utf_16(encoding):
    data = "key=a-long-secret".encode(encoding)
    _, masked = Scrubber(["a-long-secret"]).blob((describe(data, "stdout", "text/plain"), data))
    assert masked.replace(b"\0", b"") == b"key=[redacted]"
