"""Digests, schemas, expressions, plan files and commands' arguments, without a server."""

import copy
import hashlib
import pickle
from decimal import Decimal

import pytest

from tests.support.values import LONG, meaning
from toolkernel import ToolCall, ToolResult
from toolkernel._shared import exact_json
from toolkernel_server.cli.plan_commands import _read_plan
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.command_arguments import Arguments
from toolkernel_server.inputs.decoding import InputError, digest
from toolkernel_server.inputs.schemas import InputSchema
from toolkernel_server.plans import jobs


def test_ordinary_numbers_keep_the_digest_that_stores_hold():
    text = '{"b": [1.0, 1.50, -0.0, 1e23, 1e-7, 0.30000000000000004, 9007199254740993], "a": 1E2}'
    released = (
        b'{"a":100,"b":[1,1.5,0,99999999999999991611392,1e-7,0.30000000000000004,9007199254740993]}'
    )
    assert digest(text, Limits()) == hashlib.sha256(released).hexdigest()


def test_only_a_number_that_a_double_would_change_has_a_type_of_its_own():
    *ordinary, long = exact_json.decode(f"[0.1, 1.50, 0.30000000000000004, 1e300, 0.0, {LONG}]")
    assert {type(each) for each in ordinary} == {float}
    assert long + 0 == float(LONG)
    assert str(copy.deepcopy(long)) == str(pickle.loads(pickle.dumps(long))) == LONG
    written = f'{{"{LONG}":[{LONG}]}}'
    assert ToolCall.of("", {long: [long]}).input_json == written
    assert ToolResult.success({long: [long]}).output_json == written


@pytest.mark.parametrize("rule", [{"maximum": 100}, {"type": "integer"}, {"multipleOf": 0.01}])
def test_a_schema_sees_every_digit(rule):
    schema = InputSchema({"properties": {"n": rule}})
    with pytest.raises(InputError, match="/n"):
        schema.accept('{"n": 100.00000000000000000001}', False, Limits())


def built(expression, facts):
    job = jobs.BuildInput("{}", [("n", expression)], (), 1000, 1000)
    return jobs.build_input(job, {"context": facts.encode()}, lambda step: None)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[context.b, context.a]", f"[12345678901234567.88, {LONG}]"),
        ("[context.a, 1.0].filter(n, n > 5.0)", f"[{LONG}]"),
        ("context.a > 5.0 ? 'large' : 'small'", '"large"'),
        ("[context.c, 0.1]", "[0.10000000000000001, 0.1]"),
        ("context.d * 2.0", "3"),
    ],
)
def test_an_expression_passes_a_long_number_on(expression, expected):
    facts = f'{{"a": {LONG}, "b": 12345678901234567.88, "c": 0.10000000000000001, "d": 1.5}}'
    assert meaning(built(expression, facts).json) == {"n": meaning(expected)}


@pytest.mark.parametrize(
    "expression",
    ["context.a - 1.0", "context.a - context.b", "string(context.a)", "int(context.a)"],
)
def test_an_expression_does_not_compute_with_a_rounded_number(expression):
    facts = f'{{"a": {LONG}, "b": 12345678901234000.01}}'
    assert "more digits than a double" in built(expression, facts).cause


def test_an_expression_computes_with_a_double_that_was_printed_in_full():
    assert built("context.a * 2.0", '{"a": 0.10000000000000001}').json == '{"n":0.2}'


@pytest.fixture
def read_plan(tmp_path):
    def read(text, name="plan.yaml"):
        (tmp_path / name).write_text(text)
        return _read_plan(tmp_path / name)

    return read


def yaml_plan(*lines):
    return "tasks:\n- id: a\n  tool_name: echo\n  input:\n" + "".join(f"    {n}\n" for n in lines)


@pytest.mark.parametrize("version", ["", "%YAML 1.1\n---\n"])
def test_yaml_keeps_text_as_it_was_typed(read_plan, version):
    texts = ["01234", "+4912345", "no", "On", "1:30", "0o17", "0x1F", "1_000", "-007", ".inf", "="]
    texts += ["2024-01-02", "2024-01-02 10:00:00", "2024-13-45", "01.5", "+1.5"]
    plan = read_plan(version + yaml_plan(*(f"{each}: {each}" for each in texts)))
    assert meaning(plan.tasks[0].input_json) == dict(zip(texts, texts, strict=True))


def test_yaml_has_the_values_of_json(read_plan):
    lines = [
        f"a: &a {{n: [{LONG}, 1e3, -5, .5, '7', !!str 8], b: true, c: ~}}",
        "d: {<<: *a, b: 0}",
    ]
    first = {"n": [Decimal(LONG), 1000, -5, 0.5, "7", "8"], "b": True, "c": None}
    input = meaning(read_plan(yaml_plan(*lines)).tasks[0].input_json)
    assert input == {"a": first, "d": first | {"b": 0}}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("plan.yaml", yaml_plan("to: a", "to: b"), "line 6: the key 'to' is given twice"),
        ("plan.yaml", yaml_plan("1: a", "'1': b"), "line 6: the key '1' is given twice"),
        ("plan.yaml", yaml_plan("<<: {a: 1}", "to: a", "to: b"), "line 7: the key 'to'"),
        ("plan.yaml", yaml_plan("commit: 1234e567"), "line 5: 1234e567 is too large"),
        ("plan.yaml", yaml_plan("data: !!binary YQ=="), "line 5: JSON has no value"),
        ("plan.yaml", yaml_plan("name: {{name}}"), "line 5: a key must be text"),
        ("plan.json", '{"tasks": [{"id": "a"}], "tasks": []}', "'tasks' is given twice"),
    ],
    ids=range(7),
)
def test_a_plan_file_that_would_lose_a_value_is_refused(read_plan, name, text, cause):
    with pytest.raises(ConfigError, match=f"{name}: .*{cause}"):
        read_plan(text, name)


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"skip": {"type": "string"}}},
        {"properties": {"skip": {"type": ["string", "null"]}}, "required": ["skip"]},
        {"properties": {"skip": {"anyOf": [{}, {"type": "null"}]}}, "required": ["skip"]},
    ],
)
def test_an_option_must_not_take_the_next_argument(schema):
    with pytest.raises(ConfigError, match=r'\["--exclude", "{skip}"\].*"--exclude={skip}"'):
        Arguments(["--exclude", "{skip}", "-i"], schema)


@pytest.mark.parametrize(
    ("entries", "without"),
    [
        ([["--exclude", "{skip}"], "-i"], ["-i"]),
        (["-r", "--exclude={skip}", "-i"], ["-r", "-i"]),
        (["-r", ["{skip}"], "."], ["-r", "."]),
        (["--", "{skip}", "."], ["--", "."]),
        (["-l", "{skip}"], ["-l"]),
    ],
)
def test_an_argument_that_can_be_left_out_safely(entries, without):
    assert Arguments(entries, {"properties": {"skip": {}}}).fill({}) == without


def test_an_options_value_cannot_be_null_where_the_schema_does_not_say():
    with pytest.raises(InputError, match="'skip' cannot be null"):
        Arguments(["--exclude", "{skip}", "-i"], {"required": ["skip"]}).fill({"skip": None})


@pytest.mark.parametrize("value", ["--output=/etc/passwd", "-v", "--", "-4o/etc/passwd", "-#o."])
@pytest.mark.parametrize(
    "entries", [["log", "{x}"], ["-n", "{x}", "."], [["{x}"]], ["{x}.txt"], ["{x}", "--", "."]]
)
def test_a_value_cannot_pass_for_an_option(entries, value):
    with pytest.raises(InputError, match=r"'x' cannot begin with '-'.*\[\"-e\", \"{x}\"\]"):
        Arguments(entries, None).fill({"x": value})


@pytest.mark.parametrize(
    ("entries", "schema", "value"),
    [
        (["--", "{x}"], {}, "-v"),
        ([["-e", "{x}"]], {}, "-v"),
        (["{x}"], {"enum": ["-v"]}, "-v"),
        (["{x}"], {}, "-5"),
        (["{x}"], {}, "-1.5e-7"),
        (["{x}"], {}, "-"),
        (["-m", "{x}"], {}, "- a bullet"),
    ],
)
def test_a_value_may_begin_with_a_hyphen_where_that_is_harmless(entries, schema, value):
    assert Arguments(entries, {"properties": {"x": schema}}).fill({"x": value})[-1] == value
