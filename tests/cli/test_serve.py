"""Starting a server, and the messages for what keeps it from starting."""

import pytest

from tests.support.servers import Server, rule, run_cli

TOOL = "from toolkernel import tool\n@tool\ndef greet(name: str) -> str:\n    return 'hi ' + name\n"
PYTHON = '[[executors]]\nkind = "python"\nmodule = "tools.py"\n'


@pytest.mark.parametrize(
    ("config", "source", "cause"),
    [
        (
            "[server]\nlisten_on = 'x'",
            TOOL,
            "unknown key 'server.listen_on'; did you mean 'listen'?",
        ),
        ("[tools.greet]\ntimeuot = 1", TOOL, "did you mean 'timeout'?"),
        ("[tools.greet]\ntimeout = -1", TOOL, "tools.greet.timeout: must be greater than 0"),
        ("[server\n", TOOL, "line 1"),
        ("[server]\nstore = '${NOT_SET_ANYWHERE}'", TOOL, "NOT_SET_ANYWHERE is not set"),
        ("[server]\nlisten = '50051'", TOOL, "HOST:PORT"),
        ("[server]\nlisten = '0.0.0.0:0'", TOOL, "--allow-anonymous"),
        ("[server]\nhttp_listen = '0.0.0.0:0'", TOOL, "--allow-anonymous"),
        ("[server]\nhttp_origins = ['app.example']", TOOL, "must be a scheme and a host"),
        ("[server]\nlisten = 'unix:s'\nworkspace_root = 'absent'", TOOL, "is not a directory"),
        ('[[executors]]\nkind = "pyton"', TOOL, "did you mean 'python'?"),
        (PYTHON + "modul = 1", TOOL, "executor 1 (python): unknown key 'modul'"),
        (PYTHON * 2, TOOL, "two tools are named 'greet'"),
        (PYTHON, "\nimport absent_package", "No module named 'absent_package' (tools.py, line 2)"),
        (PYTHON, "def (:", "SyntaxError"),
        (PYTHON, "x = 1", "no function that is marked with @tool"),
        (PYTHON, TOOL.replace("@tool", "@tool(timout=1)"), "did you mean 'timeout'?"),
        (PYTHON, "import os; os.environ['PYTEST_VERSION']\n" + TOOL, "executor's `env`"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, config, source, cause):
    (tmp_path / "toolkernel.toml").write_text(config)
    (tmp_path / "tools.py").write_text(source)
    listen = [] if "\nlisten =" in config else ["--listen", "127.0.0.1:0"]
    done = run_cli("serve", *listen, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert cause in done.stderr


def test_a_file_of_tools_needs_no_config(tmp_path):
    (tmp_path / "json.py").write_text(TOOL)  # Its name hides nothing that the server imports.
    (directory := tmp_path / "elsewhere").mkdir()
    server = Server(directory, "not even TOML")
    try:
        client = server.start("../json.py", "--no-config").client()
        assert client.execute("greet", {"name": "x"}).output == "hi x"
    finally:
        server.close()


@pytest.mark.slow
def test_a_file_of_tools_is_served_under_the_config_that_is_there(start_server, tmp_path):
    (tmp_path / "shop.py").write_text(TOOL)
    config = rule('tool == "greet"', "deny")
    server = start_server(config, directory=tmp_path, arguments=["shop.py"], test_tools=False)
    assert server.client().execute("greet", {"name": "x"}).error.kind == "denied"
    (tmp_path / "other").mkdir()
    (tmp_path / "other/toolkernel.toml").touch()
    assert "could be the config" in run_cli("check", "../shop.py", cwd=tmp_path / "other").stderr


def test_paths_follow_the_config_however_it_was_saved(start_server, tmp_path):
    (home := tmp_path / "café #1").mkdir()
    (home / "tööls.py").write_text(TOOL)
    config = PYTHON.replace("tools.py", "${MODULE}")
    (home / "my.toml").write_text(config, encoding="utf-8-sig", newline="\r\n")
    server = start_server(arguments=["--config", home / "my.toml"], env={"MODULE": "tööls.py"})
    assert server.client().execute("greet", {"name": "x"}).output == "hi x"
    assert (home / "toolkernel.db").exists()


def test_an_empty_config_is_not_passed_in_silence(tmp_path):
    (tmp_path / "toolkernel.toml").touch()
    assert "there are no tools" in run_cli("check", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("name", "saved", "sign"),
    [
        ("plán.yaml", "\ufefftasks:\r\n- {id: é, tool_name: echo}\r\n".encode(), "é: succeeded"),
        ("plan.yaml", "tasks: []".encode("utf-16"), "plan.yaml is not UTF-8 text"),
        ("plan.yaml", b"", "a plan is a mapping with `tasks`"),
        ("plan.json", b'{"tasks": [],}', "plan.json is not JSON"),
    ],
)
def test_a_plan_file_works_or_says_why_not(server, tmp_path, name, saved, sign):
    (tmp_path / name).write_bytes(saved)
    assert sign in server.cli("plan", "run", tmp_path / name).stderr


def test_a_port_that_is_taken_is_found_before_anything_is_touched(server, tmp_path):
    (tmp_path / "tools.py").write_text("open('imported', 'w')\n" + TOOL)
    done = run_cli("serve", "tools.py", "--listen", server.address, cwd=tmp_path)
    assert (done.returncode, "already in use" in done.stderr) == (2, True)
    assert [file.name for file in tmp_path.iterdir()] == ["tools.py"]
