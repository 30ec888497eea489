"""The Python, the configs and the commands in the docs, run as they stand."""

import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.pages import DOCS, blocks
from tests.support.servers import ROOT, Server, executor
from toolkernel_server.config.loading import read_config
from toolkernel_server.policy.enforcer import PolicyEnforcer

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
# The others start a server or need one of their own, and have tests of their own.
COMMANDS = re.compile(r"^toolkernel (?:call|plan|store) .*", re.MULTILINE)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It has the README's tool and the examples'."""
    home = tmp_path_factory.mktemp("docs")
    shutil.copytree(
        ROOT / "examples/refund", home / "examples/refund", ignore=shutil.ignore_patterns("*.db*")
    )
    shutil.copytree(ROOT / "examples/workspace", home, dirs_exist_ok=True)
    (home / "tools.py").write_text(blocks(PAGES[0], "python")[0])
    config = (
        (home / "examples/refund/toolkernel.toml")
        .read_text()
        .replace("shop.py", "examples/refund/shop.py")
    )
    config += executor("python", module="tools.py") + executor(
        "python", module=ROOT / "examples/tools.py"
    )
    server = Server(home, config, test_tools=False)
    yield server.start()
    server.close()


# The code of agents.md needs the frameworks, so agents/test_page.py runs it.
@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "agents"], ids=lambda p: p.stem)
def test_a_pages_code_runs(server, page, monkeypatch):
    env = os.environ | {"TOOLKERNEL_TARGET": server.address}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    for number, code in enumerate(blocks(page, "python")):
        script = server.directory / f"test_{page.stem}_{number}.py"
        script.write_text(code.replace("127.0.0.1:50051", server.address))
        runner = ["-m", "pytest", "-q"] if "class Test" in code else []
        subprocess.check_call([sys.executable, *runner, script], cwd=server.directory, env=env)
    for command in COMMANDS.findall("".join(blocks(page, "sh"))):
        subprocess.check_call(["sh", "-c", command], cwd=server.directory, env=env)
    for text in blocks(page, "toml"):
        for name in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(name, "v" * 32)
        (file := server.directory / "sample.toml").write_text(text)
        PolicyEnforcer(read_config(file).settings.rules)


def test_every_link_leads_somewhere():
    anchors = defaultdict(set)
    for page in PAGES:
        for heading in re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE):
            anchors[page].add(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-"))
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors[target], (page.name, path, anchor)
