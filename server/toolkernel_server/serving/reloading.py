"""Has a running server take up its config, and its tools' code, anew.

All that can fail is built first, beside what is in use, so a reload that fails changes nothing.
Reloads take turns, and one that has begun is finished even if whoever asked for it has gone.
"""

import asyncio
import gc
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path

from toolkernel import ReloadReport
from toolkernel_server.assembly import Assembled
from toolkernel_server.auth.authentication import Authenticator
from toolkernel_server.config.environment import exported_afresh
from toolkernel_server.config.loading import Config, Settings
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors import user_modules
from toolkernel_server.processes.workspace_roots import make_default_root

_log = logging.getLogger("toolkernel")

_RELOADED_SERVER_KEYS = {"hooks", "policy"}
_POLL_INTERVAL = 0.2


class Reloader:
    def __init__(
        self,
        config: Config,
        read_config: Callable[[], Config],
        running: Assembled,
        authenticator: Authenticator,
    ) -> None:
        self._config = config
        self._read_config = read_config
        self._running = running
        self._authenticator = authenticator
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[ReloadReport | ConfigError | None]] = set()
        self._is_closed = False

    async def reload(self, by: str) -> ReloadReport:
        """This raises ConfigError."""
        await asyncio.wait([task := self.start(by)])
        outcome = None if task.cancelled() else task.result()
        if not isinstance(outcome, ReloadReport):
            raise outcome or ConfigError("the server is shutting down")
        return outcome

    def start(self, by: str) -> asyncio.Task[ReloadReport | ConfigError | None]:
        """Reload in the background. The log says how it went."""
        return self._in_background(self._in_turn(self._load_all, f"for {by}"))

    def watch_code(self) -> None:
        """From now on, reload the Python tools whenever a file beside their code is saved."""
        self._in_background(self._watch(_stamps()))

    async def close(self) -> None:
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _in_background(
        self, work: Awaitable[ReloadReport | ConfigError | None]
    ) -> asyncio.Task[ReloadReport | ConfigError | None]:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _in_turn(
        self, load: Callable[[], Awaitable[list[str]]], cause: str
    ) -> ReloadReport | ConfigError | None:
        """`load` returns the keys that need a restart."""
        async with self._turn:
            if self._is_closed:
                return None
            before, old = self._tool_names(), self._config.settings
            try:
                needs_restart = await load()
            except ConfigError as error:
                _log.error("the reload %s has changed nothing: %s", cause, error)
                return error
            gc.collect()  # The old modules are cycles, and the server seldom collects by itself.
            after = self._tool_names()
            losses = list(_losses(old, self._config.settings))
            report = ReloadReport(
                replica=f"{socket.gethostname()}, process {os.getpid()}",
                added_tools=tuple(sorted(after - before)),
                removed_tools=tuple(sorted(before - after)),
                needs_restart=tuple(needs_restart),
                warnings=(*map(str, self._running.toolset.audit.findings), *losses),
            )
            _log_report(report, losses, cause)
            return report

    def _tool_names(self) -> set[str]:
        return {spec.name for spec in self._running.kernel.catalog.specs()}

    async def _load_all(self) -> list[str]:
        old, wanted = self._config.settings, self._read_config().settings
        # A file that is being saved can be empty, and that is a valid config.
        if old.are_required and not wanted.are_required:
            raise ConfigError("the config has no credential left; to serve without any, restart")
        if old.executors and not wanted.executors:
            raise ConfigError("the config has no executor left; to serve no tools, restart")
        needs_restart = list(_keys_that_need_a_restart(old, wanted))
        config = self._config._replace(settings=_without_those_keys(old, wanted))
        credentials = Authenticator(config.settings, config.base_dir)
        senders = self._running.webhooks.prepare(config.settings.webhooks)
        make_default_root(config)
        with user_modules.imported_afresh(), exported_afresh():
            await self._running.toolset.load(config)
        self._config = config
        self._authenticator.adopt(credentials)
        self._running.kernel.wake_watchers()  # A stream is checked again at its next message.
        await self._running.webhooks.run_only(senders)
        return needs_restart

    async def _load_code(self) -> list[str]:
        with user_modules.imported_afresh(), exported_afresh():
            await self._running.toolset.load(self._config, python_only=True)
        return []

    async def _watch(self, loaded: dict[Path, object]) -> None:
        seen = loaded
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            earlier, seen = seen, await asyncio.to_thread(_stamps)
            if seen != loaded and seen == earlier:  # The files have stopped changing.
                await self._in_turn(self._load_code, "of the tools' code")
                loaded = seen


def _stamps() -> dict[Path, object]:
    """Whole directories are watched, since the file to mend may be one that failed to import."""
    stamps: dict[Path, object] = {}
    for directory in user_modules.directories():
        for file in directory.glob("*.py"):
            with suppress(OSError):
                status = file.stat()
                stamps[file] = (status.st_mtime_ns, status.st_size)
    return stamps


def _losses(old: Settings, new: Settings) -> Iterator[str]:
    """These may be meant, but a file that was read while it was being saved has them too."""
    if len(new.rules) < len(old.rules):
        yield f"the number of rules has fallen from {len(old.rules)} to {len(new.rules)}"
    before, after = ({each.name for each in (*s.tokens, *s.certificates)} for s in (old, new))
    yield from (f"the credential {name!r} is gone" for name in sorted(before - after))


def _tls_mode(settings: Settings) -> tuple[bool, bool]:
    return settings.tls is not None, bool(settings.tls and settings.tls.client_ca_file)


def _keys_that_need_a_restart(old: Settings, new: Settings) -> Iterator[str]:
    for table in ("server", "limits"):
        before = dict(getattr(old, table))
        for key, value in getattr(new, table):
            if value != before[key] and key not in _RELOADED_SERVER_KEYS:
                yield f"{table}.{key}"
    if _tls_mode(old) != _tls_mode(new):
        yield "tls.client_ca_file" if old.tls and new.tls else "tls"


def _without_those_keys(old: Settings, new: Settings) -> Settings:
    reloaded = {key: getattr(new.server, key) for key in _RELOADED_SERVER_KEYS}
    kept = {
        "server": old.server.model_copy(update=reloaded),
        "limits": old.limits,
        "tls": new.tls if _tls_mode(old) == _tls_mode(new) else old.tls,
    }
    return new.model_copy(update=kept)


def _log_report(report: ReloadReport, losses: list[str], cause: str) -> None:
    """The audit has logged its own findings."""
    for key in report.needs_restart:
        _log.warning("%s has changed, and keeps its old value until a restart", key)
    for warning in losses:
        _log.warning("%s", warning)
    added, removed = len(report.added_tools), len(report.removed_tools)
    message = "the reload %s is done, on this replica alone; tools added: %d, removed: %d"
    _log.info(message, cause, added, removed)
