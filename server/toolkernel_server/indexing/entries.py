"""The words by which a call is found. They come only from what every reader may see of it."""

import logging
from string import ascii_letters, digits

from toolkernel import Resolution, ToolResult
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.redacting import is_open, under_current_redact
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.indexing.words import MOST_CHARACTERS, unescaped, words_in
from toolkernel_server.redaction.masking import masked_off_the_loop, size_to_mask
from toolkernel_server.units import KIB

_log = logging.getLogger("toolkernel")

_LONGEST_TEXT = 32 * KIB
_MOST_TO_MASK = 64 * KIB


def key_words(status: Status) -> str:
    """These are never masked, and outlast an erasure."""
    return words_in(f"{status.key.id} {status.key.session_id} {status.tool_name}")


async def visible_words(catalog: Catalog, record: CallRecord) -> str:
    """A fault costs only this call's words. The follower would otherwise never get past it."""
    try:
        return await _visible_words(catalog, record)
    except Exception as error:  # Its text may hold a redacted value.
        _log.error("the text of %s cannot be indexed: %s", record.status.key, type(error).__name__)
        return ""


async def _visible_words(catalog: Catalog, record: CallRecord) -> str:
    status, request = record
    if status.erasure:
        return ""
    # As in GetCall: the key of a call from before its tool's `redact` would confirm a guess.
    is_telling = not status.is_masked and catalog.redact_of(status.tool_name)
    labels = ["" if is_telling else status.idempotency_key, request.context.caller_id]
    if is_open(catalog, status.tool_name, status.is_masked):
        labels += request.metadata.values()
        return _words(labels, request.input_json, status.result, status.resolution)
    request = under_current_redact(catalog, request, status.result)
    if size_to_mask(request, status.result) > _MOST_TO_MASK:
        return _words(labels, "", None, None)
    (call, _, result), _ = await masked_off_the_loop(request, record.view())
    return _words([*labels, *call.metadata.values()], call.input_json, result, call.resolution)


def _words(
    labels: list[str], input_json: str, result: ToolResult | None, resolution: Resolution | None
) -> str:
    texts = [*labels, unescaped(_start_of(input_json))]
    if result:
        if result.output_json:
            texts.append(unescaped(_start_of(result.output_json)))
        elif result.output_artifact:  # The content has its head and its tail.
            texts.append(unescaped(_start_of(result.content)))
        if result.error:
            texts.append(result.error.message)
    if resolution:
        texts.append(unescaped(_start_of(resolution.output_json)))
    return words_in(" ".join(texts))[:MOST_CHARACTERS].rstrip()


def _start_of(text: str) -> str:
    """Half of a word must not be found as a whole one."""
    if len(text) <= _LONGEST_TEXT:
        return text
    return text[:_LONGEST_TEXT].rstrip(ascii_letters + digits)
