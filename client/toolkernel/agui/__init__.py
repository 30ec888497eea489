"""Serves one turn's tool calls as one AG-UI 1.0 run. It needs the extra `ag-ui`."""

from toolkernel.agui._adapter import Adapter

__all__ = ["Adapter"]
