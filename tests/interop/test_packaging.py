"""What users install serves and executes, away from the checkout."""

import subprocess
import sys
from zipfile import ZipFile

import httpx2
import pytest

from tests.support.servers import ROOT

TOOLS = "from toolkernel import tool\n@tool\ndef add(a: int, b: int) -> int:\n    return a + b\n"
OLDEST = ["protobuf==5.29.1"] + [
    f"grpcio{part}==1.71.0" for part in ("", "-health-checking", "-reflection", "-status")
]


def packages_files():
    """These include the console's templates and assets, and the stores' SQL."""
    listing = ["git", "ls-files", "client/toolkernel", "server/toolkernel_server"]
    paths = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    return {path.partition("/")[2] for path in paths}


@pytest.mark.parametrize("source", ["wheel with the oldest grpc", "wheel with the newest", "git"])
def test_an_installed_copy(tmp_path, source):
    # The oldest grpcio has no build for the newest Python, and takes too long to compile.
    python = "python3.11" if "oldest" in source else sys.executable
    subprocess.check_call([python, "-m", "venv", tmp_path / "env"])
    pip, toolkernel = tmp_path / "env/bin/pip", tmp_path / "env/bin/toolkernel"
    if source == "git":
        wanted = [f"git+{ROOT.as_uri()}"]
    else:
        subprocess.check_call([pip, "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT])
        wanted = [*tmp_path.glob("*.whl"), *(OLDEST if "oldest" in source else [])]
        with ZipFile(wanted[0]) as wheel:
            assert packages_files() - set(wheel.namelist()) == set()
    subprocess.check_call([pip, "install", "--quiet", "--no-compile", *wanted])

    (tmp_path / "tools.py").write_text(TOOLS)
    serve = [toolkernel, "serve", "tools.py", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    with subprocess.Popen(serve, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            target, url, _, console = (server.stdout.readline().split()[-1] for _ in range(4))
            call = [toolkernel, "call", "add", '{"a": 2, "b": 3}', "--target", target]
            assert subprocess.check_output(call, cwd=tmp_path, text=True) == "5\n"
            with httpx2.Client(base_url=url, trust_env=False, follow_redirects=True) as browser:
                browser.get(console)
                assert ">add<" in browser.get("/calls").raise_for_status().text
        finally:
            server.terminate()
    assert server.returncode == 0
    subprocess.check_call([toolkernel, "proto", "out"], cwd=tmp_path)
    kernel = "toolkernel/v1/kernel.proto"
    assert (tmp_path / "out" / kernel).read_text() == (ROOT / "proto" / kernel).read_text()
