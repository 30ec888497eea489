"""Serves one turn's tool calls as one AG-UI 1.0 run. It needs the extra `ag-ui`."""

from importlib.util import find_spec

if not find_spec("ag_ui"):
    raise ModuleNotFoundError("for AG-UI, install toolkernel with its `ag-ui` extra", name="ag_ui")

from toolkernel.agui._adapter import Adapter

__all__ = ["Adapter"]
