"""What a server knows of a call, besides its status. Every decision is made from the two."""

from datetime import datetime

import msgspec

from toolkernel import RetryPolicy, ToolResult
from toolkernel_server.calls.packaging import Packaging
from toolkernel_server.calls.phases import (
    AttemptSettings,
    Running,
)
from toolkernel_server.calls.repeats import Precedents, Terms


class Clearance(msgspec.Struct, frozen=True):
    """The terms on which the catalog and the policy let a call's tool run."""

    terms: Terms
    timeout: float
    retry: RetryPolicy
    approval_reason: str | None = None
    """If it is set, a person must approve the call first."""
    approval_timeout: float = 0
    defaults_json: str = ""
    """An approver is shown these, if one may be asked."""

    @property
    def settings(self) -> AttemptSettings:
        return self.terms.settings


class Facts(msgspec.Struct, kw_only=True):
    packaging: Packaging
    tool: AttemptSettings | None = None
    """These are the tool's present settings, if the catalog has it."""
    switched_off: ToolResult | None = None
    has_secrets: bool = False
    has_slots: bool | None = None
    """It is None until they have been claimed since the call last slept."""
    verdict: Clearance | ToolResult | None = None
    """It is None until the call has been judged since it last slept."""
    precedents: Precedents | None = None
    """It is None until the store has given them since the call last slept."""
    is_dispatched: bool = False
    """This server stored the start or the question that the phase shows, and is to run it."""
    inherited_at: datetime | None = None
    """If the latest attempt was another server's, this one took the call over then."""
    is_only_server: bool = True
    """The store admits one server at a time, so every earlier one is dead."""
    is_owner: bool = True
    is_draining: bool = False
    is_lease_in_doubt: bool = False

    def is_idempotent(self, attempt: Running) -> bool:
        """An attempt is repeated as idempotent only if the tool was then, and still is."""
        return attempt.settings.idempotent and self.tool is not None and self.tool.idempotent

    def has_reconciler(self, attempt: Running) -> bool:
        name = attempt.settings.reconciler
        return bool(self.tool and self.tool.reconciler if name is None else name)
