"""The config's [[rules]] and [[rule_tests]] tables."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from toolkernel_server.config.credentials import DEFAULT_SCOPE, check_scope
from toolkernel_server.config.settings import Count, PositiveSeconds, Section


class Rule(Section):
    when: str
    effect: Literal["allow", "approve", "deny"]
    phase: Literal["pre", "post"] = "pre"
    reason: str = ""
    expires_in: PositiveSeconds | None = None
    timeout: PositiveSeconds | None = None
    max_attempts: Count | None = None


class Context(Section):
    """The fields of an ExecutionContext, which are all that a rule can read of it."""

    session_id: str = ""
    turn: int = 0
    caller_id: str = ""
    workspace: str = ""
    capabilities: list[str] = Field(default_factory=list)
    allowed_tools: list[str] = Field(default_factory=list)
    tags: dict[str, str] = Field(default_factory=dict)
    assistant_message: str = ""
    metadata: dict[str, str] = Field(default_factory=dict)


def _check_input(input: object) -> object:
    if not isinstance(input, dict | str):
        raise ValueError("must be a table, or a string of JSON")
    return input


class RuleTest(Section):
    tool: str
    expect: Literal["allow", "approve", "deny"]
    name: str = ""
    input: Annotated[dict[str, Any] | str, BeforeValidator(_check_input)] = Field(
        default_factory=dict
    )
    """A string is the JSON as a model would send it."""
    scope: Annotated[str, AfterValidator(check_scope)] = DEFAULT_SCOPE
    context: Context = Field(default_factory=Context)
    output: Any = None
    """With it, the test is of the `post` rules."""
    reason: str | None = None

    @model_validator(mode="after")
    def _check_phase(self) -> Self:
        if self.output is not None and self.expect == "approve":
            raise ValueError("with an output, a test can only expect allow or deny")
        return self
