"""Bytes that are not text in the declared charset, or else in UTF-8."""

import pytest

from toolkernel import ErrorKind

pytestmark = pytest.mark.slow  # The server that these share has every kind of executor.

LATIN = '{"name": "Müller"}'.encode("latin-1")


def kept(client, result):
    assert all(f"artifact {each.id} has" in result.content for each in result.artifacts)
    return {each.name: client.read_artifact(each) for each in result.artifacts}


@pytest.mark.parametrize("status", [200, 404])
@pytest.mark.parametrize("type", ["text/plain", "application/json", "text/csv; charset=utf-8"])
def test_an_http_body_is_kept(client, type, status):
    result = client.execute("bytes", {"type": type, "hex": LATIN.hex(), "status": status})
    assert result.output.startswith("[The body is not valid")
    assert result.output.endswith('"M\ufffdller"}')
    assert kept(client, result) == {"body": LATIN}


@pytest.mark.parametrize(
    ("charset", "text"), [("latin-1", "Müller"), ("utf-16", "Müller"), ("utf-8", "M\ufffdller")]
)
def test_a_body_that_loses_nothing_is_only_text(client, charset, text):
    input = {"type": f"text/plain; charset={charset}", "hex": text.encode(charset).hex()}
    result = client.execute("bytes", input)
    assert (result.output, result.artifacts) == (text, ())


@pytest.mark.parametrize("padding", [0, 1_100_000], ids=["small", "in a worker"])
def test_a_commands_streams_are_kept_without_their_secrets(client, padding):
    script = rf"printf 'M\374ller %s' $TOOLKERNEL_SECRET_KEY; yes | head -c {padding}"
    secrets = {"key": "a-long-and-private-key"}
    result = client.execute("sh", {"script": rf"{script}; printf '\377' >&2"}, secrets=secrets)
    stdout = b"M\xfcller [redacted]" + b"y\n" * (padding // 2)
    assert kept(client, result) == {"stdout": stdout, "stderr": b"\xff"}


def test_a_commands_json_must_be_utf_8(client):
    result = client.execute("sh_json", {"script": r"""printf '"M\374ller"'"""})
    assert result.error.kind is ErrorKind.OUTPUT_ERROR
    assert kept(client, result) == {"stdout": b'"M\xfcller"'}


@pytest.mark.parametrize("tool", ["stdio.latin", "events.latin"])
def test_an_mcp_servers_answer_is_kept(client, tool):
    assert b"M\xfcller" in kept(client, client.execute(tool))["answer"]
