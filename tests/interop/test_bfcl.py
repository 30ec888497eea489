"""Real schemas and calls, from the Berkeley Function Calling Leaderboard (Apache-2.0)."""

import json
import os
from collections import Counter
from pathlib import Path

from tests.support import bfcl


def test_each_call_comes_back_unchanged_or_is_refused_as_its_label_says(start_server):
    assert "BFCL_CALLS" in os.environ, "set BFCL_CALLS to the path of bfcl_calls.jsonl"
    path = Path(os.environ["BFCL_CALLS"]).resolve()
    config = f'[[executors]]\nkind = "{bfcl.__file__}:Echoes"\npath = "{path}"'
    client = start_server(config, test_tools=False).client()
    aliases = {spec.name: spec.alias for spec in client.list_tools()}
    verdicts = Counter()
    for case in bfcl.read_cases(path):
        result = client.execute(aliases[bfcl.tool_name(case)], case["arguments"])
        unchanged = json.dumps(result.output) == json.dumps(case["arguments"])
        verdicts[case["valid"], result.error.kind if result.error else unchanged] += 1
    assert verdicts == {(True, True): 580, (False, "validation_error"): 20}
