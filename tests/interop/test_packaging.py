"""What users install serves and executes, away from the checkout."""

import subprocess
import sys

import pytest

from tests.support.servers import ROOT

TOOLS = "from toolkernel import tool\n@tool\ndef add(a: int, b: int) -> int:\n    return a + b\n"
OLDEST = ["protobuf==5.29.1"] + [
    f"grpcio{part}==1.71.0" for part in ("", "-health-checking", "-reflection", "-status")
]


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
    subprocess.check_call([pip, "install", "--quiet", "--no-compile", *wanted])

    (tmp_path / "tools.py").write_text(TOOLS)
    serve = [toolkernel, "serve", "tools.py", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            target = server.stdout.readline().split()[-1]
            call = [toolkernel, "call", "add", '{"a": 2, "b": 3}', "--target", target]
            assert subprocess.check_output(call, cwd=tmp_path, text=True) == "5\n"
        finally:
            server.terminate()
    assert server.returncode == 0
    subprocess.check_call([toolkernel, "proto", "out"], cwd=tmp_path)
    kernel = "toolkernel/v1/kernel.proto"
    assert (tmp_path / "out" / kernel).read_text() == (ROOT / "proto" / kernel).read_text()
