"""Serves one turn's tool calls as one AG-UI 1.0 run.

With toolkernel-client, it needs the extra `ag-ui`.
"""

from toolkernel.agui._adapter import Adapter
from toolkernel.agui._input import parse_input

__all__ = ["Adapter", "parse_input"]
