"""Tells whether a model finished writing a call, and keeps one that it did not from running.

A model can be stopped in the middle of a call, as by a limit on tokens or by a broken stream. The
providers' SDKs parse even half of an input, and a blank one counts as {}, so the tool would run
with its defaults in place of what is missing. A call is known to be whole if the reply goes on
after it, if its input is JSON text, or if the reply's stop reason is a normal end.
"""

import re

import msgspec

# Gateways pass one provider's words on in another's format, so all dialects share this list.
# Merging a stream's chunks can repeat the word, as in "stopstop".
_NORMAL_END = re.compile(
    "(tool_use|tool_calls?|function_call|stop|stop_sequence|end_turn|pause_turn"
    "|completed?|eos|eos_token)+",
    re.IGNORECASE,
)


def is_normal_end(stop_reason: str) -> bool:
    return bool(_NORMAL_END.fullmatch(stop_reason))


def shows_its_end(input: object) -> bool:
    """Return whether the kernel would notice a cut in this input, since half of JSON is invalid."""
    return isinstance(input, str) and bool(input.strip())


def is_last_call_cut(input: object, stop_reason: str | None) -> bool:
    """Judge a call that is the last thing in its reply. Raise ValueError if that cannot be done."""
    if shows_its_end(input):
        return False
    if not stop_reason:
        raise ValueError(
            "no call was run, because the reply does not say why the model stopped, and its last "
            "call may have been cut short; pass the provider's whole response, or its reason as "
            "`stop_reason`"
        )
    return not is_normal_end(stop_reason)


def unclosed(text: str) -> str:
    """Return a text that no tool accepts as its input, and that is as near to `text` as can be.

    The server records such a call and answers it with an error, as it does any bad input.
    """
    try:
        msgspec.json.decode(text.encode(errors="backslashreplace"))
    except (msgspec.DecodeError, RecursionError):
        return text if text.strip() else "{"
    return text.rstrip()[:-1] if len(text.strip()) > 1 else "{"
