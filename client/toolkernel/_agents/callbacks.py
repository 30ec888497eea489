"""Calls the functions that an application gives to an adapter."""

import inspect
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


async def call_back(function: Callable[[_T], object], argument: _T) -> None:
    """The function may be async or not."""
    if inspect.isawaitable(outcome := function(argument)):
        await outcome
