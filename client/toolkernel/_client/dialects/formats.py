"""What a provider's module reads from a reply, and what it is given to write the answer."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from toolkernel._client.dialects.media import Attachment
from toolkernel._client.dialects.rounding import flag_rounded
from toolkernel._shared.calls import ToolSpec

Json = dict[str, Any]


class ModelCall(NamedTuple):
    """A tool call as the model wrote it. Its id and its name may be empty or None."""

    id: Any
    name: Any
    input: Any
    is_cut_short: bool = False
    """The model was stopped before it had finished the call, so the input may lack a part."""
    source: Mapping[str, Any] = {}
    """This is the reply's own entry for the call, if the answer depends on it."""

    @property
    def input_text(self) -> str:
        if isinstance(self.input, str):
            return self.input
        return flag_rounded(json.dumps(self.input or {}))


class Reply(NamedTuple):
    calls: Sequence[ModelCall]
    id: Any = None


class Answer(NamedTuple):
    call: ModelCall
    text: str
    is_error: bool
    media: Sequence[Attachment]
    caption: str
    """This text introduces the media where they have to be sent apart from the result."""


class Format(NamedTuple):
    define_tools: Callable[[Sequence[ToolSpec]], list[Json]]
    read_reply: Callable[[Any, str | None], Reply]
    """It takes a reply, and the stop reason to use if the reply has none. It raises LookupError,
    TypeError or AttributeError for what is not a reply in this format."""
    write_answers: Callable[[Sequence[Answer]], list[Json]]


def plain(value: Any) -> Any:
    """Convert the pydantic models that the vendors' SDKs return into plain data."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return value.model_dump() if hasattr(value, "model_dump") else value


def refuse_other_dialects(entry: Json, *foreign_keys: str) -> None:
    """Raise if the entry has another provider's keys, because its calls would go unanswered."""
    if any(entry.get(key) for key in foreign_keys):
        raise TypeError("the reply is in another dialect")
