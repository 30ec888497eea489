"""Rules that do arithmetic on a call's numbers."""

import json

from tests.support.servers import executor, rule, run_cli


def test_a_rule_that_may_mix_integers_and_decimals_is_warned_of(tmp_path):
    warned = ["input.qty * input.price > 100", "2 * (input.a) > 1", "input.l.all(x, x.n + 1 > 2)"]
    warned += ["input.?n.orValue(1) * 2 > 1", "math.abs(input.n) * 2 > 1"]
    warned += ["(input.c ? input.n : 1) * 2 > 1"]
    quiet = [
        "(input.c ? 1 : 2) * 2 > 1",
        "double(input.qty) * double(input.price) > 100.0",
        "input.n % 2 == 0",
        "input.a > -1",
    ]
    quiet += ['input.path + "/" == "a-b"', "size(input.l) * 2 > 3", "input.s.size() - 1 > 0"]
    rules = "".join(rule(when, "deny") for when in warned + quiet)
    (tmp_path / "toolkernel.toml").write_text(rules + executor("command", name="t", argv=["true"]))
    warnings = json.loads(run_cli("check", "--json", cwd=tmp_path).stdout)["warnings"]
    assert [each.split()[1] for each in warnings] == list("123456")
    assert "write double(input.qty)" in warnings[0]


def test_the_way_that_the_warning_gives_works(start_server):
    when = "double(input.qty) * double(input.price) > 100.0"
    client = start_server(rule(when, "deny")).client()
    prices = (9.99, 50, 50.01, 51)
    results = [client.execute("echo", {"qty": 2, "price": price}) for price in prices]
    assert [result.is_success for result in results] == [True, True, False, False]
