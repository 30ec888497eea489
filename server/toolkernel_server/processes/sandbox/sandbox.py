"""One executor's sandbox: checked against the config once, and then applied to each process."""

import errno
import glob
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from toolkernel_server.config.loading import Config
from toolkernel_server.errors import ConfigError
from toolkernel_server.processes.sandbox import needs, paths
from toolkernel_server.processes.sandbox.launcher import Launcher
from toolkernel_server.processes.sandbox.layout import Layout
from toolkernel_server.processes.sandbox.options import SandboxOptions
from toolkernel_server.processes.sandbox.request import Request
from toolkernel_server.processes.spawner import Child, Start, minimal_environment

_REMEDIES = {
    "bubblewrap": "install bubblewrap 0.10 or later and allow user namespaces",
    "landlock": "use Linux 6.12 or later with Landlock on",
}


class Sandbox:
    def __init__(
        self, options: SandboxOptions, config: Config, launcher: Launcher, needed: Iterable[Path]
    ) -> None:
        """The program needs to read `needed`. This raises ConfigError."""
        if options.network and not config.settings.are_required:
            raise ConfigError(
                "with sandbox.network and no credentials, a tool could call the kernel and approve "
                "its own next call; add [[tokens]], or turn the network off"
            )
        self._options = options
        self._launcher = launcher
        self._layout = layout = Layout(config)
        read = _existing("read", options.read, config.base_dir)
        write = _existing("write", options.write, config.base_dir)
        layout.files.add_links([*read, *write])
        layout.check_workspace_roots()
        writable, links = _resolve(write)
        for path in writable:
            layout.check_writable(path)
        system, system_links = _resolve(needs.of_the_system(options.network))
        system = _without_the_configs_folder(system, config.base_dir)
        readable, more_links = _resolve([*read, *needed])
        readable = paths.outermost([*system, *readable])
        self._request = Request(
            program="",
            argv=(),
            env={},
            cwd=None,
            descriptors=(),
            bubblewrap=None,
            read=readable,
            write=writable,
            links=links | system_links | more_links,
            hidden={path: near for path in readable if (near := layout.hidden_near(path))},
            secrets=layout.files.secrets,
            network=options.network,
            memory_bytes=options.memory_bytes,
            max_processes=options.max_processes,
            max_file_bytes=options.max_file_bytes,
        )
        self._inherited = self._inherited_environment()
        self.backend = self._choose_backend()

    @property
    def tool_settings(self) -> dict[str, str]:
        """Without network a tool only changes files, so a model may rerun a test that timed out."""
        return {} if self._options.network else {"repeats": "run"}

    @classmethod
    def around(
        cls,
        options: SandboxOptions,
        config: Config,
        launcher: Launcher,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
    ) -> "Sandbox":
        """The program may read itself, its installation and the files among its arguments."""
        search_path = _search_path(env)
        program = _find(argv[0], search_path, cwd)
        files = [cwd / each for each in argv[1:] if os.path.isfile(cwd / each)]
        own = needs.of_a_program(Path(program), search_path) if program else ()
        return cls(options, config, launcher, [*own, *files])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sandbox):
            return False
        return (self._request, self._layout.roots) == (other._request, other._layout.roots)

    def starter(self, scope: str, workspace: str) -> Start:
        """Without a workspace, the program runs for no call, as when it lists its tools."""
        return partial(self._start, scope, workspace)

    async def _start(
        self,
        scope: str,
        workspace: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str | Path | None = None,
        stdin: int = subprocess.DEVNULL,
        stdout: int | None = None,
        stderr: int | None = None,
        pass_fds: Sequence[int] = (),
    ) -> Child:
        if workspace:
            self._layout.check_workspace(scope, workspace)
        if not (program := _find(argv[0], _search_path(env), Path(cwd or "/"))):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        request = self._request._replace(
            program=program,
            argv=[program, *argv[1:]],
            env=self._inherited | dict(env),
            cwd=os.path.realpath(cwd) if cwd else workspace or None,
            write=[*self._request.write, *filter(None, [workspace])],
        )
        piped = [n for n, each in enumerate((stdin, stdout, stderr)) if each == subprocess.PIPE]
        return await self._launcher.start(request, piped, pass_fds)

    def _inherited_environment(self) -> dict[str, str]:
        """Under Landlock, a program that cannot be read would hide a later one on the PATH."""
        env = {k: v for k, v in minimal_environment().items() if k not in ("HOME", "TMPDIR")}
        reachable = [*self._request.read, *self._request.links]
        folders = env.get("PATH", os.defpath).split(os.pathsep)
        kept = [each for each in folders if any(paths.holds(path, each) for path in reachable)]
        return env | {"PATH": os.pathsep.join(kept) or os.defpath}

    def _choose_backend(self) -> str:
        faults = {}
        for backend in [self._options.backend] if self._options.backend else _REMEDIES:
            if not (fault := self._try(backend)):
                return backend
            faults[backend] = fault
        causes = "; ".join(f"{backend}: {fault}" for backend, fault in faults.items())
        remedy = ", or ".join(_REMEDIES[backend] for backend in faults)
        raise ConfigError(f"no sandbox works here ({causes}); {remedy}")

    def _try(self, backend: str) -> str | None:
        """Switch to this backend. Return why it does not work, if it does not."""
        bwrap = shutil.which("bwrap") if backend == "bubblewrap" else None
        if backend == "bubblewrap" and not bwrap:
            return "bwrap is not on the PATH"
        self._request = self._request._replace(bubblewrap=bwrap and os.path.abspath(bwrap))
        if (trial := (bwrap, self._options.network)) in self._launcher.passed_trials:
            return None
        true, usual = shutil.which("true", path=os.defpath) or "true", SandboxOptions()
        request = self._request._replace(program=true, argv=[true], memory_bytes=usual.memory_bytes)
        if not (fault := self._launcher.try_out(request)):
            self._launcher.passed_trials.add(trial)
        return fault


def _existing(key: str, names: Iterable[str], base_dir: Path) -> list[Path]:
    found = [base_dir / os.path.expanduser(name) for name in names]
    for path in found:
        if not os.path.exists(path):
            raise ConfigError(f"sandbox.{key}: {path} does not exist")
    return found


def _resolve(wanted: Iterable[Path]) -> tuple[list[str], dict[str, str]]:
    resolved = [paths.resolve(str(path)) for path in wanted if os.path.exists(path)]
    links = {link: target for _, each in resolved for link, target in each.items()}
    return [real for real, _ in resolved], links


def _without_the_configs_folder(system: list[str], base_dir: Path) -> list[str]:
    """An application in /usr/src/app is no part of the system, and may keep secrets there."""
    folder = os.path.realpath(base_dir)
    if any(paths.holds(folder, path) for path in system):
        return system
    return [part for path in system for part in paths.without(path, [glob.escape(folder)])]


def _search_path(env: Mapping[str, str]) -> str:
    return (minimal_environment() | dict(env)).get("PATH", os.defpath)


def _find(program: str, search_path: str, cwd: Path) -> str | None:
    found = shutil.which(str(cwd / program) if "/" in program else program, path=search_path)
    return found and os.path.abspath(found)
