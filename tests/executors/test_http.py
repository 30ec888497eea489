import ssl
from email import message_from_bytes

import pytest
import trustme

from tests.support.calls import Session
from tests.support.endpoint import Endpoint
from tests.support.servers import Server, closed_port, executor, run_cli
from toolkernel import Effect, ErrorKind, RetryPolicy
from toolkernel_server.testing import ExecutorContract, Sample

FORM = "application/x-www-form-urlencoded"
WRITERS = {"send": "POST", "put": "PUT", "patch": "PATCH", "delete": "DELETE", "upsert": "POST"}
SCRIPTED = "?status={status}&location={to}&retry-after={wait}&content-encoding={coding}&body=why"
LAX = {"follow_redirects": True, "input_schema": {"type": "object"}}
THRICE = RetryPolicy(attempts=3, base=0, max=5)


@pytest.fixture(scope="module")
def site():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def server(site, tmp_path_factory):
    with closed_port() as port:
        item = {"url": site.url + "/items/{id}?role=user", "headers": {"X-Key": "${KEY}"}}
        config = "[limits]\nmax_output_bytes = 100_000\n" + "".join(
            executor("http", name=name, **options)
            for name, options in {
                "get": {"method": "GET", **item},
                "post": item,
                "reply": {"method": "GET", "url": site.url},
                "follow": {"method": "GET", "url": site.url, "follow_redirects": True},
                "drop": {"method": "DELETE", "url": site.url + "/drop"},
                "create": {"url": site.url + "?status={status}&location=/orders/7"},
                **{
                    name: {"method": method, "url": site.url + SCRIPTED, **LAX}
                    for name, method in WRITERS.items()
                },
                "form": {"url": site.url, "headers": {"Content-Type": FORM}},
                "upload": {"url": site.url, "headers": {"content-type": "multipart/form-data"}},
                "regional": {
                    "url": site.url,
                    "headers": {"X-Region": "{region}", "X-Key": "{region} {secrets.key}"},
                    "input_schema": {"type": "object"},
                },
                "down": {"url": f"http://127.0.0.1:{port}"},
            }.items()
        )
        config += "\n[tools.upsert]\nidempotent = true\n"
        server = Server(tmp_path_factory.mktemp("http"), config, env={"KEY": "k"}, test_tools=False)
        yield server.start()
        server.close()


@pytest.fixture
def requests(site):
    site.requests.clear()
    site.peers.clear()
    return site.requests


class TestContract(ExecutorContract):
    succeeds = (Sample("double", {"n": 1}, 2), Sample("double", {"n": 2**60 + 1}, 2**61 + 2))
    fails = Sample("refuse")
    blocks = Sample("block")

    @pytest.fixture(autouse=True)
    def endpoint(self, site):
        self.url = site.url

    def executors(self):
        paths = {"double": "/double", "refuse": "/?status=400", "block": "/block"}
        return [{"kind": "http", "name": n, "url": self.url + path} for n, path in paths.items()]


def test_arguments_stay_values_in_the_path_the_query_and_the_body(site, session, requests):
    session.execute("get", {"id": "../a/b?c=d#é@", "tag": ["x&y", 2], "none": None})
    session.execute("post", {"id": "1", "n": 2**70})
    (_, path, headers, _), (method, _, other_headers, body) = requests
    assert path == "/items/..%2Fa%2Fb%3Fc%3Dd%23%C3%A9%40?role=user&tag=x%26y&tag=2"
    assert (method, body, headers["x-key"]) == ("POST", b'{"n":%d}' % 2**70, "k")
    assert headers["idempotency-key"] != other_headers["idempotency-key"]
    assert len(site.peers) == 2  # One for each tool.
    for _ in range(3):
        session.execute("get", {"id": "1"})
    assert len(site.peers) == 2


@pytest.mark.parametrize("input", [{"id": ".."}, {"id": ""}, {"id": "1", "role": "admin"}])
def test_an_argument_cannot_name_another_resource(session, requests, input):
    assert session.execute("get", input).error.kind is ErrorKind.VALIDATION_ERROR
    assert not requests


@pytest.mark.parametrize(
    "url", ["http://{host}/", "http://localhost{path}", "http://a:{port}/", "{url}"]
)
def test_an_argument_cannot_fill_in_the_host(tmp_path, url):
    (tmp_path / "toolkernel.toml").write_text(executor("http", name="t", url=url))
    assert "not the host" in run_cli("check", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("input", "outcome", "sent"),
    [
        ({"status": 404, "body": "gone"}, "failure", 1),
        ({"status": 500}, "failure", 1),
        ({"status": 503}, "failure", 1),
        ({"status": 504}, "unknown", 1),
        ({"status": 429}, "failure", 3),
        ({"status": 503, "retry-after": "0"}, "failure", 3),
        ({"status": 429, "retry-after": "60"}, "failure", 1),
        ({"status": 429, "retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}, "failure", 1),
        ({"status": 429, "retry-after": "Friday, 01-Jan-60 00:00:00 GMT"}, "failure", 1),
        ({"status": 429, "retry-after": "Fri Jan  1 00:00:00 2100"}, "failure", 1),
        ({"status": 408}, "failure", 3),
        ({"status": 425}, "failure", 3),
        ({"status": 409, "body": "That name is taken."}, "failure", 1),
        (
            {"status": 409, "body": "A request with this Idempotency-Key is outstanding."},
            "failure",
            3,
        ),
        ({"status": 302, "location": "/?body=there"}, "failure", 1),
    ],
)
def test_only_a_request_that_was_turned_away_is_sent_again(session, requests, input, outcome, sent):
    result = session.execute("reply", input, retry=THRICE)
    assert (result.outcome, len(requests)) == (outcome, sent)
    assert str(input["status"]) in result.content
    assert input.get("body", "") in result.content
    assert len({headers["idempotency-key"] for _, _, headers, _ in requests}) == 1


@pytest.mark.parametrize("tool_name", ["send", "put", "patch", "delete"])
@pytest.mark.parametrize("status", [500, 502, 503, 524])
def test_a_5xx_leaves_a_write_in_doubt(session, requests, tool_name, status):
    result = session.execute(tool_name, {"status": status}, retry=THRICE)
    assert (result.error.kind, result.output, len(requests)) == (ErrorKind.WORKER_LOST, "why", 1)
    assert len(session.unresolved()) == 1


@pytest.mark.parametrize(
    ("tool_name", "input", "is_in_doubt"),
    [
        ("send", {"status": 400}, False),
        ("send", {"status": 503, "wait": 60}, False),
        ("send", {"status": 500, "wait": 60}, True),
        ("send", {"status": 400, "coding": "br"}, False),
        ("send", {"status": 500, "coding": "br"}, True),
        ("reply", {"status": 500}, False),
        ("reply", {"status": 500, "content-encoding": "br"}, False),
        ("send", {"status": 307, "to": "/?status=400"}, False),
        ("send", {"status": 307, "to": "/?status=500"}, True),
        ("send", {"status": 303, "to": "/?status=404"}, True),
        ("send", {"status": 303, "to": "/?status=429"}, True),
        ("send", {"status": 303, "to": "/?status=404&content-encoding=br"}, True),
    ],
)
def test_a_call_is_in_doubt_unless_its_answer_says_how_it_ended(
    session, tool_name, input, is_in_doubt
):
    result = session.execute(tool_name, input)
    assert result.outcome == ("unknown" if is_in_doubt else "failure")
    assert len(session.unresolved()) == is_in_doubt


@pytest.mark.parametrize(
    ("tool_name", "runs"), [("reply", True), ("send", False), ("delete", False)]
)
def test_only_a_get_in_doubt_may_be_repeated(session, tool_name, runs):
    assert session.runs_again(tool_name, {"status": 504}) == runs


def test_the_config_can_hold_the_repeats_of_a_get(site, start_server):
    config = executor("http", name="get", method="GET", url=site.url)
    server = start_server(f'{config}\n[tools.get]\nrepeats = "refuse"', test_tools=False)
    assert not Session(server.client(), "s").runs_again("get", {"status": 504})


@pytest.mark.parametrize("status", [500, 503])
def test_an_idempotent_write_is_sent_again_after_a_5xx(session, requests, status):
    assert session.execute("upsert", {"status": status}, retry=THRICE).is_unknown
    keys = [headers["idempotency-key"] for _, _, headers, _ in requests]
    assert keys == keys[:1] * 3


@pytest.mark.parametrize("tool_name", ["send", "put", "patch", "delete"])
@pytest.mark.parametrize(("status", "outcome"), [(301, "failure"), (302, "unknown")])
def test_a_write_is_not_turned_into_a_get(session, requests, tool_name, status, outcome):
    result = session.execute(tool_name, {"status": status, "to": "/login"})
    assert (result.outcome, len(requests)) == (outcome, 1)
    assert not session.execute(
        tool_name, {"status": 307, "to": f"/?status={status}&location=/login"}
    ).is_success
    assert [method for method, *_ in requests] == [WRITERS[tool_name]] * 3


@pytest.mark.parametrize(("status", "method"), [(303, "GET"), (307, "POST"), (308, "POST")])
def test_a_write_follows_the_redirects_that_are_meant_for_it(session, requests, status, method):
    assert session.execute("send", {"status": status, "to": "/?body=there"}).output == "there"
    assert [method for method, *_ in requests] == ["POST", method]


def test_retry_after_is_waited_for_and_passed_on(session):
    input = {"status": 429, "retry-after": "1"}
    result = session.execute("reply", input, retry=RetryPolicy(attempts=2, base=0))
    _, retrying, started, _ = session.events()
    assert (started.timestamp - retrying.timestamp).total_seconds() >= 0.99
    assert result.error.retry_after == 1


def test_never_received_is_told_from_may_have_run(session, requests):
    down = session.submit("down", retry=THRICE)
    assert (down.result.error.kind, down.result.effect) == (ErrorKind.UNAVAILABLE, Effect.NONE)
    assert down.call.attempt == 3
    assert session.execute("drop", retry=THRICE).is_unknown
    assert len(requests) == 1


def test_a_redirect_is_followed_only_within_the_origin(session):
    assert session.execute("follow", {"status": 302, "location": "/?body=there"}).output == "there"
    with Endpoint() as other:
        assert session.execute("follow", {"status": 307, "location": other.url}).is_failure
        assert not other.requests


def test_a_request_that_was_redirected_is_not_sent_again(session, requests):
    session.execute("follow", {"status": 303, "location": "/?status=429"}, retry=THRICE)
    assert len(requests) == 2


def test_a_document_is_an_artifact(session):
    result = session.execute("reply", {"body": "%PDF", "content-type": "application/pdf"})
    assert session.client.read_artifact(result.artifacts[0]) == b"%PDF"


def test_bodies_are_bounded_and_cookies_are_not_kept(session, requests):
    image = session.execute(
        "reply", {"body": "png", "content-type": "image/png", "set-cookie": "a=b"}
    )
    assert image.media[0].data == b"png"
    large = session.execute("reply", {"body": "x", "times": 100_001})
    assert (large.error.kind, large.effect) == (ErrorKind.OUTPUT_ERROR, Effect.APPLIED)
    assert "cookie" not in requests[1][2]


def test_a_certificate_is_checked(start_server, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    endpoint = Endpoint()
    endpoint.socket = context.wrap_socket(endpoint.socket, server_side=True)
    with endpoint:
        url = endpoint.url.replace("http", "https")
        config = executor("http", name="trusting", url=url, ca_file=ca_file)
        config += executor("http", name="wary", url=url)
        session = Session(start_server(config, test_tools=False).client(), "s")
        assert session.execute("trusting").is_success
        assert session.execute("wary").error.kind is ErrorKind.UNAVAILABLE


def test_a_body_has_the_form_that_its_content_type_names(session, requests):
    for name in ("form", "upload"):
        session.execute(name, {"a&b": "é =", "tags": [1, True], "none": None})
    (*_, form_headers, form), (*_, headers, body) = requests
    assert (form_headers["content-type"], form) == (FORM, b"a%26b=%C3%A9+%3D&tags=1&tags=true")
    message = message_from_bytes(f"Content-Type: {headers['content-type']}\n\n".encode() + body)
    parts = [
        (part.get_param("name", header="content-disposition"), part.get_payload(decode=True))
        for part in message.get_payload()
    ]
    assert parts == [("a&b", "é =".encode()), ("tags", b"1"), ("tags", b"true")]


def test_a_compressed_response_is_decoded_within_the_limit(session):
    def reply(**more):
        return session.execute("reply", {"body": "ab", "content-encoding": "gzip", **more})

    assert (reply().output, reply(times=0).output) == ("ab", "")
    assert len(reply(times=40_000).output) == 80_000
    assert "over 100,000 bytes" in reply(times=10_000_000).content
    assert "compression is broken" in reply(cut=4).content
    assert "encoding 'br'" in reply(**{"content-encoding": "br"}).content


@pytest.mark.parametrize("status", ["201", "202", "303"])
def test_a_post_that_is_answered_with_a_location(session, status):
    assert session.execute("create", {"status": status}).output == {"location": "/orders/7"}


def test_an_argument_fills_in_a_header_and_stays_text(session, requests):
    def send(**input):
        return session.execute("regional", input, secrets={"key": "hush"})

    assert send(region="{secrets.key}", n=1).is_success and send().is_success
    assert send(region="eu\r\nX-Admin: 1").error.kind is ErrorKind.VALIDATION_ERROR
    (*_, filled, body), (*_, without, _) = requests
    assert (filled["x-region"], filled["x-key"]) == ("{secrets.key}", "{secrets.key} hush")
    assert body == b'{"n":1}' and "x-region" not in without
