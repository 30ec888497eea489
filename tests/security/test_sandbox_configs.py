"""The configs that no sandbox could make safe. tests/interop/sandbox has those that work."""

import sys

import pytest

from tests.support.servers import executor, table, token
from toolkernel_server import ConfigError
from toolkernel_server.catalog.toolset import open_toolset
from toolkernel_server.config.loading import read_config
from toolkernel_server.processes.sandbox import paths

OWN = 'server.workspace_root = "ws"\n'


def sh(sandbox=True, **keys):
    return executor("command", name="sh", argv=["sh"], sandbox=keys or sandbox)


def tenants(first, second):
    return token("a", "a", workspace_root=first) + token("b", "b", workspace_root=second)


def jwt(**keys):
    return table("[jwt]", issuer="i", audience="a", scope_claim="org", secret="s" * 32, **keys)


REFUSED = [
    (sh(), "holds the store.*set workspace_root"),
    ('server.store = "ws/k.db"\n' + OWN + sh(), "holds the store"),
    ('server.store = "ws/link/k.db"\n' + OWN + sh(), "holds the store"),
    ('server.store = "../k.db"\n' + sh(), "holds the config"),
    ('server.listen = "unix:ws/k.sock"\n' + OWN + sh(), "holds the server's socket"),
    (OWN + sh() + executor("python", module="ws/own.py"), "ws/own.py, which the config names"),
    (OWN + sh(write=["."]), "sandbox.write.*holds the store"),
    (OWN + sh(write=[sys.prefix]), "Python environment"),
    (OWN + sh(read=["ws/link"]), "holds the symbolic link"),
    (OWN + sh(read=["missing"]), "sandbox.read: .*missing does not exist"),
    (OWN + sh(network=True), r"approve its own next call; add \[\[tokens"),
    (OWN + sh() + tenants("", ""), "a workspace_root of their own"),
    (OWN + sh() + tenants("ws", "ws/inner"), "none inside another"),
    (OWN + sh(write=["ws/inner"]) + tenants("ws", "data"), "workspaces of the scope 'a'"),
    (OWN + sh() + jwt(), "a JWT can name any scope"),
    (OWN + sh() + jwt(workspace_root="{scope}"), "holds the store"),
    (sh() + jwt(workspace_root="ws/{scope}") + token("a", workspace_root="ws"), "each other's"),
    (OWN + sh("yes"), "must be true, false or a table"),
    (OWN + sh(netwrk=True), "did you mean 'network'"),
    (OWN + executor("mcp", url="http://127.0.0.1/", sandbox=True), "not a url"),
    (
        'server.store = "postgresql://"\n' + executor("mcp", command=["x"], affinity="session"),
        "affinity cannot be used with PostgreSQL",
    ),
]


@pytest.mark.parametrize(("config", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
async def test_a_refusal_says_how_to_mend_it(tmp_path, config, cause):
    for folder in ("ws/inner", "data"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "ws/own.py").touch()
    (tmp_path / "ws/link").symlink_to("../data")
    (file := tmp_path / "toolkernel.toml").write_text(config)
    with pytest.raises(ConfigError, match=cause):
        async with open_toolset(read_config(file)):
            pass


async def test_no_sandbox_may_write_the_folder_of_temporary_folders(tmp_path, monkeypatch):
    for folder in ("ws", "tmp"):
        (tmp_path / folder).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    (file := tmp_path / "toolkernel.toml").write_text(OWN + sh(write=["tmp"]))
    with pytest.raises(ConfigError, match="every sandbox's temporary folder"):
        async with open_toolset(read_config(file)):
            pass


def test_a_folder_is_replaced_by_all_of_it_that_is_not_hidden(tmp_path):
    for name in ("a/k.db", "a/k.db-wal", "a/code.py", "b/deep/file", "t/acme/x", "t/rival/x"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    hidden = [f"{tmp_path}/a/k.db*", f"{tmp_path}/t/*"]
    assert set(paths.without(str(tmp_path), hidden)) == {f"{tmp_path}/a/code.py", f"{tmp_path}/b"}
    assert not list(paths.without(f"{tmp_path}/t/acme/x", hidden))


def test_a_path_that_has_become_a_link_is_not_opened(tmp_path):
    (tmp_path / "workspace").symlink_to(tmp_path)
    with pytest.raises(PermissionError):
        paths.open_exactly(f"{tmp_path}/workspace")
