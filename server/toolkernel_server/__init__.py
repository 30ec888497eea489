"""The toolkernel server.

The names in `__all__` and `toolkernel_server.testing` are the public API. Every other module is
private, and may change in any release.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# gRPC reads this as it loads. Its fork handlers can crash a child before it reaches exec.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

if TYPE_CHECKING:
    from toolkernel_server.embedding import embed
    from toolkernel_server.errors import ConfigError
    from toolkernel_server.executors.protocol import (
        AttemptContext,
        ExecutorHost,
        Hook,
        Proceed,
        ToolDefinition,
        ToolExecutor,
    )
    from toolkernel_server.policy.protocol import PolicyDecision, PolicyEngine, PolicyQuery

__all__ = [
    "AttemptContext",
    "ConfigError",
    "ExecutorHost",
    "Hook",
    "PolicyDecision",
    "PolicyEngine",
    "PolicyQuery",
    "Proceed",
    "ToolDefinition",
    "ToolExecutor",
    "embed",
]

# Worker processes and the command line's client commands import this package, and need none of it.
_LAZY = dict.fromkeys(__all__, "executors.protocol") | {
    "ConfigError": "errors",
    **dict.fromkeys(["PolicyDecision", "PolicyEngine", "PolicyQuery"], "policy.protocol"),
    "embed": "embedding",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from toolkernel_server.installation import mixed_installation

        if name == "embed" and (fault := mixed_installation()):
            raise ImportError(fault)
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
