"""The settings that shape the kernel's behaviour, and how mistakes in them are reported."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from toolkernel import Backoff, RetryPolicy
from toolkernel._shared.artifacts import DEFAULT_MAX_OUTPUT_BYTES
from toolkernel_server.errors import ConfigError, suggestion
from toolkernel_server.units import KIB, MIB

MAX_ATTEMPTS = 100
MAX_SECONDS = 100 * 365 * 86400  # Past this, dates and Durations would overflow.

Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS)]
PositiveSeconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]


class Section(pydantic.BaseModel):
    """A table of the config file."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Limits(Section):
    default_timeout: PositiveSeconds = 60
    approval_timeout: PositiveSeconds = 900
    secrets_timeout: PositiveSeconds = 900
    max_input_bytes: Count = 2 * MIB
    max_input_depth: Annotated[int, Field(gt=0, le=200)] = 100
    max_request_bytes: Annotated[int, Field(gt=0, lt=2**31)] = 32 * MIB
    max_content_bytes: Annotated[int, Field(ge=512)] = 32 * KIB
    max_inline_output_bytes: Count = 256 * KIB
    max_output_bytes: Annotated[int, Field(gt=0, le=1024 * MIB)] = DEFAULT_MAX_OUTPUT_BYTES
    max_batch_calls: Count = 1000
    max_plan_tasks: Count = 10_000
    max_unfinished_calls: Count = 20_000
    max_open_requests: Count = 15_000
    max_open_streams: Count = 5000
    max_unread_bytes: Count = 128 * MIB
    max_id_bytes: Annotated[int, Field(ge=256, le=1000)] = 256
    max_metadata_bytes: Count = 16 * KIB


class RateLimit(Section):
    """At most `calls` starts in any `per` seconds."""

    calls: Count
    per: PositiveSeconds = 1


def _rate_from_number(value: object) -> object:
    if not isinstance(value, int | float) or isinstance(value, bool):
        return value
    if not 0 < value < math.inf:
        raise ValueError("must be more than 0 calls a second")
    calls = max(1, math.floor(value))
    return {"calls": calls, "per": calls / value}


_DEFAULT_RETRY = RetryPolicy()


class Retry(Section):
    attempts: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS)] = _DEFAULT_RETRY.attempts
    backoff: Backoff = _DEFAULT_RETRY.backoff
    base: Seconds = _DEFAULT_RETRY.base
    max: Seconds = _DEFAULT_RETRY.max
    jitter: bool = _DEFAULT_RETRY.jitter


def _retry_from_policy(value: object) -> object:
    return msgspec.structs.asdict(value) if isinstance(value, RetryPolicy) else value


def _check_pointer(pointer: str) -> str:
    if pointer.split("/")[:2] not in (["", "input"], ["", "output"]):
        raise ValueError("must be a JSON pointer that starts with /input or /output")
    return pointer


def _check_input_pointer(pointer: str) -> str:
    if pointer.split("/")[:2] != ["", "input"]:
        raise ValueError("must be a JSON pointer that starts with /input")
    return pointer


class ToolSettings(Section):
    timeout: PositiveSeconds | None = None
    idempotent: bool = False
    read_only: bool = False
    repeats: Literal["refuse", "ask", "run"] = "refuse"
    unique_by: tuple[Annotated[str, AfterValidator(_check_input_pointer)], ...] = ()
    unique_for: PositiveSeconds | None = None
    reconcile: str = ""
    strict: bool = False
    expose_errors: bool = False
    max_concurrency: Count | None = None
    rate_limit: Annotated[RateLimit | None, BeforeValidator(_rate_from_number)] = None
    retry: Annotated[Retry | None, BeforeValidator(_retry_from_policy)] = None
    requires: tuple[str, ...] = ()
    redact: tuple[Annotated[str, AfterValidator(_check_pointer)], ...] = ()
    isolation: Literal["process", "thread", "inline"] | None = None


def resolve_settings(
    name: str, own: Mapping[str, Any], overrides: Mapping[str, ToolSettings]
) -> ToolSettings:
    """Override a tool's own settings with each matching glob's in order, and then its name's."""
    settings = parse(ToolSettings, own, f"the tool {name!r}")
    patterns = [pattern for pattern in overrides if fnmatchcase(name, pattern)]
    for pattern in [*patterns, name] if name in overrides else patterns:
        override = overrides[pattern]
        update = {key: getattr(override, key) for key in override.model_fields_set}
        for key in ("requires", "redact"):  # These add up, so that no glob drops a protection.
            update[key] = tuple(dict.fromkeys(getattr(settings, key) + getattr(override, key)))
        settings = settings.model_copy(update=update)
    implied = {"idempotent": True, "repeats": "run"}
    return settings.model_copy(update=implied) if settings.read_only else settings


_S = TypeVar("_S", bound=Section)


def parse(section: type[_S], data: Mapping[str, Any], where: str = "") -> _S:
    """Read a section, or raise a ConfigError that lists every mistake in it."""
    try:
        return section.model_validate(data)
    except pydantic.ValidationError as error:
        faults = "; ".join(_explain(section, fault) for fault in error.errors())
        raise ConfigError(f"{where}: {faults}" if where else faults) from None


def _explain(section: type[Section], fault: Mapping[str, Any]) -> str:
    path = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        *parents, key = fault["loc"]
        return f"unknown key {path!r}; {suggestion(str(key), _keys_at(section, parents))}"
    if fault["type"] == "missing":
        return f"the key {path!r} is missing"
    message = str(fault["msg"]).removeprefix("Value error, ")
    if fault["type"] == "model_type":  # pydantic's own words would name our class.
        message = "must be a table"
    message = message.replace("Input should", "must", 1)
    return f"{path}: {message}" if path else message


def _keys_at(section: type[Section], path: Sequence[object]) -> Sequence[str]:
    for step in path:
        # A step that is no field is an index, or a key of the user's own such as a tool's name.
        with suppress(KeyError, StopIteration):
            section = next(_sections_in(section.model_fields[str(step)].annotation))
    return list(section.model_fields)


def _sections_in(annotation: object) -> Iterator[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)
