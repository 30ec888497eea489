"""Builds all of a config that needs no store: executors, their tools, hooks and policy.

A load builds the new set beside the one in use, and then swaps them with no await in between. So a
load that fails changes nothing, and no call meets half of each. An executor that is replaced stays
open until its last attempt has ended. The audit is part of that step, and of each change to a
server's tools, so no call meets a tool that has not been audited.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple

from toolkernel_server.catalog.audit import Audit, Severity, audit
from toolkernel_server.catalog.sources import Source
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.config.loading import Config
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.host import Host, KeepsSessions
from toolkernel_server.executors.loading import load_object
from toolkernel_server.executors.protocol import Hook, ToolExecutor
from toolkernel_server.executors.registry import create_executors, env_files
from toolkernel_server.policy.enforcer import PolicyEnforcer
from toolkernel_server.policy.protocol import PolicyEngine
from toolkernel_server.policy.rules import rule_evaluators
from toolkernel_server.processes.sandbox.launcher import Launcher
from toolkernel_server.processes.spawner import Spawner
from toolkernel_server.processes.workspace_roots import WorkspaceRoots
from toolkernel_server.redaction.keyring import Keyring, keep_out_of_messages

_log = logging.getLogger("toolkernel")

# A server that takes longer holds up no other's tools. Its own are added when it answers.
_WAIT_FOR_REMOTES = 10.0


class Guards(NamedTuple):
    """What stands around every tool. Each load makes a new one, which marks the calls it judged."""

    hooks: Sequence[Hook]
    policy: PolicyEnforcer


class Toolset:
    def __init__(
        self,
        config: Config,
        executors: Sequence[ToolExecutor],
        hooks: Sequence[Hook],
        policy: PolicyEngine | None,
    ) -> None:
        """These executors and hooks follow the config's, and this policy replaces its engine."""
        self.catalog = Catalog(config.settings.tools, config.settings.limits)
        self.guards = Guards((), PolicyEnforcer())
        self.sources: list[Source] = []
        self.audit = Audit(config.settings, self.catalog, None)
        self.denials: dict[str, str] = {}
        """These tools have lost a protection, so their calls are denied with these reasons."""
        self.spawner = Spawner()
        self._launcher = Launcher()
        self.workspace_roots: WorkspaceRoots
        self._config = config
        # The store stays open where it is, even if its path is a link that comes to lead elsewhere.
        store = config.settings.server.store
        self._store_files = [] if "://" in store else [(config.base_dir / store).resolve()]
        self._own_sources = [Source(each, name := type(each).__name__, name) for each in executors]
        self._own_hooks, self._own_policy = hooks, policy
        self._evaluators = rule_evaluators(self.spawner)
        self._unclosed: list[Source] = []
        self.catalog.relisted.subscribe(self._audit_again)

    async def load(
        self, config: Config, *, python_only: bool = False, refuses: bool = True
    ) -> None:
        """Take up a config, or raise ConfigError and change nothing.

        With `python_only` the config must be the one in use, and only its Python tools are loaded.
        Without `refuses`, every error of the audit is only logged.
        """
        config = config._replace(secret_files=(*self._store_files, *env_files(config)))
        roots = WorkspaceRoots(config)
        guards = Guards(*self.guards) if python_only else self._build_guards(config)
        sources = [each for each in self.sources if python_only and each.kind != "python"]
        try:
            self._create_sources(config, sources, python_only)
            staged = await _stage(config, [*sources, *self._own_sources])
            found = audit(
                config.settings, staged, guards.policy, self.audit if python_only else None
            )
            errors = [str(each) for each in found.findings if each.severity is Severity.ERROR]
            if errors and refuses:
                raise ConfigError("\n".join(errors))
        except BaseException:
            self._retire_all_but(self.sources)
            raise
        self.guards, self.sources, self._config = guards, sources, config
        self.workspace_roots = roots
        self.audit.findings.clear()  # A load says everything anew.
        self._take(found)
        self.catalog.adopt(staged)
        self._retire_all_but(sources)

    async def end_session(self, scope: str, session_id: str) -> None:
        """Stop the processes that hold the session's state."""
        for source in list(self._unclosed):
            if isinstance(source.executor, KeepsSessions):
                await source.executor.end_session(scope, session_id)

    async def close(self) -> None:
        await asyncio.gather(*(source.close() for source in self._unclosed))
        self._evaluators.close()
        await asyncio.gather(self.spawner.close(), self._launcher.close())

    def _audit_again(self) -> None:
        self._take(audit(self._config.settings, self.catalog, self.guards.policy, self.audit))

    def _take(self, found: Audit) -> None:
        for each in found.findings:
            if each not in self.audit.findings:
                is_error = each.severity is not Severity.WARNING
                _log.log(logging.ERROR if is_error else logging.WARNING, "%s", each)
        for name in self.denials.keys() & found.tools.keys() - found.denials.keys():
            _log.info("calls to %r are no longer denied", name)
        self.audit, self.denials = found, found.denials

    def _build_guards(self, config: Config) -> Guards:
        server, engine = config.settings.server, self._own_policy
        hooks = [_load_function("hooks", reference, config) for reference in server.hooks]
        if engine is None and server.policy:
            engine = _load_function("policy", server.policy, config)
        policy = PolicyEnforcer(
            config.settings.rules, engine, self._evaluators, self.catalog.defaults_of
        )
        return Guards([*hooks, *self._own_hooks], policy)

    def _create_sources(self, config: Config, sources: list[Source], python_only: bool) -> None:
        keep_out_of_messages(config.credentials())
        for number, table in enumerate(config.settings.executors, start=1):
            kind = str(table.get("kind", "no kind"))
            if python_only and kind != "python":
                continue
            keyring = Keyring(config.credentials_of(table))
            host = Host(config, self.spawner, self._launcher, keyring)
            with _blame(place := f"executor {number} ({kind})"):
                made = [
                    Source(each, kind, place, keyring) for each in create_executors(table, host)
                ]
            self._unclosed += made
            for source in made:
                sources.append(self._already_connected(source, sources) or source)

    def _already_connected(self, new: Source, taken: Sequence[Source]) -> Source | None:
        """A server whose entry is unchanged keeps its connection, and so any state that it has."""
        if remote := new.remote:
            for old in self.sources:
                if old not in taken and remote.is_same_as(old.remote):
                    return old
        return None

    def _retire_all_but(self, kept: Sequence[Source]) -> None:
        self._unclosed = [source for source in self._unclosed if not source.is_closed]
        for source in self._unclosed:
            if source not in kept:
                source.retire()


@asynccontextmanager
async def open_toolset(
    config: Config,
    executors: Sequence[ToolExecutor] = (),
    hooks: Sequence[Hook] = (),
    policy: PolicyEngine | None = None,
    *,
    refuses: bool = True,
) -> AsyncIterator[Toolset]:
    """Start the executors and list their tools, or raise ConfigError."""
    toolset = Toolset(config, executors, hooks, policy)
    try:
        await toolset.load(config, refuses=refuses)
        yield toolset
    finally:
        await toolset.close()


async def _stage(config: Config, sources: Sequence[Source]) -> Catalog:
    """Return a catalog of the sources' tools, once the servers have had time to list theirs."""
    staged = Catalog(config.settings.tools, config.settings.limits)
    reaching = [asyncio.ensure_future(each.remote.reach()) for each in sources if each.remote]
    try:
        for source in sources:
            if not source.remote:
                with _blame(source.place):
                    staged.add(source, await source.executor.list_tools())
        if reaching:
            await asyncio.wait(reaching, timeout=_WAIT_FOR_REMOTES)
    finally:
        for task in reaching:
            task.cancel()
    staged.add_remotes(sources)
    return staged


def _load_function(key: str, reference: str, config: Config) -> Any:
    with _blame(f"server.{key}"):
        function = load_object(reference, config.base_dir)
        if isinstance(function, type) or not callable(function):
            raise ConfigError(f"{reference} is not a function")
    return function


@contextmanager
def _blame(place: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None
    except Exception as error:  # A plug-in may raise anything.
        raise ConfigError(f"{place}: {type(error).__name__}: {error}") from error
