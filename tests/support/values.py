"""Seeded JSON numbers and strings, and their meaning as a reader with no limits sees it."""

import json
import random
from decimal import Decimal

LONG = "12345678901234567.89"
_NUMBERS = [
    *(LONG, "0.10000000000000001", "9007199254740993", "9007199254740993.0", "1.0", "1", "1.50"),
    *("-0", "-0.0", "0e999999999999999999999", "1e22", "1E+23", "1.234567890123457e18", "5e-324"),
    *("1.7976931348623157e308", "1.00000000000000000001e-300", "1" + "0" * 40 + ".5", "1e18"),
]
_STRINGS = ["", "01234", "+4912345", LONG, "e\u0301 \u00e9 \u212b", "a\r\nb\rc\n", " a ", "\ufffd"]
_CHARACTERS = "ab:\"\\/{}%&=+~'\t\r\n\x01\x7f\x85\xa0é\u0301\u2028\u202e\ufeff\uffff😀"


def numbers(seed=1, count=60):
    chance = random.Random(seed)

    def digits(most):
        return "".join(chance.choices("0123456789", k=chance.randint(1, most)))

    def number():
        whole = chance.choice(["", "-"]) + str(int(digits(22)))
        fraction = chance.choice(["", f".{digits(3)}", f".{digits(25)}"])
        return whole + fraction + chance.choice(["", "", f"e{chance.randint(-250, 250)}"])

    return _NUMBERS + [number() for _ in range(count)]


def strings(seed=1, count=20):
    chance = random.Random(seed)
    return _STRINGS + ["".join(chance.choices(_CHARACTERS, k=8)) for _ in range(count)]


def documents(*, with_nul=True):
    """Yield the text of objects that hold them. Half escape what is not ASCII."""
    for seed in range(4):
        texts = strings(seed) + ["a\0b"] * with_nul
        members = {"strings": texts, "keys": dict.fromkeys(texts, True)}
        rest = json.dumps(members, ensure_ascii=seed % 2 == 0)[1:]
        yield f'{{"numbers": [{", ".join(numbers(seed))}], "one": {LONG}, {rest}'


def value_of(number):
    return Decimal(0) if number.startswith("0e") else Decimal(number)


def meaning(text):
    return json.loads(text, parse_float=value_of, parse_int=Decimal)
