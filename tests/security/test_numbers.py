"""Expressions over JSON's one kind of number."""

import operator
import random
from decimal import Decimal, localcontext

import msgspec
import pytest

from toolkernel_server.plans import jobs
from toolkernel_server.policy.expressions import Expression, ExpressionError, read_to_compare

INPUT = '{"qty": 2, "price": 9.99, "whole": 4.0, "big": 9007199254740993, "list": [1, 2.5]}'


def evaluate(text, input_json=INPUT):
    return Expression(text, ["input"]).evaluate(
        read_to_compare({"input": input_json.encode()}, [text.encode()])
    )


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("input.qty * input.price > 100", False),
        ("input.price * 2 > 19.5", True),
        ("input.price * 2.0 > 19", True),
        ("double(input.qty) * double(input.price) > 19", True),
        ("double(input.qty) == 2 && size(input.list) > 1.5", True),
        ("input.list.map(x, x * 2 - 0.5)", [1.5, 4.5]),
        ("input.?absent.orValue(1) + 0.5", 1.5),
        ("input.qty / input.whole", 0.5),
        ("-input.whole % 3", -1),
        ("math.round(input.qty) * 1.5", 3.0),
        # Two integers keep CEL's own answers.
        ("input.big / 2", 4503599627370496),
        ("input.big + 1", 9007199254740994),
        ("input.big == 9007199254740992", False),
        ("input.big % 2", 1),
        ("input.list[input.qty - 1]", 2.5),
    ],
)
def test_integers_and_fractions_mix(text, answer):
    assert repr(evaluate(text)) == repr(answer)


@pytest.mark.parametrize(
    "text",
    ["input.price / 0", "0 / 0.0", "input.price % 2", "input.list * 2", "input.big * input.big"],
)
def test_what_has_no_answer_is_an_error(text):
    with pytest.raises(ExpressionError):
        evaluate(text)


@pytest.mark.parametrize(
    ("number", "text"),
    [
        ("100.000000000000000001", "input > 100 && input != 100 && input < 100.001"),
        ("99.999999999999999999", "input < 100"),
        ("1e-400", "input > 0"),
        ("9007199254740993.0", "input == 9007199254740993 && input > 9007199254740992"),
        ("12345678901234567.89", "input > 100"),
        ("0.30000000000000004", "input > 0.3"),
    ],
)
def test_digits_past_a_doubles_count(number, text):
    assert evaluate(text, number) is True


def test_no_comparison_is_fooled_by_digits_that_a_double_cannot_hold():
    chance, answered = random.Random(0), 0
    tests = {sign: Expression(f"input[0] {sign} input[1]", ["input"]) for sign in ("<", "==")}
    for _ in range(1000):
        base = Decimal(chance.choice(["0.1", "100", "-7.25", "9007199254740992", "1e16", "1e18"]))
        with localcontext(prec=60):
            pair = [
                base + Decimal(chance.randint(-3, 3)).scaleb(-chance.choice([0, 1, 14, 17, 25]))
                for _ in "ab"
            ]
        written = [
            f"{each:f}" + ".0" * (chance.random() < 0.5 and "." not in f"{each:f}") for each in pair
        ]
        values = read_to_compare({"input": f"[{','.join(written)}]".encode()}, [])
        for sign, compare in (("<", operator.lt), ("==", operator.eq)):
            try:
                assert tests[sign].holds(values) == compare(*pair), written
                answered += 1
            except ExpressionError as error:
                assert "differ only in digits" in str(error)
    assert answered > 500


def test_a_plans_guards_read_numbers_in_the_same_way():
    guards = ["outputs.a.n > 100", "outputs.a.qty * 9.99 > 20", "outputs.a.n == 100"]
    job = msgspec.msgpack.encode(jobs.Test([jobs.Formula(each, jobs.Use.GUARD) for each in guards]))
    output = bytearray(b'{"n": 100.000000000000000001, "qty": 2}')
    assert jobs.handle(job, {"outputs/a": output}, print) == [True, False, False]
