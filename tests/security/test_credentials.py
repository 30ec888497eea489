import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.calls import Session, refusal
from tests.support.certificates import Certificates
from tests.support.endpoint import Endpoint
from tests.support.servers import table, token
from toolkernel import AsyncClient, ErrorKind, ExecutionContext, Tls, UnavailableError

KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
JWT = {"issuer": "idp", "audience": "toolkernel", "scope_claim": "org"}


def signed(key=KEY, algorithm="ES256", **claims):
    claims = {
        "iss": "idp",
        "aud": "toolkernel",
        "sub": "bot",
        "org": "acme",
        "exp": time.time() + 600,
    } | claims
    return jwt.encode(
        {k: v for k, v in claims.items() if v is not None}, key, algorithm, {"kid": "1"}
    )


def test_a_credential_bounds_capabilities_tools_and_the_workspace(start_server, tmp_path):
    (tmp_path / "acme").mkdir()
    config = token("payer", capabilities=["pay", "read"], workspace_root="acme")
    config += token("reader", allowed_tools=["pay", "fs.*"])
    server = start_server(config, directory=tmp_path)
    payer, reader = server.client(token="payer"), server.client(token="reader")
    assert payer.execute("pay").is_success
    for client, capabilities in ((payer, ["read"]), (reader, ["pay"])):
        result = client.execute("pay", context=ExecutionContext(capabilities=capabilities))
        assert (result.error.kind, "'pay'" in result.content) == (ErrorKind.DENIED, True)
    assert reader.execute("echo").error.kind is ErrorKind.DENIED
    assert [spec.name for spec in reader.list_tools()] == ["fs.read", "pay"]
    assert payer.execute("whereabouts").output["workspace"] == str(tmp_path / "acme")
    with refusal("PERMISSION_DENIED"):
        payer.execute("echo", context=ExecutionContext(workspace=".."))


def test_jwts(start_server, tmp_path):
    public = (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "idp.pem").write_bytes(KEY.public_key().public_bytes(*public))
    claims = {
        "roles_claim": "roles",
        "capabilities_claim": "scp",
        "workspace_root": "tenants/{scope}",
    }
    server = start_server(table("[jwt]", key_file="idp.pem", **JWT, **claims), directory=tmp_path)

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


def test_a_watch_outlives_its_jwt_only_with_a_new_one(start_server):
    key = {**jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True), "kid": "1"}
    with Endpoint() as idp:
        url = f"{idp.url}/?body={json.dumps({'keys': [key]}, separators=(',', ':'))}"
        server = start_server(table("[jwt]", jwks_url=url, **JWT))
        brief = signed(exp=int(time.time()) + 3)
        stale = server.client(token=brief).watch(kinds=["tool_timed_out"])
        session = Session(server.client(token=lambda: signed(exp=int(time.time()) + 3)), "s")
        renewed = session.client.watch()
        session.submit("hang", timeout=3.1, wait=False)
        assert [next(renewed).kind for _ in range(2)] == ["tool_started", "tool_timed_out"]
        with refusal("UNAUTHENTICATED", "expired"):
            next(stale)


async def test_tls_with_a_token(start_server, tmp_path):
    certificates = Certificates(tmp_path)
    server = start_server(
        table("[tls]", **certificates.issue("kernel.test")) + token("agent", roles=["execute"])
    )
    tls = Tls(ca_file=certificates.ca_file, server_name="kernel.test")
    async with AsyncClient(server.address, token="agent", tls=tls) as client:
        assert (await client.execute("echo")).is_success
    for wrong in (False, True, Tls(ca_file=certificates.ca_file)):
        with pytest.raises(UnavailableError):
            server.client(token="agent", tls=wrong, reconnect_timeout=0).list_tools()


def test_client_certificates(start_server, tmp_path):
    certificates = Certificates(tmp_path)
    server = start_server(certificates.mutual_config() + token("runner", roles=["execute"]))
    assert server.client(tls=certificates.client("agent.test")).execute("echo").is_success
    with refusal("UNAUTHENTICATED", "names nobody"):
        server.client(tls=certificates.client("stranger.test")).list_tools()
    (elsewhere := tmp_path / "other").mkdir()
    forged = Tls(ca_file=certificates.ca_file, **Certificates(elsewhere).issue("agent.test"))
    for tls in (forged, Tls(ca_file=certificates.ca_file)):
        with pytest.raises(UnavailableError):
            server.client(tls=tls, reconnect_timeout=0).list_tools()
    files = certificates.issue("agent.test")
    options = [
        "--ca-file",
        certificates.ca_file,
        "--cert-file",
        files["cert_file"],
        "--key-file",
        files["key_file"],
    ]
    assert server.cli("call", "echo", *options).stdout == "{}\n"
    assert (
        server.cli("call", "echo", *options, "--token", "runner").stdout == "{}\n"
    )  # It cannot watch.
    assert server.cli("call", "echo", *options, "--token", "wrong").returncode == 4


def test_pem_files_with_a_byte_order_mark_and_a_caller_that_forgets_them(start_server, tmp_path):
    certificates = Certificates(tmp_path)
    config, tls = certificates.mutual_config(), certificates.client("agent.test")
    for file in tmp_path.iterdir():
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    server = start_server(config)
    assert server.client(tls=tls).execute("echo").is_success
    assert "it may need --tls" in server.cli("tools").stderr
