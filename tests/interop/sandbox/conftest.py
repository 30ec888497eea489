import os
import shutil
import sys

import pytest

from tests.support import stateful_tools, unprivileged
from tests.support.servers import Server, executor, token

USERS = ["root", "nobody"] if os.getuid() == 0 else ["own user"]
MCP = [sys.executable, "mcp_server.py", "stdio"]
SH = ["sh", "-c", "{script}"]


@pytest.fixture(
    scope="module",
    params=[(backend, user) for backend in ("bubblewrap", "landlock") for user in USERS],
    ids=" as ".join,
)
def server(request, tmp_path_factory):
    """Two tenants. The tool `wide` is allowed to read all that a config can allow."""
    backend, user = request.param
    home = tmp_path_factory.mktemp("sandbox")
    for folder in ("tenants/acme/a", "tenants/acme/b", "tenants/rival", "cache", "docs"):
        (home / folder).mkdir(parents=True)
    for file in ("tenants/rival/plans", ".env", "notes", "docs/manual", "toolkernel.toml.bak"):
        (home / file).write_text("readable")
    (home / "reviewer.token").write_text("reviewer")
    shutil.copy(stateful_tools.__file__, home / "stateful.py")
    shutil.copy(stateful_tools.__file__.replace("stateful_tools", "mcp_sdk_server"), home / MCP[1])

    def box(**keys):
        return {"backend": backend, **keys}

    small = box(memory_bytes=200_000_000, max_processes=8, max_file_bytes=10_000)
    wide = box(read=["/", "."], write=["cache"], network=True)
    config = "".join(
        [
            *(token(name, name, workspace_root=f"tenants/{name}") for name in ("acme", "rival")),
            token("colleague", workspace_root="tenants/acme"),
            '[[tokens]]\nname = "reviewer"\ntoken_file = "reviewer.token"\nroles = ["approve"]\n',
            executor("command", name="sh", argv=SH, sandbox=box()),
            executor("command", name="wide", argv=SH, sandbox=wide),
            executor("command", name="small", argv=SH, sandbox=small),
            executor("command", name="traced", argv=SH, env={"LD_DEBUG": "files"}, sandbox=box()),
            executor("python", module="stateful.py", sandbox=small),
            executor("mcp", command=MCP, prefix="mcp.", sandbox=box()),
        ]
    )
    server = Server(home, config, test_tools=False, listen=f"unix:{home}/kernel.sock")
    server.backend = backend
    if user == "nobody":
        server.wrapper = [sys.executable, unprivileged.__file__]
        for path in [home, *home.rglob("*")]:
            os.chown(path, unprivileged.NOBODY, unprivileged.NOBODY)
    yield server.start()
    server.close()
