"""A secret stays hidden when its path is a link that is pointed elsewhere."""

import json

import pytest

from tests.support.calls import Session, eventually
from tests.support.servers import executor, table, token
from toolkernel_server.config.loading import read_config
from toolkernel_server.processes.sandbox import paths
from toolkernel_server.processes.server_files import ServerFiles

FOLDERS = ["blue", "green", "secrets", *(f"secrets/..2026_0{n}_0{n}" for n in (1, 2, 3))]
NAMES = ["token", "vars", "notes", "key", "manual"]
FILES = [f"{folder}/{name}" for folder in FOLDERS for name in NAMES]
# Landlock cannot list a folder that has a secret, so each file is asked for by name.
READ_ALL = f"cd ..; cat {' '.join(FILES)} other.token 2>/dev/null | sort -u"


def point(link, target):
    (new := link.with_name("new-link")).symlink_to(target)
    new.replace(link)


def write_version(volume, version):
    """Kubernetes writes a new folder, and then points `..data` at it."""
    (volume / version).mkdir(parents=True)
    (volume / version / "token").write_text(f"secret-token{version}\n")
    (volume / version / "vars").write_text(f"KEY=secret-variable{version}\n")
    (volume / version / "notes").write_text("public-notes\n")


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_no_version_can_be_read_by_a_new_sandbox_or_a_running_one(start_server, tmp_path, backend):
    write_version(volume := tmp_path / "secrets", "..2026_01_01")
    point(volume / "..data", "..2026_01_01")
    for name in ("token", "vars", "notes"):
        point(volume / name, f"..data/{name}")
    for name in ("blue", "green"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "manual").write_text(f"public-{name}\n")
    (tmp_path / "blue/key").write_text("secret-blue")
    point(tmp_path / "other.token", "blue/key")
    servers = {"s": {"command": "x", "envFile": "secrets/vars", "disabled": True}}
    (tmp_path / "mcp.json").write_text(json.dumps({"servers": servers}))
    sandbox = {"read": ["."], "backend": backend}
    config = token("agent") + executor("mcp", servers_file="mcp.json")
    config += executor("command", name="sh", argv=["sh", "-c", "{script}"], sandbox=sandbox)
    for file in ("secrets/token", "other.token"):
        config += table("[[tokens]]", name=file, token_file=file, roles=["approve"])
    server = start_server(config, directory=tmp_path, test_tools=False)
    session = Session(server.client(token="agent"), "s")

    def seen():
        return session.execute("sh", {"script": READ_ALL}).output["stdout"].split()

    public = ["public-blue", "public-green", "public-notes"]
    assert seen() == public
    write_version(volume, "..2026_02_02")
    assert seen() == public
    waiting = f"touch started; until test -e rotated; do sleep 0.01; done; {READ_ALL}"
    session.submit("sh", {"script": waiting}, id="running", wait=False)
    eventually((tmp_path / "workspace/started").exists)

    write_version(volume, "..2026_03_03")
    point(volume / "..data", "..2026_03_03")
    (tmp_path / "workspace/rotated").touch()
    assert session.result("running").output["stdout"].split() == public

    (tmp_path / "green/key").write_text("secret-green")
    point(tmp_path / "other.token", "green/key")
    assert seen() == public
    assert session.execute("sh", {"script": "cat ../secrets/notes"}).is_success


@pytest.mark.parametrize("name", ["toolkernel.toml", "k.db", "tls.key", "jwt.pem", "agent.token"])
def test_each_secret_is_hidden_wherever_its_link_now_leads(tmp_path, name):
    config = 'server.store = "k.db"\n' + table("[tls]", cert_file="c", key_file="tls.key")
    config += table("[jwt]", issuer="i", audience="a", scope_claim="s", key_file="jwt.pem")
    config += table("[[tokens]]", name="a", token_file="agent.token")
    (tmp_path / "toolkernel.toml").write_text(config)
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "file").write_text(config)
    (tmp_path / "new/other").touch()
    point(tmp_path / name, "old/file")
    secrets = ServerFiles(read_config(tmp_path / "toolkernel.toml")).secrets
    point(tmp_path / name, "new/file")
    hidden = [glob for path in secrets for glob in paths.hiding(path)]
    assert list(paths.without(f"{tmp_path}/new", hidden)) == [f"{tmp_path}/new/other"]
