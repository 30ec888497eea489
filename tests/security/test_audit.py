"""A protection that cannot work is an error."""

import json

import pytest

from tests.support.listed_tools import Local, Remote, closed, config_of, described, fields, serving
from tests.support.servers import executor, rule, run_cli, table, token
from toolkernel_server import ConfigError, embed
from toolkernel_server.catalog.toolset import open_toolset

CARD = fields(number="string")
PAYMENT = {"allOf": [fields(amount="number"), fields(mode={"enum": ["card", "cash"]})]}
NODE = closed(next={"$ref": "#/$defs/node"}, size="integer")
TOOLS = [
    described("write", closed("path", path="string", force={"type": "boolean", "default": False})),
    described("fs.read", closed(paths={"type": "array", "items": {"type": "string"}})),
    described(
        "log_in",
        closed(password="string", cards={"type": "array", "items": CARD}),
        fields(token="string"),
    ),
    described("pay", closed(body={"$ref": "#/$defs/payment"}) | {"$defs": {"payment": PAYMENT}}),
    described(
        "find",
        closed(by={"anyOf": [closed(id="integer"), closed(name="string"), {"type": "null"}]}),
    ),
    described("walk", NODE | {"$defs": {"node": NODE}}, {"type": "string"}),
    described("post", fields(account="string")),
    described("label", closed(tags={"type": "object", "additionalProperties": CARD})),
]


def deny(when, **more):
    return rule(when, "deny", **more)


def rule_test(tool, expect, **more):
    return table("[[rule_tests]]", tool=tool, expect=expect, **more)


@pytest.fixture
def audit(tmp_path):
    async def audit(text, *more):
        config = config_of(text, tmp_path, Local(*TOOLS), *more)
        async with open_toolset(config, refuses=False) as toolset:
            return [(each.severity.name, str(each)) for each in toolset.audit.findings]

    (tmp_path / "workspace").mkdir()
    return audit


ERRORS = [
    (deny('tool == "Write"'), "rule 1 names 'Write', which is no tool; did you mean 'write'?"),
    (deny('"wirte" != tool'), "did you mean 'write'?"),
    (deny('tool in ["write", "read"]'), "did you mean 'fs.read'?"),
    (deny('tool in {"pai": 1}'), "did you mean 'pay'?"),
    (deny('tool == "fs_read_4074bc02"'), "an alias, so write the real name 'fs.read'"),
    (deny('tool.startsWith("fs_")'), "holds for no tool's real name; did you mean 'fs.read'?"),
    (deny('!tool.endsWith("_file")'), 'tool.endsWith("_file"), which holds for no tool'),
    (deny('tool.matches("^Wr")'), "did you mean 'write'?"),
    (deny('tool.matches("(")'), "cannot be evaluated"),
    (deny('tool.lowerAscii() == "Write"'), "holds for no tool"),
    (deny("has(input.amount) && input.amount > 100"), "did you mean 'input.body.amount'?"),
    (deny('tool == "write" && input.?froce.orValue(false)'), "did you mean 'input.force'?"),
    (
        deny('tool == "write" && input["file"] == "x"'),
        "has no 'file'; the known ones are: force, path",
    ),
    (deny('tool == "write" && "Force" in input'), "did you mean 'input.force'?"),
    (deny('tool == "write" && input.body.path == "x"'), "did you mean 'input.path'?"),
    (deny('tool == "pay" && input.body.amuont > 1'), "input.body lists no 'amuont'"),
    (deny('tool == "log_in" && input.cards.exists(c, has(c.numbr))'), "'input.cards[*].number'"),
    (deny('tool == "find" && has(input.by.nmae)'), "did you mean 'input.by.name'?"),
    (deny('tool == "walk" && input.next.next.sise > 1'), "input.next.next has no 'sise'"),
    (deny('tool == "label" && input.tags.any.nubmer == "1"'), "'input.tags.any.number'"),
    (deny('tool == "write" ? has(input.password) : false'), "in 'write' input has no 'password'"),
    (deny('tool in ["write", "fs.read"] && has(input.path)'), "did you mean 'input.paths'?"),
    (deny('tool == "log_in" && has(output.tokn)', phase="post"), "did you mean 'output.token'?"),
    (deny('tool == "post" && has(input.total)'), "write dyn(input), which is not checked"),
    (table("[tools.post]", redact=["/input/pin"]), "/input lists no 'pin'"),
    (deny('tool == "pay" && input.body.amount / 100 > 5'), "write double(input.body.amount)"),
    (deny('tool == "pay" && 3 / (input.body.amount - 1) > 1'), "drops the remainder"),
    (deny('context.sent_by == "x"'), "context has no 'sent_by'"),
    (deny('context.turn == "1"'), "context.turn is a number, not a string"),
    (deny('tool == "write" && input.path > 5'), "input.path is a string, not a number"),
    (deny('tool == "write" && input.force == "true"'), "is a boolean, not a string"),
    (deny('tool == "write" && input.path'), "is a string, not a boolean"),
    (deny('tool == "fs.read" && input.paths.contains("x")'), "is an array, not a string"),
    (deny('tool == "fs.read" && 1 in input.paths'), "input.paths[*] is a string"),
    (deny('tool == "pay" && input.body.mode in ["Cash"]'), "never \"Cash\"; did you mean 'cash'?"),
    (deny('scope == "Acme"') + token("a"), "did you mean 'acme'?"),
    (rule("true", "allow") + deny("has(input.force)"), "rule 2 can never decide, because rule 1"),
    (rule('tool.startsWith("fs.")', "approve") + deny('tool == "fs.read"'), "can never decide"),
    ("[tools.login2]\ntimeout = 1", "[tools.'login2'] matches no tool; did you mean 'log_in'?"),
    ('[tools."Fs.*"]', "did you mean 'fs.read'?"),
    (table("[tools.log_in]", redact=["/input/passwd"]), "did you mean '/input/password'?"),
    (table("[tools.log_in]", redact=["/input/cards/number"]), "'/input/cards/*/number'"),
    (table("[tools.log_in]", redact=["/input/cards/*/numbr"]), "'/input/cards/*/number'"),
    (table("[tools.log_in]", redact=["/output/Token"]), "did you mean '/output/token'?"),
    (table("[tools.walk]", redact=["/output/token"]), "/output is a string"),
    (table('[tools."*"]', redact=["/input/passwd"]), "did you mean '/input/password'?"),
    (table("[tools.pay]", unique_by=["/input/amount"]), "did you mean '/input/body/amount'?"),
    (table("[tools.post]", unique_by=["/input/order"]), "/input lists no 'order'"),
    (table("[tools.pay]", reconcile="fnid"), "which is no tool; did you mean 'find'?"),
    (table("[tools.write]", reconcile="find"), "does not take the 'path'"),
    (rule_test("Write", "allow"), "rule test 1 names 'Write', which is no tool"),
    (rule_test("write", "allow"), '"path" is a required property'),
    (
        rule_test("pay", "deny", name="big"),
        "test 1 (big) expects deny for 'pay', but no rule matches",
    ),
    (
        deny('tool == "write"') + deny('tool == "pay"', reason="No") + rule_test("pay", "approve"),
        "expects approve for 'pay', but rule 2 decides deny (No)",
    ),
    (
        deny('tool == "pay" && input.body.amount > 1', reason="Big")
        + rule_test("pay", "deny", reason="Big"),
        "it could not be evaluated",
    ),
]


@pytest.mark.parametrize(("text", "said"), ERRORS, ids=[said for _, said in ERRORS])
async def test_what_is_provably_wrong_is_an_error(audit, text, said):
    [(severity, message)] = await audit(text)
    assert (severity, said in message) == ("ERROR", True), message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (deny("true") + rule('tool == "pay"', "allow"), "rule 2 can never decide"),
        (deny('scope == "gone"') + token("a"), "the scope 'gone', which no credential has"),
        (token("a", allowed_tools=["Write"]), "did you mean 'write'?"),
        (token("a", capabilities=["pay"]) + table("[tools.pay]", requires=["pya"]), "holds; did"),
    ],
)
async def test_what_is_unproved_or_fails_closed_is_a_warning(audit, text, said):
    [(severity, message)] = await audit(text)
    assert (severity, said in message) == ("WARNING", True), message


@pytest.mark.parametrize(
    "text",
    [
        deny("has(input.force) && input.force"),
        deny('tool == "write" && input.force || tool == "pay" && input.body.amount > 1.5'),
        deny('tool != "write" || input.path.startsWith("/")'),
        deny('tool in ["write", "fs.read"] && (has(input.path) || has(input.paths))'),
        deny('tool in ["write", "pay"] && has(input.force)'),
        deny('tool == "find" && input.by != null && (has(input.by.id) || input.by.name == "x")'),
        deny('tool == "fs.read" && input.paths.exists(tool, tool == "x") && "y" in input.paths'),
        deny('tool == "label" && input.tags.exists(k, k == "x" && input.tags[k].number == "1")'),
        deny('tool == "log_in" && input.cards[0].number == "1" && size(input.cards) > 2'),
        deny('tool == "pay" && input.body.?mode.orValue("") == ""'),
        deny('tool == "walk" && input.size / 2 == 1'),
        deny('tool == "pay" && input.body.amount / 2.0 > int(input.body.amount) / 2'),
        deny('tool == "pay" && double(input.body.amount) / 2 > 1'),
        deny('tool == "post" && has(dyn(input).acount)'),
        deny('["fs.", "db."].exists(start, tool.startsWith(start))'),
        deny('"admin" in context.capabilities && context.tags.team == "x" && scope == "default"'),
        deny('tool == "log_in" && output.contains("KEY")', phase="post"),
        deny('tool == "pay" && has(output.anything)', phase="post"),
        rule('tool.matches(".")', "allow") + deny("true"),
        rule('tool == "fs.read"', "allow") + deny('tool.startsWith("fs.")'),
        rule("true", "allow") + deny('tool == "pay"', phase="post"),
        table('[tools."*"]', redact=["/input/password", "/output/token", "/input/*"]),
        table("[tools.log_in]", redact=["/input/cards/0", "/input/*/*/number"], reconcile="post"),
    ],
)
async def test_what_can_work_gets_no_finding(audit, text):
    assert await audit(text) == []


async def test_a_tool_without_a_schema_may_take_what_ours_does_not_list(tmp_path, caplog):
    post = executor("http", name="post", url="http://127.0.0.1:1/{order}")
    (file := tmp_path / "toolkernel.toml").write_text(post + deny("input.amount > 1"))
    async with embed(file):
        assert "input lists no 'amount'" in caplog.text


async def test_a_malformed_or_vast_output_schema_proves_nothing(audit):
    links = {
        f"d{n}": {"allOf": [{"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}, {}]}] * 3} for n in range(99)
    }
    schemas = [{"properties": [1], "type": 5, "anyOf": 1}, {"$ref": "#"}, {"$ref": "http://x/y"}]
    schemas += [{"$ref": "#/$defs/d0", "$defs": links}]
    tools = [
        described(f"odd{n}", None, each, redact=["/output/a"]) for n, each in enumerate(schemas)
    ]
    assert [each for each in await audit("", Local(*tools)) if each[0] != "WARNING"] == []


async def test_embedding_audits_the_programs_own_executors(tmp_path):
    (file := tmp_path / "toolkernel.toml").write_text(deny('tool == "write"'))
    async with embed(file, executors=[Local(*TOOLS)]) as kernel:
        assert (await kernel.execute("write", {"path": "x"})).error.kind == "denied"
    with pytest.raises(ConfigError, match="the tool 'own' has redact = '/input/pni'"):
        own = described("own", closed(pin="string"), redact=["/input/pni"])
        async with embed(file, executors=[Local(own, *TOOLS)]):
            pass


REFUND, OTHER = (
    described("refund", fields(amount="number", pin="string")),
    described("get", closed()),
)


@pytest.mark.parametrize(
    "text",
    [
        rule('tool == "crm.refund" && has(input.amount) && input.amount > 100', "approve"),
        rule("has(input.amount) && input.amount > 100", "approve"),
        table('[tools."crm.*"]', redact=["/input/pin"]),
        table('[tools."crm.refund"]', unique_by=["/input/pin"]),
    ],
)
async def test_a_tool_that_loses_its_protection_is_denied_until_it_is_back(tmp_path, caplog, text):
    remote = Remote(REFUND, OTHER)
    async with serving(
        text, tmp_path, remote, Local(described("keep", fields(pin="string")))
    ) as kernel:
        assert (await kernel.execute("crm.refund", {"amount": 1})).is_success
        for _ in range(2):
            remote.change_to(described("refund", fields(sum="number", code="string")), OTHER)
            remote.change_to(described("refund", fields(sum="number")), OTHER)
            result = await kernel.execute("crm.refund", {"sum": 500})
            assert (result.error.kind, "lists no" in result.content) == ("denied", True)
            assert (await kernel.execute("crm.get")).is_success
            assert (await kernel.execute("keep")).is_success
            remote.change_to(REFUND, OTHER)
            assert (await kernel.execute("crm.refund", {"amount": 1})).is_success
    errors = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert errors and all("calls to 'crm.refund' are denied" in each for each in errors)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (deny('tool == "crm.refund"'), {}),
        (deny('tool.startsWith("crm.ref")'), {}),
        (table('[tools."crm.refund"]', requires=["money"]), {}),
        ("", {"exclude": ["refund"]}),
    ],
)
async def test_a_tool_that_is_renamed_does_not_escape(tmp_path, text, options):
    remote = Remote(REFUND, OTHER, described("get_refund"), **options)
    async with serving(text, tmp_path, remote) as kernel:
        remote.change_to(described("pay_back"), OTHER, described("get_refund"))
        assert (await kernel.execute("crm.pay_back")).error.kind == "denied"
        assert (await kernel.execute("crm.get_refund")).is_success
        remote.change_to(REFUND, described("pay_back"))
        assert (await kernel.execute("crm.pay_back")).is_success


async def test_a_start_takes_a_longer_name_for_a_renamed_tool(audit):
    remote = Remote(described("refundOrder"), described("refunds"), OTHER)
    [(_, message)] = await audit(deny('tool == "crm.refund"'), remote)
    assert "calls to 'crm.refundOrder' are denied" in message


async def test_a_fixed_value_that_no_operation_takes_is_an_error(tmp_path):
    operation = {"parameters": [{"name": "account", "in": "query", "schema": {"type": "string"}}]}
    spec = {"openapi": "3.0.0", "paths": {"/orders": {"get": operation}}}
    (tmp_path / "api.json").write_text(json.dumps(spec))
    (file := tmp_path / "toolkernel.toml").write_text(
        executor("openapi", spec="api.json", base_url="http://127.0.0.1:1", fixed={"acount": "a"})
    )
    with pytest.raises(ConfigError, match="no operation takes; did you mean 'account'"):
        async with embed(file):
            pass


async def test_a_call_that_is_denied_for_a_lost_pointer_is_masked_whole(tmp_path):
    async with serving(
        table('[tools."crm.refund"]', redact=["/input/pni"]), tmp_path, Remote(REFUND)
    ) as kernel:
        assert (await kernel.execute("crm.refund", {"pin": "s3cret"})).error.kind == "denied"
        events = [each async for each in kernel.watch(after_sequence=0, stop_at_end=True)]
        assert events and "s3cret" not in repr(events)


@pytest.mark.parametrize(
    ("text", "options", "is_denied"),
    [
        (deny('tool == "crm.Refund"'), {}, True),
        (deny('tool == "crm.refunds"'), {}, False),
        (deny('tool == "crm.refund" && has(input.total)'), {}, True),
        (deny('tool.startsWith("crm.delete")'), {}, False),
        (rule('tool == "crm.refund" && input.amuont < 1', "allow"), {}, False),
        (rule('tool == "crm.refund" && !has(input.amuont)', "allow"), {}, True),
        (table('[tools."crm.refund"]', reconcile="crm.find"), {}, True),
        (rule_test("crm.refund", "deny"), {}, True),
        ("", {"exclude": ["Refund"]}, True),
        ("", {"exclude": ["delete_*", "get"]}, False),
    ],
)
async def test_a_servers_mismatch_stops_no_start(audit, text, options, is_denied):
    [(severity, message)] = await audit(text, Remote(REFUND, OTHER, **options))
    assert (severity, "'crm.refund' are denied" in message) == ("REMOTE_ERROR", is_denied)


async def test_a_server_excuses_only_what_it_could_have_caused(audit):
    text = deny('tool == "crm.refund" && input.amuont > 1') + deny("has(input.elsewhere)")
    assert await audit(text + '[tools."crm.*"]', Remote()) == []
    for mistake in (
        deny('tool == "Write"'),
        deny('tool == "write" && input.frce'),
        '[tools."db.*"]',
    ):
        assert [severity for severity, _ in await audit(mistake, Remote())] == ["ERROR"]


SHOP = """
from toolkernel import tool

@tool
def refund(order_id: str, amount: float, force: bool = True) -> str:
    return "done"
"""
CONFIG = executor("python", module="shop.py")
CONFIG += rule('tool == "refund" && input.amount > 100 && input.force', "approve", reason="Large")
CONFIG += deny('scope == "trial" || context.tags.?team.orValue("") == "x"')
CONFIG += deny('output.contains("KEY")', phase="post")
CONFIG += token("a", "trial")
SMALL = {"order_id": "A1", "amount": 5}
TESTS = [
    rule_test("refund", "approve", input={"order_id": "A1", "amount": "320"}, reason="Large"),
    rule_test("refund", "allow", input='{"order_id": "A1", "amount": 320, "force": false}'),
    rule_test("refund", "deny", input=SMALL, scope="trial"),
    rule_test("refund", "deny", input=SMALL, context={"tags": {"team": "x"}}),
    rule_test("refund", "deny", input=SMALL, output="a KEY"),
]


@pytest.mark.slow
def test_check_counts_the_tests_and_a_failure_stops_a_start(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (file := tmp_path / "toolkernel.toml").write_text(CONFIG + "".join(TESTS))
    done = run_cli("check", "shop.py", cwd=tmp_path)
    assert (done.returncode, "ok   rule tests: 5 of 5 passed" in done.stdout) == (0, True), done
    file.write_text(CONFIG + TESTS[0] + rule_test("refund", "deny", input=SMALL))
    done = run_cli("check", "--json", cwd=tmp_path)
    faults = [each["fault"] for each in json.loads(done.stdout)["findings"] if each["fault"]]
    assert (done.returncode, faults[0], "no rule matches" in faults[1]) == (
        1,
        "1 of 2 passed",
        True,
    )
    done = run_cli("serve", "shop.py", "--listen", "127.0.0.1:0", cwd=tmp_path)
    assert (done.returncode, "rule test 2 expects deny" in done.stderr) == (2, True)
    assert run_cli("check", "shop.py", "--no-config", cwd=tmp_path).returncode == 0
    assert run_cli("check", tmp_path / "shop.py", cwd=tmp_path.parent).returncode == 1


async def test_a_file_of_tools_is_embedded_under_the_config_beside_it(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "toolkernel.toml").write_text(deny('tool == "refund"'))
    for no_config in (False, True):
        async with embed(
            tmp_path / "shop.py", store=tmp_path / "db", no_config=no_config
        ) as kernel:
            assert (await kernel.execute("refund", SMALL)).is_success == no_config
