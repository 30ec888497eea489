"""Checks a config's protections against the tools that exist, and against their schemas.

A start, a reload, `embed`, `toolkernel check` and a server's new list of tools all run this one
audit. An error is something that is provably wrong, or a near miss of something right. What merely
fails closed, or cannot be proved, is a warning.

An error that somebody else's server could have caused is remote. It must not stop this server, so
it only has the calls denied of those tools that it leaves unprotected.
"""

from toolkernel_server.catalog.audit import access, rule_tests, rules, settings
from toolkernel_server.catalog.audit.findings import Audit, Finding, Severity
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.config.loading import Settings
from toolkernel_server.policy.enforcer import PolicyEnforcer

__all__ = ["Audit", "Finding", "Severity", "audit"]


def audit(
    config: Settings, catalog: Catalog, policy: PolicyEnforcer, earlier: Audit | None = None
) -> Audit:
    """With an earlier audit of this config, a tool that has lost a protected field is found too."""
    found = Audit(config, catalog, earlier)
    if not (found.tools or catalog.has_remotes):
        found.warn("there are no tools; a config names them under [[executors]]")
    access.check(found)
    settings.check(found)
    for compiled in policy.rules.values():
        rules.check(found, compiled.compiled)
    rule_tests.check(found, policy)
    return found
