"""Every operation of three published APIs, judged by openapi-core.

$OPENAPI_SPECS names a folder with petstore.yaml, slack.json and twilio.json. openapi-core reads
only OpenAPI 3, so it gets Slack's Swagger through swagger2openapi.
"""

import json
import os
import subprocess
import time
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis_jsonschema import from_schema
from openapi_core import Config, OpenAPI
from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest
from ruamel.yaml import YAML
from werkzeug.datastructures import Headers
from werkzeug.test import EnvironBuilder

from tests.support.endpoint import Endpoint, Recorder
from tests.support.servers import executor

CONVERTER = Path(__file__).with_name("node_modules") / ".bin/swagger2openapi"
SAMPLES = {"string": "a b/é&=+", "integer": 3, "number": 1.5, "boolean": True}
FORMATS = {
    "date": "2026-01-02",
    "date-time": "2026-01-02T03:04:05Z",
    "uri": "https://a.invalid/?b=c",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
}
CREDENTIALS = {
    "petstore.yaml": {"fixed": {"api_key": "key"}, "headers": {"Authorization": "Bearer key"}},
    "slack.json": {"fixed": {"token": "xoxb"}, "headers": {"Authorization": "Bearer key"}},
    "twilio.json": {"headers": {"Authorization": "Basic YTpi"}},
}


class Accepting(Recorder):
    def respond(self):
        self.send(200, {}, b"")


def example(schema, root):
    """Return a valid value that has every optional part."""
    if "$ref" in schema:
        return example(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    type = schema.get("type", "string")
    type = type[0] if isinstance(type, list) else type
    if "enum" in schema:
        return schema["enum"][0]
    if type == "object":
        return {name: example(each, root) for name, each in schema.get("properties", {}).items()}
    if type == "array":
        return [example(schema.get("items", {}), root)] * 2
    if schema.keys() & {"pattern", "minLength", "maxLength", "minimum", "maximum"}:
        return constrained(json.dumps(schema | {"type": type}))
    return FORMATS.get(schema.get("format"), SAMPLES[type]) if type == "string" else SAMPLES[type]


@cache
def constrained(schema):
    found = []

    @given(from_schema(json.loads(schema), codec="ascii").filter(lambda value: value != ""))
    @settings(max_examples=1, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    def find(value):
        found.append(value)

    find()
    return found[0]


def validator_for(path, url):
    if path.name == "slack.json":
        spec = json.loads(subprocess.check_output([CONVERTER, "--patch", path]))
    else:
        spec = (json.loads if path.suffix == ".json" else YAML(typ="safe").load)(path.read_text())
    for holder in (spec, *spec["paths"].values()):
        holder["servers"] = [{"url": url}]
    return OpenAPI.from_dict(spec, config=Config(spec_validator_cls=None))


@pytest.mark.parametrize(
    ("name", "count"), [("petstore.yaml", 19), ("slack.json", 174), ("twilio.json", 197)]
)
def test_every_operation(start_server, name, count):
    path, faults = Path(os.environ["OPENAPI_SPECS"], name), {}
    with Endpoint(Accepting) as site:
        began = time.monotonic()
        config = executor("openapi", spec=path, base_url=site.url, **CREDENTIALS[name])
        client = start_server(config, test_tools=False).client()
        seconds, specs = time.monotonic() - began, client.list_tools()
        validator = validator_for(path, site.url)
        for spec in specs:
            site.requests.clear()
            result = client.execute(spec.name, example(spec.input_schema, spec.input_schema))
            if not site.requests:
                faults[spec.name] = result.content
                continue
            method, target, headers, body = site.requests[0]
            request = EnvironBuilder(
                target, site.url, method=method, headers=dict(headers), data=body
            )
            if errors := list(
                validator.iter_request_errors(AsSent(request.get_request(), target, headers))
            ):
                faults[spec.name] = f"{errors[0]}: {errors[0].__cause__}"[:300]
    print(f"{name}: up in {seconds:.2f} s; {len(specs) - len(faults)} of {len(specs)} are valid")
    assert (len(specs), faults) == (count, {})


class AsSent(WerkzeugOpenAPIRequest):
    """WSGI would decode an escaped slash in the path, and rename the header api_key."""

    def __init__(self, request, target, headers):
        super().__init__(request)
        self._path = target.partition("?")[0]
        self.parameters.header = Headers(list(headers.items()))

    @property
    def path(self):
        return self._path


def test_the_validator_can_fail():
    validator = validator_for(Path(os.environ["OPENAPI_SPECS"], "twilio.json"), "http://localhost")
    path, headers = "/2010-04-01/Accounts.json?PageSize=", CREDENTIALS["twilio.json"]["headers"]
    for size, is_valid in (("3", True), ("many", False)):
        request = AsSent(EnvironBuilder(path + size).get_request(), path, headers)
        assert (not list(validator.iter_request_errors(request))) == is_valid
