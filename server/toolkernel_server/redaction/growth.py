"""Bounds how much masking may add to a text.

The mask is longer than many values, so masking can make a text grow. A text that would grow by more
than `_MAX_GROWTH` is masked more coarsely instead. That keeps every message under gRPC's limit.
"""

from toolkernel._shared.text import utf8_size
from toolkernel_server.redaction.scrubbing import MASK, Scrubber, as_json
from toolkernel_server.units import KIB

MASK_JSON = as_json(MASK)
_MAX_GROWTH = 16 * KIB


def scrub_text(scrubber: Scrubber, text: str) -> str:
    return MASK if has_outgrown(shown := scrubber.text(text), text) else shown


def scrub_json(scrubber: Scrubber, text: str) -> str:
    return MASK_JSON if has_outgrown(shown := scrubber.json(text), text) else shown


def has_outgrown(shown: str, original: str) -> bool:
    return utf8_size(shown) > utf8_size(original) + _MAX_GROWTH
