"""What the parent of the forked servers does once, so that none of them has to. See forks.py."""

import gc
import os
from importlib import import_module

gc.disable()
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # The command does this before it imports gRPC.
for name in (
    "pytest",  # multiprocessing runs the main script's imports in each fork.
    "opentelemetry.trace",
    "soak.deployment",
    "tests.support.commit_switch",
    "tests.support.forks",
    "toolkernel_server.api.authentication",
    "toolkernel_server.api.jwts",
    "toolkernel_server.cli.app",
    "toolkernel_server.executors.command",
    "toolkernel_server.executors.mcp.executor",
    "toolkernel_server.executors.python.executor",
    "toolkernel_server.executors.python.signatures",
    "toolkernel_server.transports.grpc.server",
    "toolkernel_server.transports.http.server",
):
    import_module(name)
# The first validation builds the config's schema.
import_module("toolkernel_server.config.loading").Settings.model_validate({"server": {}})
gc.freeze()
gc.enable()
