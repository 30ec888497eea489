import pytest

from tests.support.calls import refusal
from tests.support.certificates import Certificates
from tests.support.servers import table, token
from toolkernel import AsyncClient, ErrorKind, ExecutionContext, Tls, UnavailableError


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


@pytest.mark.slow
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
