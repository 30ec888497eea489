"""The distribution toolkernel-client, installed away from the checkout."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.support.servers import ROOT

CALL = """
import importlib.util, sys, toolkernel
assert not importlib.util.find_spec("toolkernel_server")
with toolkernel.Client(sys.argv[1]) as kernel:
    print(kernel.execute("add", {"a": 2, "b": 3}).output)
"""
PIP = [sys.executable, "-m", "pip"]


def protos_in(directory):
    return {f.relative_to(directory): f.read_bytes() for f in directory.rglob("*.proto")}


def install(directory, *wanted):
    """Install into an environment that has nothing else, not even pip."""
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", directory])
    subprocess.check_call([*PIP, "--python", directory / "bin/python", "install", "-q", *wanted])
    return next(directory.glob("lib/*/site-packages"))


@pytest.mark.parametrize(
    "source", [ROOT / "client", f"git+{ROOT.as_uri()}#subdirectory=client"], ids=["path", "git"]
)
def test_it_is_light_and_works_alone(server, tmp_path, source):
    packages = install(env := tmp_path / "env", source)
    assert len(list(packages.glob("*.dist-info"))) <= 8
    assert sum(file.stat().st_size for file in packages.rglob("*")) <= 40e6

    def run(program, *arguments):
        return subprocess.check_output([env / "bin" / program, *arguments], cwd=tmp_path, text=True)

    assert run("python", "-c", CALL, server.address) == "5\n"
    assert "kernel.proto" in run("toolkernel", "proto", "out")
    assert protos_in(tmp_path / "out") == protos_in(ROOT / "proto")


def test_the_two_distributions_agree():
    full, light = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client")
    )
    assert (light["version"], light["requires-python"]) == (
        full["version"],
        full["requires-python"],
    )
    assert set(light["dependencies"]) < set(full["dependencies"])
    extras = light["optional-dependencies"]
    assert set(extras.pop("ag-ui")) <= set(full["dependencies"])  # The server serves AG-UI.
    assert extras.items() <= full["optional-dependencies"].items()


@pytest.mark.parametrize("platform", ["win_amd64", "macosx_14_0_arm64"])
def test_its_dependencies_have_wheels_for_other_systems(tmp_path, platform):
    wanted = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]["dependencies"]
    options = ["--dry-run", "--only-binary=:all:", "--target", tmp_path, "--report", "-", "-q"]
    report = subprocess.check_output([*PIP, "install", "--platform", platform, *options, *wanted])
    assert len(wanted) <= len(json.loads(report)["install"]) <= 7


@pytest.mark.parametrize("change", ["none", "version", "code"])
def test_the_server_names_a_mixed_installation(tmp_path, change):
    copy = tmp_path / "copy"
    for name in ("client/toolkernel", "proto"):
        shutil.copytree(ROOT / name, copy / name)
    project = (ROOT / "client/pyproject.toml").read_text()
    if change == "version":
        project = project.replace('\nversion = "', '\nversion = "9')
    if change == "code":
        (copy / "client/toolkernel/_shared/errors.py").write_text("")
    (copy / "client/pyproject.toml").write_text(project)
    # The check comes before any dependency is imported, so the test needs none.
    install(env := tmp_path / "env", "--no-deps", "--no-compile", ROOT, copy / "client")

    for command in (
        ["toolkernel", "serve"],
        ["python", "-c", "from toolkernel_server import embed"],
    ):
        done = subprocess.run(
            [env / "bin" / command[0], *command[1:]], capture_output=True, cwd=tmp_path, text=True
        )
        assert ("are both installed" in done.stderr) == (change != "none"), done.stderr
