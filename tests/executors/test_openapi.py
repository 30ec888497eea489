"""The `openapi` executor."""

import json
from pathlib import Path
from urllib.parse import quote, unquote

import pytest

from tests.support.calls import Session
from tests.support.endpoint import Endpoint
from tests.support.servers import Server, executor, run_cli
from toolkernel import RetryPolicy
from toolkernel_server.executors.openapi import styles
from toolkernel_server.testing import ExecutorContract, Sample

SPEC = Path(__file__).with_name("openapi.yaml")
FIXED = {"key": "k&", "token": "{secrets.slack}"}


@pytest.fixture(scope="module")
def site():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def server(site, tmp_path_factory):
    config = executor("openapi", spec=SPEC, base_url=f"{site.url}/v1/", fixed=FIXED, prefix="shop.")
    server = Server(tmp_path_factory.mktemp("openapi"), config, test_tools=False)
    yield server.start()
    server.close()


@pytest.fixture
def send(site, session):
    """It returns the request that arrived, or else the call's result."""

    def send(name, input, **options):
        site.requests.clear()
        result = session.execute(f"shop.{name}", input, **options)
        return site.requests[0] if site.requests else result

    return send


def write_spec(directory, paths, **root):
    (path := directory / "spec.json").write_text(
        json.dumps({"paths": paths} | (root or {"openapi": "3.1.0"}))
    )
    return path


class TestContract(ExecutorContract):
    succeeds = tuple(Sample("double", {"body": {"n": n}}, 2 * n) for n in (1, 2**60 + 1))
    fails = Sample("refuse")
    blocks = Sample("block")

    @pytest.fixture(autouse=True)
    def described(self, site, tmp_path):
        paths = {"double": "/double", "refuse": "/?status=400", "block": "/block"}
        body = {"requestBody": {"content": {"application/json": {}}}}
        spec = write_spec(
            tmp_path, {p: {"post": {"operationId": n, **body}} for n, p in paths.items()}
        )
        self.table = {"kind": "openapi", "spec": str(spec), "base_url": site.url}

    def executors(self):
        return [self.table]


def test_an_operations_method_decides_what_a_5xx_and_a_redirect_mean(site, start_server, tmp_path):
    paths = {"broken": "/?status=500", "moved": "/?status=301&location=/there"}
    methods = ("get", "head", "post", "delete")
    spec = write_spec(
        tmp_path,
        {
            path: {m: {"operationId": f"{m}_{name}"} for m in methods}
            for name, path in paths.items()
        },
    )
    config = executor("openapi", spec=spec, base_url=site.url, follow_redirects=True)
    client = start_server(config, test_tools=False).client()
    assert {name: [client.execute(f"{m}_{name}").outcome for m in methods] for name in paths} == {
        "broken": ["failure", "failure", "unknown", "unknown"],
        "moved": ["success", "success", "failure", "failure"],
    }


def test_only_a_get_or_a_head_in_doubt_may_be_repeated(site, start_server, tmp_path):
    methods = ("get", "head", "post", "put")
    spec = write_spec(tmp_path, {"/?status=504": {m: {"operationId": m} for m in methods}})
    config = executor("openapi", spec=spec, base_url=site.url)
    session = Session(start_server(config, test_tools=False).client(), "s")
    assert [method for method in methods if session.runs_again(method)] == ["get", "head"]


def test_parameters(send, session):
    spec = next(each for each in session.client.list_tools() if each.name == "shop.get_orders_id")
    assert list(spec.input_schema["properties"]) == [
        "id",
        "size",
        "query_id",
        "X-Tags",
        "extra",
        "where",
    ]
    assert (spec.description, spec.input_schema["required"]) == ("Read an order.", ["id"])
    input = {
        "id": "../a?b",
        "size": 5,
        "query_id": "&",
        "X-Tags": ["a", "b"],
        "where": {"n": 2**70},
    }
    method, path, headers, _ = send("get_orders_id", input | {"extra": {"c": "d"}})
    where = quote(f'{{"n":{2**70}}}', safe="")
    assert (method, path) == (
        "GET",
        f"/v1/orders/..%2Fa%3Fb?size=5&id=%26&c=d&where={where}&key=k%26",
    )
    assert headers["x-tags"] == "a,b" and headers["idempotency-key"]


@pytest.mark.parametrize(
    "input",
    [
        {"id": ".."},
        {"id": ""},
        {"Host": "x"},
        {"key": "x"},
        {"extra": {"key": "x"}},
        {"X-Tags": ["a\nb"]},
    ],
)
def test_the_model_cannot_set_the_resource_the_host_or_a_credential(send, input):
    assert send("get_orders_id", {"id": "1"} | input).error.kind == "validation_error"


def test_json_bodies_with_cycles_nullable_and_read_only(send, session):
    specs = {spec.name: spec for spec in session.client.list_tools()}
    schema = specs["shop.addOrders"].input_schema
    assert set(schema["$defs"]) == {"Order", "Identified"} and '"id"' not in json.dumps(schema)
    order = {"note": None, "parts": [{"note": "inner"}]}
    assert json.loads(send("addOrders", {"body": [order]})[3]) == [order]
    _, _, headers, body = send("putOrder", {"id": "1", "size": "s", "body": order})
    assert (headers["content-type"], json.loads(body)) == ("application/json", order)
    assert "/body/0/parts/0" in send("addOrders", {"body": [{"note": "", "parts": [{}]}]}).content


def test_a_form_with_a_fixed_field(send):
    secrets, body = {"slack": "xoxb"}, {"tags": ["a", "b"], "meta": {"k": [1]}, "raw": {"k": 1}}
    sent = send("form", {"body": body}, secrets=secrets)[3].decode()
    assert unquote(sent) == 'tags=a&tags=b&meta[k][0]=1&raw={"k":1}&token=xoxb'
    assert send("form", {}, secrets=secrets)[3] == b"token=xoxb"
    assert "cannot be set" in send("form", {"body": {"token": "mine"}}, secrets=secrets).content
    assert "needs the secret 'slack'" in send("form", {}).content


def test_files(send):
    body = send("upload", {"body": {"file": "data:image/png;base64,AP8=", "note": "é"}})[3]
    assert b'name="file"; filename="file"\r\nContent-Type: image/png\r\n\r\n\x00\xff\r\n' in body
    assert 'name="note"\r\n\r\né\r\n'.encode() in body
    _, _, headers, body = send("uploadRaw", {"body": "a,b"})
    assert (headers["content-type"], body) == ("text/csv", b"a,b")


def test_check_lists_what_is_left_out_and_why(server):
    report = json.loads(run_cli("check", "--json", cwd=server.directory).stdout)
    assert len(report["findings"][0]["tools"]) == 6
    causes = {
        "remote": "no other file is fetched",
        "xml": "text/xml",
        "endless": "in terms of itself",
        "malformed": "malformed",
        "badPattern": "regex",
        "otherHost": "slash",
    }
    assert len(report["warnings"]) == len(causes)
    for name, cause in causes.items():
        assert any(
            f"{name} is left out" in each and cause in each for each in report["warnings"]
        ), name


LIST, OBJECT = ["blue", "black"], {"R": 100, "G": 200}


@pytest.mark.parametrize(
    ("style", "explode", "expected"),
    [
        ("matrix", False, (";c=blue", ";c=blue,black", ";c=R,100,G,200")),
        ("matrix", True, (";c=blue", ";c=blue;c=black", ";R=100;G=200")),
        ("label", False, (".blue", ".blue,black", ".R,100,G,200")),
        ("label", True, (".blue", ".blue.black", ".R=100.G=200")),
        ("simple", False, ("blue", "blue,black", "R,100,G,200")),
        ("simple", True, ("blue", "blue,black", "R=100,G=200")),
        ("form", False, ("c=blue", "c=blue,black", "c=R,100,G,200")),
        ("form", True, ("c=blue", "c=blue&c=black", "R=100&G=200")),
        ("spaceDelimited", False, ("c=blue", "c=blue%20black", "c=R%20100%20G%20200")),
        ("pipeDelimited", False, ("c=blue", "c=blue%7Cblack", "c=R%7C100%7CG%7C200")),
        ("deepObject", True, ("c=blue", "c[0]=blue&c[1]=black", "c[R]=100&c[G]=200")),
    ],
)
def test_each_style(style, explode, expected):
    def written(value):
        if style in ("matrix", "label", "simple"):
            return styles.in_a_path("c", value, styles.Style(style, explode))
        return "&".join(map("=".join, styles.pairs("c", value, styles.Style(style, explode))))

    assert tuple(map(written, ("blue", LIST, OBJECT))) == expected


def test_swagger_with_its_own_server_and_a_selection(start_server, site, tmp_path):
    ids = {"name": "ids", "in": "query", "type": "array", "items": {"type": "integer"}}
    token = {"name": "token", "in": "formData", "type": "string", "description": "Auth token"}
    status = {"name": "status", "in": "query", "type": "integer"}
    tags = ids | {"name": "tags", "in": "formData", "collectionFormat": "multi"}
    paths = {
        "/a": {
            "post": {"operationId": "addRefund", "parameters": [ids, token, tags, status]},
            "get": {},
        }
    }
    root = {"swagger": "2.0", "schemes": ["http"], "host": site.url[7:], "basePath": "/api"}
    table = {"spec": write_spec(tmp_path, paths, **root), "include": ["*Refund*"]}
    config = executor("openapi", headers={"Authorization": "Bearer {secrets.billing}"}, **table)
    client = (server := start_server(config, test_tools=False)).client()
    [spec] = client.list_tools()
    assert "token" not in spec.input_schema_json and "credential 'token'" in server.log
    site.requests.clear()
    input = {"ids": [1, 2], "status": 429, "body": {"tags": [3, 4]}}
    client.execute(
        "addRefund", input, secrets={"billing": "hush"}, retry=RetryPolicy(attempts=2, base=0)
    )
    (_, path, headers, body), (_, _, again, _) = site.requests
    assert (path, body) == ("/api/a?ids=1,2&status=429", b"tags=3&tags=4")
    assert (headers["authorization"], headers["idempotency-key"]) == (
        "Bearer hush",
        again["idempotency-key"],
    )


@pytest.mark.slow
def test_a_spec_from_a_url_cannot_choose_the_host(site, tmp_path):
    def check(**table):
        (tmp_path / "toolkernel.toml").write_text(executor("openapi", **table))
        return run_cli("check", cwd=tmp_path)

    spec = {"openapi": "3.1.0", "servers": [{"url": site.url}], "paths": {"/a": {"get": {}}}}
    url = f"{site.url}/spec?body={quote(json.dumps(spec))}"
    assert "needs base_url" in check(spec=url).stderr
    assert "get_a" in check(spec=url, base_url=site.url).stdout
    assert "answers 404" in check(spec=f"{url}&status=404", base_url=site.url).stderr
    assert (
        "not a description in OpenAPI"
        in check(spec=f"{site.url}/?body=hello", base_url=site.url).stderr
    )
    assert "set base_url" in check(spec=SPEC).stderr


def body_of(media_type, schema):
    return {"post": {"requestBody": {"content": {media_type: {"schema": schema}}}}}


def test_credentials_wherever_they_are_and_unusual_bodies(start_server, site, tmp_path):
    text = {"type": "string"}
    parameters = [{"name": name, "in": "header"} for name in ("PRIVATE-TOKEN", "X-Key", "X-Team")]
    parameters.append({"name": "token", "in": "query", "description": "A page of authors."})
    parameters.append({"name": "more", "in": "query", "schema": {"type": "object"}})
    written = {"properties": {"id": {"allOf": [{"readOnly": True}]}}, "required": ["id"]}
    paths = {
        "/list": {"get": {"parameters": parameters}},
        "/keyed": {"get": {"security": [{"key": []}]}},
        "/form": body_of("multipart/form-data", {"properties": {"api_key": text, "a": text}}),
        "/lines": body_of("application/x-ndjson", text),
        "/written": body_of("application/json", written),
        "/xml": body_of("application/xml", {"properties": {"a": text}}),
    }
    schemes = {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "x-key"}}}
    spec = write_spec(tmp_path, paths, openapi="3.0.3", components=schemes)
    config = executor("openapi", spec=spec, base_url=site.url, fixed={"x-team": "ours"})
    server = start_server(config, test_tools=False)
    client = server.client()
    inputs = {each.name: each.input_schema["properties"] for each in client.list_tools()}
    assert list(inputs["get_list"]) == ["token", "more"]
    assert list(inputs["post_form"]["body"]["properties"]) == ["a"]
    assert "post_xml is left out" in server.log and "the credential 'x-key'" in server.log
    for name in ("access_token", "x-key", "x-team"):
        assert client.execute("get_list", {"more": {name: "1"}}).error.kind == "validation_error"
    assert client.execute("post_form", {"body": {"client_secret": "1"}}).error
    site.requests.clear()
    client.execute("get_list")
    client.execute("post_lines", {"body": "1\n2\n"})
    client.execute("post_written", {"body": {}})
    assert site.requests[0][2]["x-team"] == "ours"
    assert [body for *_, body in site.requests] == [b"", b"1\n2\n", b"{}"]
