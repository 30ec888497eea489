"""MCP's own conformance suite, against /mcp.

The suite's exit code ignores the scenarios of extensions, and its list of expected failures lets a
listed check be absent. So the test reads every check's verdict, and compares them itself.
"""

import json
import re
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.servers import ROOT, executor

HERE = Path(__file__).parent
NODE_22 = ROOT / ".tools/node22/bin/node"  # `make programs` installs it.
SUITE = HERE / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
REVISIONS = ("2025-11-25", "2026-07-28")
EXPECTED = tomllib.loads((HERE / "mcp_conformance.toml").read_text("utf-8"))

# No Python signature gives these keywords, which the suite wants to see listed unchanged.
SCHEMA_2020_12 = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        **{name: {"type": "string"} for name in ("contactMethod", "phone", "email")},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
CONFIG = executor("python", module=ROOT / "tests/support/conformance_tools.py") + executor(
    "command",
    name="json_schema_2020_12_tool",
    description="Take an input whose schema uses JSON Schema 2020-12.",
    argv=["true"],
    input_schema=json.dumps(SCHEMA_2020_12),
)


def run_suite(url, revision, directory):
    """Return the checks that passed, and a message for each that failed or gave a warning."""
    command = [NODE_22, SUITE, "server", "--url", url, "--requirements", revision]
    done = subprocess.run([*command, "-o", directory], capture_output=True, text=True, timeout=300)
    assert "SUMMARY" in done.stdout, done.stdout + done.stderr
    passed, failed = set(), {}
    for file in directory.glob("*/checks.json"):
        scenario = re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]
        for check in json.loads(file.read_text("utf-8")):
            name = f"{scenario}:{check['id']}"
            if check["status"] == "SUCCESS":
                passed.add(name)
            elif check["status"] in ("FAILURE", "WARNING"):
                failed[name] = check.get("errorMessage")
    return passed - set(failed), failed


def test_exactly_the_expected_checks_fail(start_server, tmp_path):
    url = f"{start_server(CONFIG, test_tools=False, http=True).url}/mcp"
    with ThreadPoolExecutor() as pool:  # The suite spends most of its time waiting for tasks.
        runs = {each: pool.submit(run_suite, url, each, tmp_path / each) for each in REVISIONS}

    for revision, run in runs.items():
        passed, failed = run.result()
        expected = {name for group in EXPECTED["failures"] for name in group.get(revision, ())}
        unexpected = {name: message for name, message in failed.items() if name not in expected}
        assert not unexpected, f"under {revision}, these fail: {json.dumps(unexpected, indent=2)}"
        assert not expected - set(failed), f"under {revision}, these are listed but do not fail"
        assert len(passed) == EXPECTED["passes"][revision], f"under {revision}, other checks ran"
