"""The MCP config files of desktop clients."""

import json
from pathlib import Path

import pytest

from tests.executors.test_mcp import ODD
from tests.support.servers import executor, run_cli
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.mcp.desktop import ServersFile

VS_CODE = """{
  // A comment, and https://a.url/in/one
  "inputs": [{"id": "key", "type": "promptString"},],
  "servers": {
    "shop": { /* Another. */
      "type": "stdio", "command": "~/bin/server",
      "args": ["${workspaceFolder}/data", "a//b,]", "$HOME", "${userHome}${/}x", 5,],
      "envFile": "${workspaceFolder}/.env",
      "env": {"KEY": "${env:SHOP_KEY}", "ON": true, "OFF": null},
    },
  },
}"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "${not_again}")

    def read(document, name="mcp.json"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        file = ServersFile(path)
        return {name: table for name in file.names() if (table := file.table_for(name))}

    return read


def test_vs_code(read, tmp_path):
    (tmp_path / ".env").write_text("# Settings\nKEY=lost\nexport FROM_FILE='a b ${x}'\n")
    shop, home = read(VS_CODE, ".vscode/mcp.json")["shop"], Path.home()
    assert shop["command"] == [
        f"{home}/bin/server",
        f"{tmp_path}/data",
        "a//b,]",
        "$HOME",
        f"{home}/x",
        "5",
    ]
    assert shop["env"] == {"KEY": "${not_again}", "FROM_FILE": "a b ${x}", "ON": "true"}
    assert shop["cwd"] == str(tmp_path)


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        (".cursor/mcp.json", {"url": "http://a/mcp", "headers": {"k": "${env:SHOP_KEY}"}}),
        (".gemini/settings.json", {"httpUrl": "http://a/mcp", "headers": {"k": "$SHOP_KEY"}}),
        (
            ".mcp.json",
            {"type": "http", "url": "${UNSET:-http://a}/mcp", "headers": {"k": "${SHOP_KEY}"}},
        ),
        (
            "cline.json",
            {"type": "streamableHttp", "url": "http://a/mcp", "headers": {"k": "${env:SHOP_KEY}"}},
        ),
    ],
)
def test_each_clients_remote_server(read, name, entry):
    table = read({"mcpServers": {"far": entry}}, name)["far"]
    assert (table["url"], table["headers"]) == ("http://a/mcp", {"k": "${not_again}"})


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"env": {"KEY": "${input:key}"}}, r"\$\{input:key\}"),
        ({"args": ["${command:pick}"]}, r"\$\{command:pick\}"),
        ({"env": {"KEY": "${env:UNSET}"}}, "UNSET is not set"),
        ({"envFile": "missing.env"}, "missing.env"),
        ({"excludeTools": "erase"}, "excludeTools must be a list"),
        ({"sandboxEnabled": True}, "sandbox"),
        ({"excludeTool": ["erase"]}, "did you mean 'excludeTools'"),
        ({"enabled_tools": ["read"]}, "did you mean 'enabledTools'"),
        ({"disable": True}, "did you mean 'disabled'"),
        ({"blockedTools": ["erase"]}, "write includeTools or excludeTools"),
    ],
)
def test_what_cannot_be_done_is_named(read, entry, cause):
    with pytest.raises(ConfigError, match=cause):
        read({"mcpServers": {"shop": {"command": "server", **entry}}})


WITH_ENV_FILE = {"mcpServers": {"shop": {"command": "server", "envFile": "app.env"}}}


def test_an_env_file_is_expanded(read, tmp_path):
    lines = ["HOST=db", "URL=postgres://${HOST}:${UNSET:-5432}/app", 'KEY="${SHOP_KEY} pa$word"']
    (tmp_path / "app.env").write_text("\n".join([*lines, "TEXT=$${HOST}", "EMPTY="]))
    assert read(WITH_ENV_FILE)["shop"]["env"] == {
        "HOST": "db",
        "URL": "postgres://db:5432/app",
        "KEY": "${not_again} pa$word",
        "TEXT": "${HOST}",
        "EMPTY": "",
    }


@pytest.mark.parametrize("line", ["KEY: hush", 'KEY="hush', "hush", "=hush", "KEY=hush${UNSET}"])
def test_a_line_of_an_env_file_that_cannot_be_used_is_named(read, tmp_path, line):
    (tmp_path / "app.env").write_text(f"A=1\n\n\n{line}\nB=2\n")
    with pytest.raises(ConfigError, match=r"app\.env: line 4") as refusal:
        read(WITH_ENV_FILE)
    assert "hush" not in str(refusal.value)


def test_a_number_stays_as_typed_and_a_repeated_key_is_refused(read):
    entry = '{"command": "server", "args": [1.10, 1e3]}'
    assert read(f'{{"servers": {{"a": {entry}}}}}')["a"]["command"] == ["server", "1.10", "1e3"]
    with pytest.raises(ConfigError, match="'a' is given twice"):
        read(f'{{"servers": {{"a": {entry}, "a": {{"command": "other"}}}}}}')


@pytest.mark.parametrize("top", [{"excludeTool": ["erase"]}, {"mcp": {"exclude": ["shop"]}}])
def test_a_near_miss_at_the_top_of_the_file_leaves_its_servers_out(read, top):
    with pytest.raises(ConfigError, match="did you mean 'exclude"):
        read({"mcpServers": {"shop": {"command": "server"}}, **top})


def test_no_restriction_is_ignored_in_silence(tmp_path):
    odd = {"command": ODD[0], "args": ODD[1:]}
    servers = {
        "a": odd | {"includeTools": ["fs.read", "untyped", "fs_read"], "excludeTools": ["untyped"]},
        "b": odd
        | {"tools": ["*"], "disabledTools": ["untyped", "recur*", "n" * 100], "readOnly": True},
        "off": odd | {"enabled": False},
        "barred": odd,
    }
    document = {"mcpServers": servers, "mcp": {"excluded": ["barred"]}}
    (tmp_path / "mcp.json").write_text(json.dumps(document))
    (tmp_path / "toolkernel.toml").write_text(
        executor("mcp", servers_file="mcp.json", exclude=["fs_read"])
    )
    report = json.loads(run_cli("check", "--json", cwd=tmp_path).stdout)
    assert [finding["tools"] for finding in report["findings"]] == [["a.fs.read"], ["b.fs.read"]]
    assert any("'b' are not applied: readOnly" in warning for warning in report["warnings"])
