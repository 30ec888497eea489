"""The short view of a call's input that a list shows."""

from toolkernel_server.calls.request import CallKey
from toolkernel_server.catalog.redacting import is_open, under_current_redact
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.redaction.masking import masked_off_the_loop
from toolkernel_server.store.protocol import INPUT_HEAD, InputHead, ListedCall

_LENGTH = 200


async def input_preview(kernel: Kernel, scope: str, listed: ListedCall, head: InputHead) -> str:
    """A redacted value may lie anywhere in an input, so a head alone cannot be masked."""
    call, text = listed.call, head.input_json
    if not is_open(kernel.catalog, call.tool_name, listed.is_masked):
        key = CallKey(scope, call.session_id, call.turn, call.id)
        if head.is_of_a_large_request or not (record := await kernel.find(key)):
            return "…"
        request = under_current_redact(kernel.catalog, record.request, record.status.result)
        shown, _ = await masked_off_the_loop(request, record.view())
        text = shown.call.input_json
    line = " ".join(text[:INPUT_HEAD].split())
    is_cut = len(line) > _LENGTH or len(text) >= INPUT_HEAD
    return (
        f"{line[: _LENGTH - 1]}…" if is_cut or (head.is_of_a_large_request and not text) else line
    )
