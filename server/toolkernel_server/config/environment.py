"""The server's own environment, kept apart from what executors have added to it.

A tool that runs in the server reads `os.environ`, so its executor's `env` has to go there. Such a
variable fills no placeholder, reaches no child process, and goes when a reload no longer sets it.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from toolkernel_server.errors import ConfigError

_exported: set[str] = set()
_left_from_last_load: set[str] = set()


def own_environment(names: Iterable[str] = os.environ) -> dict[str, str]:
    return {n: os.environ[n] for n in names if n in os.environ and n not in _exported}


def export(env: Mapping[str, str], module: str) -> None:
    """Give an executor's variables to its tools that run in this process. Raises ConfigError."""
    for name, value in env.items():
        if name not in os.environ or name in _left_from_last_load:
            _exported.add(name)
            _left_from_last_load.discard(name)
            os.environ[name] = value
        elif os.environ[name] != value:
            raise ConfigError(
                f"env sets {name}, but {module} has tools that run in the server, where {name} has "
                'another value; give those tools isolation = "process"'
            )


@contextmanager
def exported_afresh() -> Iterator[None]:
    """Keep only what the block exports, or else, if it fails, only what was there before."""
    before = {name: os.environ[name] for name in _exported if name in os.environ}
    _left_from_last_load.update(before)
    try:
        yield
    except BaseException:
        _withdraw(_exported - before.keys())
        os.environ.update(before)
        raise
    else:
        _withdraw(_left_from_last_load)
    finally:
        _left_from_last_load.clear()


def _withdraw(names: Iterable[str]) -> None:
    for name in names:
        _exported.discard(name)
        os.environ.pop(name, None)
