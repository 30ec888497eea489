"""Serves one turn's tool calls as one AG-UI 1.0 run."""

from toolkernel.agui._adapter import Adapter
from toolkernel.agui._input import parse_input

__all__ = ["Adapter", "parse_input"]
