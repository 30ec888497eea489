"""JWTs as real providers issue them. tests/unit/test_jwts.py has what needs a clock or a load."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from jwt.algorithms import ECAlgorithm, HMACAlgorithm
from jwt.utils import base64url_encode

from tests.support.calls import Session, refusal
from tests.support.identity_provider import (
    JWT,
    KEY,
    OTHER_KEY,
    RSA_KEY,
    IdentityProvider,
    jwk,
    signed,
)
from tests.support.servers import Server, table
from toolkernel import RefusedError

SECRET = "s" * 32
EDWARDS_KEY = ed25519.Ed25519PrivateKey.generate()
LEEWAY = 30


@pytest.fixture(scope="module")
def provider():
    keys = [
        "not a key",
        {"kty": "RSA", "kid": "broken", "n": 7},
        {"kty": "AKP", "kid": "of a kind to come"},
        jwk(OTHER_KEY, "1", use="enc"),
        jwk(KEY, "1"),
        jwk(EDWARDS_KEY, "edwards", "EdDSA"),
        jwk(RSA_KEY, "no alg", "RS256", use="sig"),
        jwk(RSA_KEY, "says RS256", "RS256", use="sig", alg="RS256"),
        jwk(RSA_KEY, "says PS256", "RS256", key_ops=["verify"], alg="PS256"),
        jwk(RSA_KEY, "encrypts by use", "RS256", use="enc"),
        jwk(RSA_KEY, "encrypts by alg", "RS256", alg="RSA-OAEP"),
        jwk(RSA_KEY, "encrypts by key_ops", "RS256", key_ops=["wrapKey"]),
        HMACAlgorithm.to_jwk(SECRET, as_dict=True) | {"kid": "symmetric", "alg": "HS256"},
        ECAlgorithm.to_jwk(KEY, as_dict=True) | {"kid": "private"},
    ]
    with IdentityProvider(*keys) as provider:
        yield provider


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    claims = {"roles_claim": "realm_access.roles", "capabilities_claim": "https://acme.test/groups"}
    config = table("[jwt]", jwks_url=provider.url, **JWT, **claims)
    server = Server(tmp_path_factory.mktemp("jwts"), config, http=True)
    yield server.start()
    server.close()


@pytest.fixture(params=["gRPC", "HTTP"])
def call(request, server):
    """Calls a tool with a token. Returns "OK" for a success, and otherwise the refusal."""

    def over_grpc(token, tool_name="echo"):
        try:
            with server.client(token=token, reconnect_timeout=0) as client:
                result = client.execute(tool_name)
        except RefusedError as error:
            return f"{error.code.name}: {error}"
        return "OK" if result.is_success else result.content

    def over_http(token, tool_name="echo"):
        body, headers = {"call": {"tool_name": tool_name}}, {"authorization": f"Bearer {token}"}
        answer = http.post(
            "/toolkernel.v1.KernelService/Execute", json=body, headers=headers
        ).json()
        if "code" in answer:
            return f"{answer['code'].upper()}: {answer['message']}"
        result = answer["result"]
        return "OK" if result["outcome"] == "OUTCOME_SUCCESS" else result["content"]

    http = server.http()
    return over_grpc if request.param == "gRPC" else over_http


def issued(*key, **claims):
    return signed(*key, **{"realm_access": {"roles": ["execute", "watch"]}} | claims)


def test_each_kind_of_signing_key(call):
    for kid in ("no alg", "says RS256", "says PS256"):
        assert call(issued(RSA_KEY, "RS256", kid)) == "OK"
        assert call(issued(RSA_KEY, "PS256", kid)) == "OK"
    assert call(issued(EDWARDS_KEY, "EdDSA", "edwards")) == "OK"
    assert call(issued(aud=["account", "toolkernel"])) == "OK"


def test_only_a_public_signing_key_counts(call):
    tokens = [issued(RSA_KEY, "RS256", f"encrypts by {by}") for by in ("use", "alg", "key_ops")]
    tokens += [issued(SECRET, "HS256", "symmetric"), issued(kid="private"), issued(kid=None)]
    with ThreadPoolExecutor(len(tokens)) as threads:  # They all wait for the same fetch.
        for answer in threads.map(call, tokens):
            assert answer.startswith("UNAUTHENTICATED") and "no public signing key" in answer
    assert "Signature verification failed" in call(issued(OTHER_KEY))
    for key in ((SECRET, "HS256"), (None, "none"), (RSA_KEY, "RS256")):
        assert "alg value is not allowed" in call(issued(*key))


def test_a_key_that_was_rotated_a_moment_ago(provider, call):
    assert call(issued()) == "OK"
    provider.keys.append(jwk(OTHER_KEY, kid := uuid.uuid4().hex))
    assert call(issued(OTHER_KEY, "ES256", kid)) == "OK"


def test_the_clock_has_a_leeway(call):
    now = time.time()
    assert call(issued(exp=now - 1)) == "OK"
    assert call(issued(nbf=now + LEEWAY - 1, iat=now + LEEWAY - 1)) == "OK"
    assert "expired" in call(issued(exp=now - LEEWAY))
    assert "not yet valid" in call(issued(nbf=now + 2 * LEEWAY))


def test_nested_claims_and_names_with_dots(call):
    assert call(issued(**{"https://acme.test/groups": ["pay"]}), "pay") == "OK"
    assert "'pay'" in call(issued(), "pay")
    for access in ({"roles": ["offline_access"]}, {}, "execute", None):
        assert call(issued(realm_access=access)).startswith("PERMISSION_DENIED")
    assert "neither a list nor a string" in call(issued(realm_access={"roles": 1}))


@pytest.mark.parametrize("size", [12_000, 60_000])
def test_a_large_token(call, size):
    groups = [str(uuid.uuid4()) for _ in range(size // 52)]
    token = issued(groups=groups, **{"https://acme.test/groups": ["pay"]})
    assert len(token) > size
    # With gRPC's default limits, about half of the requests of 12 KB would be refused.
    assert {call(token, "pay") for _ in range(12)} == {"OK"}


def test_a_malformed_token(call):
    headers = (b"", b"[]", b'{"kid": 1}', b'{"kid": "\xff"}', b'{"a":' + b"[" * 20_000)
    tokens = [f"{base64url_encode(header).decode()}.e30.e30" for header in headers]
    for token in (*tokens, "a.b.c", issued(exp=10**400), issued(org=["a", "b"]), issued(sub=None)):
        assert call(token).startswith("UNAUTHENTICATED")


@pytest.mark.slow
def test_a_watch_outlives_its_jwt_and_the_leeway_only_with_a_new_one(server):
    def brief():
        return issued(org="watched", exp=int(time.time()) - LEEWAY + 3)

    stale = server.client(token=brief()).watch(kinds=["tool_timed_out"])
    session = Session(server.client(token=brief), "s")
    renewed = session.client.watch()
    session.submit("hang", timeout=3.1, wait=False)
    assert [next(renewed).kind for _ in range(2)] == ["tool_started", "tool_timed_out"]
    with refusal("UNAUTHENTICATED", "expired"):
        next(stale)


def test_a_key_file_and_a_workspace_for_each_tenant(start_server, tmp_path):
    public = (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "idp.pem").write_bytes(KEY.public_key().public_bytes(*public))
    claims = {
        "roles_claim": "roles",
        "capabilities_claim": "scp",
        "workspace_root": "tenants/{scope}",
    }
    config = table("[jwt]", key_file="idp.pem", leeway=0, **JWT, **claims)
    server = start_server(config, directory=tmp_path)

    for org in ("acme", "new"):  # One key, two tenants: two calls.
        session = Session(server.client(token=signed(org=org, roles=["execute"], scp="a pay")), "s")
        assert session.execute("whereabouts", id="c").output["workspace"].endswith(f"tenants/{org}")
        assert session.execute("pay").is_success
    with refusal("PERMISSION_DENIED"):
        server.client(token=signed(roles=["watch"])).execute("echo")
    for bad in (
        signed(exp=time.time() - 1),
        signed(exp=None),
        signed(OTHER_KEY),
        signed("s" * 32, "HS256"),
        signed(None, "none"),
        signed(iss="other"),
        signed(aud="other"),
        signed(org=None),
        signed(org="../acme"),
    ):
        with refusal("UNAUTHENTICATED"):
            server.client(token=bad).list_tools()
