"""The alert rules and the dashboard in deploy/, against a real server's metrics and promtool."""

import json
import re
import socket
import subprocess

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from tests.support.calls import Session, eventually
from tests.support.servers import ROOT, Server, rule

DEPLOY = ROOT / "deploy"
RULES_FILE = DEPLOY / "prometheus-rules.yaml"
[GROUP] = YAML(typ="safe").load(RULES_FILE)["groups"]
RECORDS = {each["record"]: each["expr"] for each in GROUP["rules"] if "record" in each}
ALERTS = {each["alert"]: each for each in GROUP["rules"] if "alert" in each}
DASHBOARD = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
OF_THE_TARGET = {"job": "kernel", "instance": "a"}


def series(name, **labels):
    pairs = (f"{label}={json.dumps(value)}" for label, value in (OF_THE_TARGET | labels).items())
    return f"{name}{{{', '.join(pairs)}}}"


def environments():
    """What each manifest sets in the kernel's container."""
    yaml = YAML(typ="safe")
    yield yaml.load(DEPLOY / "compose.yaml")["services"]["toolkernel"]["environment"]
    for name, containers in [("replicas.yaml", "containers"), ("sidecar.yaml", "initContainers")]:
        resource, *_ = yaml.load_all(DEPLOY / name)
        pod = resource["spec"]["template"]
        [kernel] = pod["spec"][containers]
        assert {"name": "metrics", "containerPort": 9464} in kernel["ports"]
        assert pod["metadata"]["annotations"]["prometheus.io/port"] == "9464"
        yield {each["name"]: each["value"] for each in kernel["env"]}


@pytest.fixture(scope="module")
def scrape(tmp_path_factory):
    """The samples of a server that has the manifests' settings, but listens on loopback."""
    env, *others = ({k: v for k, v in each.items() if "OTEL" in k} for each in environments())
    assert others == [env, env] and env["OTEL_EXPORTER_PROMETHEUS_HOST"] == "0.0.0.0"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    env |= {"OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1", "OTEL_EXPORTER_PROMETHEUS_PORT": port}
    server = Server(tmp_path_factory.mktemp("metrics"), rule('tool == "order"', "approve"), env=env)

    def once_the_approval_is_counted():
        text = httpx2.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        return any(s.labels.get("need") == "awaiting_approval" for s in samples) and samples

    try:
        session = Session(server.start().client(), "s")
        for tool in ("echo", "fail", "die", "die", "die"):
            session.execute(tool)
        session.execute("hang", timeout=0.01)
        session.submit("order", {"qty": 1}, wait=False)
        eventually(once_the_approval_is_counted)
        return once_the_approval_is_counted()  # One scrape may span a new count.
    finally:
        server.close()


def promtool(directory, *tests):
    path = directory / "tests.yaml"
    path.write_text(json.dumps({"rule_files": [str(RULES_FILE)], "tests": tests}))
    for command in (["check", "rules", RULES_FILE], ["test", "rules", path]):
        done = subprocess.run(["promtool", *command], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


def expect(inputs, values, at="30m"):
    """Return a test that each query has one sample, with this value. Inputs are a minute apart."""
    return {
        "name": next(iter(values)),
        "interval": "1m",
        "input_series": [{"series": name, "values": each} for name, each in inputs.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": at, "exp_samples": [{"labels": "{}", "value": value}]}
            for query, value in values.items()
        ],
    }


def test_every_metric_label_and_value_is_one_that_the_server_exports(scrape):
    exported = {"up": [OF_THE_TARGET]}
    for sample in scrape:
        exported.setdefault(sample.name, []).append(sample.labels | OF_THE_TARGET)

    def labels_read_by(query, shown=""):
        selectors = re.findall(r"([\w:]*toolkernel_[\w:]+|\bup\b)(?:\{(.*?)\})?", query)
        assert selectors, query
        for name, matchers in selectors:
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                known = {each[label] for each in exported[name]}
                assert values.startswith("$") or set(values.split("|")) <= known, query
        found = [labels for name, _ in selectors for labels in exported[name]]
        grouped = " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query))
        assert set(re.findall(r"\w+", f"{grouped} {shown}")) <= set().union(*found), query
        return found

    for name, query in RECORDS.items():
        kept = re.search(r"by \((.*?)\)", query)[1].split(", ")
        exported[name] = [{label: each[label] for label in kept} for each in labels_read_by(query)]
    for alert in ALERTS.values():
        shown = re.findall(r"\$labels\.(\w+)", alert["annotations"]["summary"])
        labels_read_by(alert["expr"], " ".join(shown))
    for target in TARGETS:
        labels_read_by(target["expr"], target["legendFormat"])
    for variable in DASHBOARD["templating"]["list"][1:]:
        labels_read_by(*re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups())


def test_the_dashboard_counts_the_calls_of_a_first_scrape(scrape, tmp_path):
    queries = {
        panel["title"]: re.sub(r"\$\w+", ".*", panel["targets"][0]["expr"])
        for panel in DASHBOARD["panels"]
    }
    values = {f"count(({query}) >= 0) > bool 0": 1 for query in queries.values()}
    for title, total in [
        ("Calls in 5 minutes", 6),
        ("Share that failed", 3),
        ("Repeats stopped in 5 minutes", 2),
        ("Calls that need a person", 3),
    ]:
        values[f"sum({queries[title]})"] = total
    inputs = {series(each.name, **each.labels): f"{each.value}+0x3" for each in scrape}
    promtool(tmp_path, expect(inputs, values, at="3m"))


def test_replicas_count_once_and_a_failed_scrape_adds_no_calls(tmp_path):
    def waiting(store):
        labels = {"tool": "t", "need": "unresolved", "store": store}
        return {series("toolkernel_inbox_calls", instance=i, **labels): "2+0x30" for i in "ab"}

    gap = {series("toolkernel_calls_total", tool="t"): "500+0x22 stale _ _ 500+0x4"}
    promtool(
        tmp_path,
        expect(waiting("shared"), {"sum(tool_need:toolkernel_inbox_calls:sum)": 2}),
        expect(waiting("own"), {"sum(tool_need:toolkernel_inbox_calls:sum)": 4}),
        expect(gap, {"sum(tool:toolkernel_calls:increase5m)": 0}),
    )


def test_each_alert_fires_when_it_should_and_alone(tmp_path):
    def calls(outcome):
        return series("toolkernel_calls_total", tool="t", outcome=outcome)

    def bucket(le):
        return series("toolkernel_call_duration_seconds_bucket", tool="t", le=le)

    def age(need):
        return series("toolkernel_inbox_age_seconds", tool="t", need=need)

    pending = series("toolkernel_queue_depth", state="pending")
    stopped = series("toolkernel_repeats_stopped_total", tool="t")
    calm = {
        series("up"): "1+0x30",
        series("up", job="another"): "0+0x30",
        pending: "50+0x30",
        calls("success"): "0+100x30",
        calls("failure"): "0+10x30",
        bucket("30"): "0+98x30",
        bucket("60"): "0+100x30",
        bucket("+Inf"): "0+100x30",
        stopped: "_x28 1 1 1",
        age("awaiting_approval"): "500+0x30",
        age("unresolved"): "200+0x30",
    }
    troubles = {
        "ToolkernelDown": {series("up"): "1+0x25 0+0x4", pending: "50+0x25 stale"},
        "ToolkernelCallsPileUp": {pending: "0+10x30"},
        "ToolkernelCallsSurge": {calls("success"): "0+100x20 4000+2000x9"},
        "ToolkernelToolFails": {calls("timeout"): "0+30x30"},
        "ToolkernelToolIsSlow": {bucket("30"): "0+90x30"},
        "ToolkernelRepeatsStopped": {stopped: "_x28 3 3 3"},
        "ToolkernelApprovalIsLate": {age("awaiting_approval"): "0+60x30"},
        "ToolkernelCallsInDoubt": {age("unresolved"): "0+60x30"},
    }
    assert troubles.keys() == ALERTS.keys()
    firing = 'count(ALERTS{{alertstate="firing", alertname=~"{}"}}) or vector(0)'.format
    cases = [
        expect(calm | each, {firing(name): 1, firing(".+"): 1}) for name, each in troubles.items()
    ]
    promtool(tmp_path, expect(calm, {firing(".+"): 0}), *cases)
