"""The credentials that the kernel gives to the servers behind its tools."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest

from tests.support.calls import eventually
from tests.support.endpoint import Endpoint, Recorder
from tests.support.servers import executor, run_cli, token

JSON = {"content-type": "application/json"}
ELICIT = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {}}}


class Service(Recorder):
    """An OAuth provider, an API and an MCP server. Each tool answers with its token, reversed."""

    def respond(self):
        site, bearer = self.server, self.headers.get("authorization", "").removeprefix("Bearer ")
        if self.path == "/token":
            return self.issue(dict(parse_qsl(self.body.decode())))
        if bearer not in site.valid:
            return self.send(401, {}, b"")
        site.tokens_of.setdefault(self.client_address, set()).add(bearer)
        if self.path != "/mcp":
            return self.send(
                200, {}, (bearer[::-1] if self.path == "/who" else self.path + bearer).encode()
            )
        return self.speak_mcp(json.loads(self.body or "{}"), bearer)

    def issue(self, form):
        site = self.server
        basic = "Basic " + base64.b64encode(b"kernel:s%3Acret").decode()
        in_form = form.get("client_secret") == "s:cret"
        if not (self.headers.get("authorization") == basic if site.takes_basic else in_form):
            return self.send(401, JSON, b'{"error": "invalid_client"}')
        assert (form["grant_type"], form["scope"]) == ("client_credentials", "read write")
        site.issued += 1
        site.valid.add(new := f"token-{site.issued}")
        return self.send(
            200, JSON, json.dumps({"access_token": new, "expires_in": site.life}).encode()
        )

    def speak_mcp(self, request, bearer):
        method, name = request.get("method"), request.get("params", {}).get("name")
        if name == "busy":
            return self.send(429, {"retry-after": "7"}, b"")
        cached = {"ttlMs": 0, "cacheScope": "private"}
        results = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {}, **cached},
            "tools/list": {"tools": [{"name": name} for name in ("who", "busy", "ask")], **cached},
            "tools/call": {"content": [{"type": "text", "text": bearer[::-1]}]},
        }
        if method not in results:
            return self.send(404, {}, b"")
        result = {"resultType": "complete", **results[method]}
        if name == "ask":
            result = {"resultType": "input_required", "inputRequests": {"a": ELICIT}}
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        return self.send(200, JSON, json.dumps(answer).encode())


@pytest.fixture
def site():
    with Endpoint(Service) as site:
        site.valid, site.tokens_of, site.issued = set(), {}, 0
        site.takes_basic, site.life = True, 3600
        yield site


def with_oauth(site, kind, directory, secret="s:cret"):
    spec = {"openapi": "3.0.3", "paths": {"/who": {"post": {"operationId": "who"}}}}
    (directory / "spec.json").write_text(json.dumps(spec))
    own = {
        "http": {"name": "who", "url": f"{site.url}/who"},
        "openapi": {"spec": directory / "spec.json", "base_url": site.url},
        "mcp": {"url": f"{site.url}/mcp"},
    }
    oauth = {"token_url": f"{site.url}/token", "client_id": "kernel", "client_secret": secret}
    return executor(kind, oauth=oauth | {"scopes": ["read", "write"]}, **own[kind])


@pytest.mark.parametrize("kind", ["http", "openapi", "mcp"])
def test_one_token_is_shared_until_it_is_refused(start_server, site, tmp_path, kind):
    client = start_server(with_oauth(site, kind, tmp_path), test_tools=False).client()

    def tokens():
        with ThreadPoolExecutor(8) as threads:
            texts = {result.content for result in threads.map(client.execute, ["who"] * 8)}
        return {text[::-1] for text in texts}

    assert tokens() == {"token-1"}
    site.valid.clear()
    assert tokens() == {"token-2"} and site.issued == 2


def test_a_token_is_renewed_before_it_expires(start_server, site, tmp_path):
    site.life, site.takes_basic = "1", False
    client = start_server(with_oauth(site, "http", tmp_path), test_tools=False).client()
    assert client.execute("who").output[::-1] == "token-1"
    eventually(lambda: client.execute("who").output[::-1] == "token-2")


def test_a_credential_that_the_server_quotes_is_masked(start_server, site, tmp_path):
    spec = {"parameters": [{"name": "key", "in": "query"}], "get": {"operationId": "quote"}}
    config = with_oauth(site, "openapi", tmp_path) + 'fixed = { key = "{secrets.key}" }\n'
    (tmp_path / "spec.json").write_text(json.dumps({"openapi": "3.0.3", "paths": {"/": spec}}))
    client = start_server(config, test_tools=False).client()
    result = client.execute("quote", secrets={"key": "a/b+c="})
    assert result.output == "/?key=[redacted][redacted]"


@pytest.mark.parametrize("kind", ["openapi", "mcp"])
def test_a_placeholder_that_nothing_fills_is_refused(site, tmp_path, kind):
    config = with_oauth(site, kind, tmp_path) + 'headers = { X-Region = "{region}" }\n'
    (tmp_path / "toolkernel.toml").write_text(config)
    assert "X-Region has a placeholder" in run_cli("check", cwd=tmp_path).stderr


def test_without_a_token_the_tool_never_got_the_call(start_server, site, tmp_path):
    server = start_server(with_oauth(site, "http", tmp_path, "wrong"), test_tools=False)
    result = server.client().execute("who")
    assert (result.error.kind, result.effect) == ("unavailable", "none")
    report = run_cli("check", cwd=server.directory).stdout
    assert "gives no OAuth token: it answers 401 (invalid_client)" in report
    assert "wrong" not in server.log


def test_each_callers_token_has_a_connection_of_its_own(start_server, site):
    site.valid = {"lister", "anns-token", "bobs-token"}
    config = token("acme") + token("rival", "rival")
    config += executor(
        "mcp",
        url=f"{site.url}/mcp",
        headers={"Authorization": "Bearer {secrets.user}"},
        listing_secrets={"user": "lister"},
    )
    server = start_server(config, test_tools=False)

    def who(user, tenant="acme"):
        return server.client(token=tenant).execute("who", secrets={"user": user} if user else None)

    def handshakes():
        return sum(b"server/discover" in body for *_, body in site.requests)

    users = ["anns-token", "bobs-token"] * 6
    with ThreadPoolExecutor(6) as threads:
        assert [result.content[::-1] for result in threads.map(who, users)] == users
    assert all(len(tokens) == 1 for tokens in site.tokens_of.values()) and handshakes() == 3
    assert who("anns-token", "rival").is_success and handshakes() == 4
    missing, refused = who(None), who("stolen-token")
    assert (
        "needs the secret 'user'" in missing.content
        and "refuses the call's secret" in refused.content
    )
    assert missing.effect == refused.effect == "none"
    assert b"anns-token" not in server.stored_bytes() and "stolen-token" not in server.log


@pytest.mark.parametrize(("keys", "connections"), [({}, 3), ({"shared": True}, 1)])
def test_tenants_share_no_session_with_an_mcp_server(start_server, site, keys, connections):
    site.valid = {""}
    tokens = token("ann") + token("bob") + token("rival", "rival")
    server = start_server(tokens + executor("mcp", url=f"{site.url}/mcp", **keys), test_tools=False)
    for name in ("ann", "bob", "rival") * 2:
        assert server.client(token=name).execute("who").is_success
    assert sum(b"server/discover" in body for *_, body in site.requests) == connections


def test_an_mcp_server_that_is_busy_or_asks_for_input(start_server, site):
    site.valid = {""}
    client = start_server(executor("mcp", url=f"{site.url}/mcp"), test_tools=False).client()
    busy = client.execute("busy").error
    assert (busy.retryable, busy.retry_after) == (True, 7)
    assert "asks for input (elicitation/create)" in client.execute("ask").content
