"""What the parent of the forked servers does once, so that none of them has to. See forks.py."""

import gc
import os
from importlib import import_module

gc.disable()
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # The command does this before it imports gRPC.
for name in (
    "auth.authentication",
    "auth.jwts",
    "cli.app",
    "executors.command",
    "executors.http.executor",
    "executors.mcp.executor",
    "executors.python.executor",
    "executors.python.signatures",
    "transports.grpc.server",
    "transports.http.server",
):
    import_module(f"toolkernel_server.{name}")
# The first validation builds the config's schema.
import_module("toolkernel_server.config.loading").Settings.model_validate({"server": {}})
gc.freeze()
gc.enable()
