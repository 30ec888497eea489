"""With credentials, no workspace holds the store, the config, a secret or the server's code."""

import json
import sys

import pytest

from tests.support.calls import refusal
from tests.support.servers import TOOLS, executor, run_cli, table, token
from toolkernel import ExecutionContext
from toolkernel_server import ConfigError, embed
from toolkernel_server.catalog.toolset import open_toolset
from toolkernel_server.config.loading import read_config

OWN = 'server.workspace_root = "ws"\n'
AGENT = token("agent")


def jwt(**keys):
    keys = keys if "key_file" in keys else {"secret": "s" * 32, **keys}
    return table("[jwt]", issuer="i", audience="a", scope_claim="org", **keys)


def command(*argv):
    return executor("command", name="c", argv=argv)


@pytest.fixture
def load(tmp_path):
    for name in ("ws/file", "ws/code.py", "ws/program", "ws/.env", "data/file"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755 if "program" in name else 0o644)
    for link, target in (("ws/link", "../data"), ("home", "."), ("linked.token", "ws/file")):
        (tmp_path / link).symlink_to(target)
    servers = {"s": {"command": "x", "envFile": "ws/.env", "disabled": True}}
    (tmp_path / "mcp.json").write_text(json.dumps({"servers": servers}))

    async def load(config):
        (file := tmp_path / "toolkernel.toml").write_text(config)
        async with open_toolset(read_config(file)):
            pass

    return load


REFUSED = [
    ('server.workspace_root = "."\n' + AGENT, r"of \[server\] holds the store"),
    ('server.workspace_root = "home"\n' + AGENT, "holds the store"),
    ('server.workspace_root = "/"\n' + AGENT, "root / of"),
    ('server.store = "../k.db"\nserver.workspace_root = "."\n' + AGENT, "holds the config"),
    ('server.store = "workspace/k.db"\n' + AGENT, "workspace of .* holds the store"),
    ('server.store = "ws/link/k.db"\n' + OWN + AGENT, "ws of .* holds the store"),
    ('server.store = "postgresql://?passfile=ws/file"\n' + OWN + AGENT, "the store's password"),
    ('server.listen = "unix:ws/k.sock"\n' + OWN + AGENT, "holds the server's socket"),
    (token("a", workspace_root="."), "of 'a' holds the store"),
    (table("[[certificates]]", name="c", workspace_root=".."), "of 'c' holds the store"),
    (jwt(workspace_root="."), r"of \[jwt\] holds the store"),
    (jwt(workspace_root="{scope}"), r"holds the store.*workspaces/\{scope\}"),
    (OWN + jwt(key_file="ws/file"), "holds ws/file"),
    (OWN + table("[[tokens]]", name="a", token_file="linked.token"), "holds linked.token"),
    (OWN + AGENT + table("[tls]", cert_file="data/file", key_file="ws/file"), "holds ws/file"),
    (OWN + AGENT + executor("mcp", servers_file="mcp.json"), r"holds .*ws/\.env"),
    (OWN + AGENT + executor("python", module="ws/code.py"), "holds ws/code.py"),
    (OWN + AGENT + executor("python", module="ws.code"), "holds ws/code.py"),
    (OWN + AGENT + executor("ws/code.py:create"), "holds ws/code.py"),
    ('server.hooks = ["ws/code.py:hook"]\n' + OWN + AGENT, "holds ws/code.py"),
    ('server.policy = "ws.code:engine"\n' + OWN + AGENT, "holds ws/code.py"),
    (OWN + AGENT + command("ws/program"), "holds ws/program"),
    (OWN + AGENT + executor("mcp", command=["python", "ws/code.py"]), "holds ws/code.py"),
    (OWN + AGENT + executor("mcp", command=["node", "--env-file=ws/.env"]), r"holds ws/\.env"),
    (token("a", workspace_root=sys.prefix), "Python environment"),
]


@pytest.mark.parametrize(("config", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
async def test_a_root_that_holds_one_is_refused_with_the_step_to_take(load, config, cause):
    with pytest.raises(ConfigError, match=cause) as refused:
        await load(config)
    assert "set workspace_root to a folder of its own" in str(refused.value)


async def test_a_tools_data_may_be_there_and_without_credentials_so_may_anything(load, tmp_path):
    await load(OWN + AGENT + command("cat", f"{tmp_path}/ws/file"))
    await load(jwt(workspace_root="tenants/{scope}"))
    await load('server.workspace_root = "."\n')
    assert not (tmp_path / "workspace").exists(), "only a kernel makes it"


async def test_a_default_root_that_cannot_be_made_matters_only_if_it_is_used(load, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)
    await load(token("a", workspace_root="ws") + token("b", roles=["approve"]))
    with pytest.raises(ConfigError, match="may not make; make it, or set workspace_root"):
        await load(AGENT)


async def test_an_embedded_kernel_makes_the_default_root_and_checks_its_own_store(tmp_path):
    (file := tmp_path / "toolkernel.toml").write_text(AGENT + executor("python", module=TOOLS))
    async with embed(file) as kernel:
        assert (await kernel.execute("whereabouts")).output["workspace"] == f"{tmp_path}/workspace"
        with refusal("PERMISSION_DENIED", "outside the workspace root"):
            await kernel.execute("echo", context=ExecutionContext(workspace=".."))
    with pytest.raises(ConfigError, match="holds the store"):
        async with embed(file, store=tmp_path / "workspace/k.db"):
            pass


@pytest.mark.slow
def test_a_reload_and_check_go_by_the_same_rules(start_server, tmp_path):
    for folder in ("own", "first", "second"):
        (tmp_path / folder).mkdir()
    (store := tmp_path / "k.db").symlink_to("first/k.db")
    server = start_server(directory=tmp_path, store="k.db")
    assert server.client().execute("sh", {"script": "cat toolkernel.toml"}).is_success

    config = AGENT + token("root", roles=["operate"], all_scopes=True)
    server.configure(config + token("narrow", workspace_root="own"))
    server.client().reload()
    agent, root = server.client(token="agent"), server.client(token="root")
    assert agent.execute("sh", {"script": "pwd; ls"}).output["stdout"] == f"{tmp_path}/workspace\n"

    (tmp_path / "own").rmdir()
    (tmp_path / "own").symlink_to(".")
    with refusal("PERMISSION_DENIED", "holds the server's own files"):
        server.client(token="narrow").execute("echo")
    with refusal("FAILED_PRECONDITION", "of 'narrow' holds the store"):
        root.reload()
    checked = run_cli("check", cwd=tmp_path)
    assert checked.returncode and "of 'narrow' holds the store" in checked.stderr

    store.unlink()
    store.symlink_to("second/k.db")
    server.configure(config + token("narrow", workspace_root="first"))
    with refusal("FAILED_PRECONDITION", "first/k.db, which the server uses"):
        root.reload()
