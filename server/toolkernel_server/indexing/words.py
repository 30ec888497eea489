"""Cuts text into words, in the same way for a call and for a search, on either database.

A word is a run of letters and digits, without case or accents. A point between two digits stays in
it, so that 19.99 and 10.0.0.1 are one word each. In a script that does not put spaces around its
words, each character is one. A search for "A-1001" or "東京" then looks for two words in a row.

Words travel as one string, with a space before each. They hold no ASCII punctuation but the point,
so none can be an operator in a query. The store keeps them, so a change here needs a migration that
has every call indexed anew.
"""

import re
import unicodedata

MOST_CHARACTERS = 128 * 1024
"""One ligature can stand for a whole sentence, so a text is cut to this after it is expanded."""

_LONGEST_WORD = 64
# A string often holds JSON of its own, whose escapes then have two backslashes.
_NESTED_JSON = re.compile(r'"[\[{][^"\\]*(?:\\.[^"\\]*)*')
_ESCAPES = re.compile(r"(?:\\\\?u[0-9a-fA-F]{4})+")
_SHORT_ESCAPE = re.compile(r"\\.")
_LOOSE_POINT = re.compile(r"\.(?:(?<![0-9]\.)|(?![0-9]))")
_DECIMAL = re.compile(r"[0-9]+\.[0-9]+")
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "IDEOGR")
_BETWEEN_DATE_AND_TIME = re.compile(r"t(?<= [0-9]{2}t)(?=[0-9]{2} [0-9])")
_MARKS = (*range(0x300, 0x370), *range(0x591, 0x5C8), *range(0x64B, 0x660))  # Also Hebrew, Arabic.
# Unicode does not take these letters apart, though people type them without their strokes.
_PLAIN = {code: None for code in _MARKS if unicodedata.combining(chr(code))} | str.maketrans(
    "łøđħ\N{LATIN SMALL LETTER DOTLESS I}", "lodhi"
)
_PIECE = 32
_PILE_OF_MARKS = re.compile(rf"(\W{{{_PIECE}}})\W+")
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)


class _Characters(dict[int, str]):
    """A table for `str.translate`, which is filled as characters are met."""

    def __missing__(self, code: int) -> str:
        character, category = chr(code), unicodedata.category(chr(code))
        if category == "Cf" or code in _VARIATION_SELECTORS:  # These cannot be seen.
            character = " " if character == "\N{ZERO WIDTH SPACE}" else ""
        elif category[0] not in "LMN" and character != ".":
            character = " "
        elif category == "Nd":
            character = str(int(character))
        elif unicodedata.name(character, "").startswith(_UNSPACED):
            character = f" {character} "
        if code <= 0xFFFF:  # The rest would let a caller fill the memory.
            self[code] = character
        return character


_CHARACTERS = _Characters()
_ASCII = bytes(ord(_CHARACTERS[code].lower()) for code in range(128)).ljust(256)


def words_in(text: str) -> str:
    if text.isascii():  # Nearly all text is, and this takes a tenth of the time.
        text = text.encode().translate(_ASCII).decode()
    else:
        text = _folded(text).translate(_CHARACTERS)
    text = _BETWEEN_DATE_AND_TIME.sub(" ", text)
    if "." in text:
        words = [_amount(each) if "." in each else each for each in _split_at_points(text)]
    else:
        words = text.split()
    if len(text) > _LONGEST_WORD and words and max(map(len, words)) > _LONGEST_WORD:
        words = [word[:_LONGEST_WORD] for word in words]
    return f" {' '.join(words)}" if words else ""


def unescaped(json_text: str) -> str:
    """Decode the escapes that stand for letters. The text may be cut short, or not be JSON."""
    if "\\" not in json_text:
        return json_text
    json_text = _NESTED_JSON.sub(lambda nested: nested[0].replace("\\\\", "\\"), json_text)
    return _SHORT_ESCAPE.sub(" ", _ESCAPES.sub(_decoded, json_text))


def phrases_in(search: str) -> list[str]:
    """Return the words of each term. A call must have every phrase."""
    return list(dict.fromkeys(filter(None, map(words_in, search.split()))))


def has_all(words: str, phrases: list[str]) -> bool:
    return all(f"{phrase} " in f"{words} " for phrase in phrases)


def _folded(text: str) -> str:
    """Normalizing sorts a run of combining marks in quadratic time, so it gets no long run."""
    pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
    text = "".join(unicodedata.normalize("NFKD", piece) for piece in pieces)[:MOST_CHARACTERS]
    return unicodedata.normalize(
        "NFC", _PILE_OF_MARKS.sub(r"\1 ", text.casefold().translate(_PLAIN))
    )


def _decoded(escapes: re.Match[str]) -> str:
    units = bytes.fromhex(escapes[0].replace("\\", "").replace("u", ""))
    return units.decode("utf-16-be", "replace").replace("\\", " ")


def _split_at_points(text: str) -> list[str]:
    return _LOOSE_POINT.sub(" ", text).split()


def _amount(word: str) -> str:
    """A person types 19.90 or 20.00, where JSON has 19.9 or 20."""
    return word.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(word) else word
