"""Runs the checks of `toolkernel check`."""

import asyncio
import logging
import sys
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import msgspec

from toolkernel_server.auth.authentication import Authenticator
from toolkernel_server.catalog.toolset import open_toolset
from toolkernel_server.config.files import reading
from toolkernel_server.config.loading import Config
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.discovery import RemoteCatalog
from toolkernel_server.executors.host import Reachable, Sandboxable
from toolkernel_server.redaction.keyring import without_credentials
from toolkernel_server.testing import ExecutorContract, Sample
from toolkernel_server.testing.rig import Subject


class Finding(msgspec.Struct):
    subject: str
    fault: str | None = None
    tools: list[str] = msgspec.field(default_factory=list)


class _Samples(msgspec.Struct, forbid_unknown_fields=True):
    succeeds: list[Sample]
    fails: Sample
    blocks: Sample


def check(config: Config, samples_file: Path | None) -> tuple[list[Finding], list[str]]:
    """Return the findings, and the warnings that a server would log. Raises ConfigError."""
    Authenticator(config.settings, config.base_dir)
    samples = _read_samples(samples_file) if samples_file else None
    logging.getLogger().addHandler(log := BufferingHandler(sys.maxsize))
    log.setLevel(logging.WARNING)
    findings = asyncio.run(_reach_executors(config))
    warnings = dict.fromkeys(r.getMessage() for r in log.buffer if r.levelno < logging.ERROR)
    errors = [r.getMessage() for r in log.buffer if r.levelno >= logging.ERROR]
    findings += [Finding("the config", text) for text in errors]
    if samples and not any(finding.fault for finding in findings):
        findings += _run_suite(config, samples)
    for finding in findings:
        finding.fault = finding.fault and without_credentials(finding.fault)
    return findings, list(map(without_credentials, warnings))


async def _reach_executors(config: Config) -> list[Finding]:
    async with open_toolset(config, refuses=False) as toolset:
        findings = []
        for source in toolset.sources:
            place, executor = source.place, source.executor
            fault = await executor.reach() if isinstance(executor, Reachable) else None
            subject = f"{place}, {executor.label}" if isinstance(executor, RemoteCatalog) else place
            if isinstance(executor, Sandboxable) and executor.sandbox:
                subject += f", sandboxed with {executor.sandbox.backend}"
            names = sorted(tool.spec.name for tool in toolset.catalog.tools_of(executor))
            findings.append(Finding(subject, fault, names))
        if count := len(config.settings.rule_tests):
            tally = f"{toolset.audit.tests_passed} of {count} passed"
            has_passed = toolset.audit.tests_passed == count
            findings.append(
                Finding(f"rule tests: {tally}") if has_passed else Finding("rule tests", tally)
            )
        return findings


def _read_samples(path: Path) -> _Samples:
    with reading(path, msgspec.DecodeError) as text:
        samples = msgspec.json.decode(text, type=_Samples)
        if len(samples.succeeds) < 2:
            raise ConfigError('"succeeds" needs two or more calls')
    return samples


def _run_suite(config: Config, samples: _Samples) -> list[Finding]:
    class Suite(ExecutorContract):
        succeeds, fails, blocks = samples.succeeds, samples.fails, samples.blocks
        base_dir = config.base_dir

        def executors(self) -> list[Subject]:
            return list(config.settings.executors)

    findings = []
    tests: dict[str, Any] = {n: t for n, t in vars(ExecutorContract).items() if n[:5] == "test_"}
    for name, test in tests.items():
        findings.append(finding := Finding(name.removeprefix("test_").replace("_", " ")))
        try:
            test(Suite())
        except (AssertionError, TimeoutError) as error:
            finding.fault = str(error) or "it did not finish"
    return findings
