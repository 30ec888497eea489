"""Finds the tools whose source shows that they keep state in their process.

Each worker has its own copy of a module, so a list that parallel calls add to would be split among
the workers. State is an object, a closure's variable or a module's variable that some tool changes.
Every tool that names it shares it, also through the user's own functions and methods.

This reads source and looks names up, and runs none of the user's code. It follows plain names,
attributes, items and local aliases. It does not see a change that a library makes, or one that is
made through a function's parameter.
"""

import ast
import inspect
import sys
import threading
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from queue import Queue, SimpleQueue
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from toolkernel_server.executors.user_modules import is_users

_CONTAINERS = (list, dict, set, deque, bytearray, Queue, SimpleQueue, count)
_CHANGING_METHODS = {
    *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate"),
    *("put", "put_nowait", "subtract", "move_to_end", "difference_update", "intersection_update"),
}
_CHANGING_FUNCTIONS = {"setattr", "delattr", "next", "heappush", "heappop", "insort", "shuffle"}
_GIVING_ITEMS = {"get", "setdefault", "values", "items"}
_MAKING_CONTAINERS = {"defaultdict", "Counter", "OrderedDict", *(c.__name__ for c in _CONTAINERS)}
_NOBODYS = (type(None), bool, int, str, tuple, threading.local)
_UNKNOWN = object()


def shared_state(tools: Mapping[str, object]) -> dict[str, frozenset[int]]:
    """Return, for each tool, a number for each piece of changing state that it uses."""
    traces = {name: _Trace(tool) for name, tool in tools.items()}
    changed = {each for trace in traces.values() for each in trace.changed}
    numbers = {each: number for number, each in enumerate(changed)}
    return {
        name: frozenset(map(numbers.__getitem__, t.used & changed)) for name, t in traces.items()
    }


class _Trace:
    """What one tool uses and changes. An object is known by its id, and a variable by its place."""

    def __init__(self, tool: object) -> None:
        self.used: set[Hashable] = set()
        self.changed: set[Hashable] = set()
        self._seen: set[tuple[int, int]] = set()
        self.follow(tool, is_the_tool=True)

    def follow(self, target: Any, owner: object = _UNKNOWN, *, is_the_tool: bool = False) -> None:
        if type(target) is partial:
            return self.follow(target.func, is_the_tool=is_the_tool)
        if type(target) is MethodType:
            return self.follow(target.__func__, target.__self__, is_the_tool=is_the_tool)
        if (wrapped := _attribute(target, "__wrapped__")) is not _UNKNOWN:
            return self.follow(wrapped, owner, is_the_tool=is_the_tool)
        if type(target) is not FunctionType:
            if type(call := _attribute(type(target), "__call__")) is FunctionType:
                self.follow(call, target)
            return None
        visit = (id(target), id(owner))
        if visit not in self._seen and (is_the_tool or is_users(target.__globals__)):
            self._seen.add(visit)
            with suppress(OSError, SyntaxError, RecursionError):  # Its source cannot be read.
                _Body(self, target, owner).read()
        return None


class _Reference(NamedTuple):
    objects: tuple[object, ...]
    """These are the objects on the way to a value, as `self` and the list are for `self.items`."""
    is_exact: bool = True
    """If not, the value is somewhere within the last of them."""


class _Body:
    def __init__(self, trace: _Trace, function: FunctionType, owner: object) -> None:
        self._trace = trace
        self._nodes = list(ast.walk(ast.parse(_standing_alone(inspect.getsource(function)))))
        code = function.__code__
        self._globals = function.__globals__
        self._cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._locals: dict[str, _Reference | None] = dict.fromkeys(
            code.co_varnames + code.co_cellvars
        )
        declarations = [n for n in self._nodes if isinstance(n, ast.Global | ast.Nonlocal)]
        self._declared = {name for n in declarations for name in n.names} - self._locals.keys()
        if owner is not _UNKNOWN and code.co_argcount:
            self._locals[code.co_varnames[0]] = _Reference((owner,))
            trace.used.add(id(owner))

    def read(self) -> None:
        for node in self._nodes:
            self._note_aliases(node)
        clients = set(self._lazy_clients())
        for node in self._nodes:
            self._note_uses(node)
            is_a_name = isinstance(node, ast.Name | ast.Attribute)
            if not (clients and is_a_name and ast.unparse(node) in clients):
                self._note_changes(node)

    def _note_aliases(self, node: ast.AST) -> None:
        match node:
            case ast.Assign([ast.Name(name)], value) if self._is_a_copy(value, name):
                self._locals[name] = None
                return
            case (
                ast.Assign(targets=[ast.Name() as target], value=value)
                | ast.AnnAssign(target=ast.Name() as target, value=ast.expr() as value)
                | ast.NamedExpr(target=target, value=value)
            ):
                names, found = [target.id], self._resolve(value)
            case ast.For(target=items, iter=value):
                names = [each.id for each in ast.walk(items) if isinstance(each, ast.Name)]
                found = _within(self._resolve(value))
            case _:
                return
        self._locals |= {name: found for name in names if found and name in self._locals}

    def _is_a_copy(self, value: ast.expr, name: str) -> bool:
        """After `row = dict(row)`, the local name no longer stands for what was shared."""
        is_new = isinstance(value, ast.Call | ast.Dict | ast.List) and not self._resolve(value)
        names = (each.id for each in ast.walk(value) if isinstance(each, ast.Name))
        return is_new and name in self._locals and name in names

    def _note_uses(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name) and node.id not in self._locals:
            self._trace.used.add(self._place(node.id))
        if place := self._place_in_a_module(node):
            self._trace.used.add(place)
        if isinstance(node, ast.Name | ast.Attribute) and (found := self._resolve(node)):
            self._trace.used.update(map(id, found.objects))
            *before, value = found.objects
            if not found.is_exact:
                return
            is_member = isinstance(node, ast.Attribute) and type(before[-1]) is not ModuleType
            if type(value) is staticmethod or not is_member:
                self._trace.follow(value)
            elif type(value) is classmethod:
                self._trace.follow(value.__func__, _class_of(before[-1]))
            else:
                self._trace.follow(value.fget if type(value) is property else value, before[-1])

    def _note_changes(self, node: ast.AST) -> None:
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) if name in self._declared:
                self._trace.changed.add(self._place(name))
                return
            case ast.Attribute(ctx=ast.Store() | ast.Del()) if at := self._place_in_a_module(node):
                self._trace.changed.add(at)
                return
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                found = self._resolve(node.value)
            case ast.Call(func=ast.Attribute(value, name)) if name in _CHANGING_METHODS:
                found = self._resolve(value)
                # A client's `update` or `put` changes something elsewhere.
                found = found if found and _is_container(found.objects[-1]) else None
            case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name), args=[first, *_]) if (
                name in _CHANGING_FUNCTIONS
            ):
                found = self._resolve(first)
            case _:
                return
        if found:  # To change `helpers.CACHE` is nothing to a tool that calls `helpers.slug`.
            holders = [each for each in found.objects[:-1] if type(each) is not ModuleType]
            self._trace.changed.update(map(id, [*holders, found.objects[-1]]))

    def _lazy_clients(self) -> Iterator[str]:
        """Yield each variable or attribute that is given a client if it has none yet.

        Each worker may make its own.
        """
        tests = [node for node in self._nodes if isinstance(node, ast.If)]
        for node in self._nodes:
            match node:
                case ast.Assign([target], ast.Call(maker) | ast.Await(ast.Call(maker))) if (
                    not isinstance(target, ast.Name) or target.id in self._declared
                ):
                    is_lazy = any(_runs_only_if_unset(node, test) for test in tests)
                    if is_lazy and not self._may_hold_state(target, maker):
                        yield ast.unparse(target)

    def _may_hold_state(self, target: ast.expr, maker: ast.expr) -> bool:
        if ast.unparse(maker).rpartition(".")[2] in _MAKING_CONTAINERS:
            return True
        if isinstance(target, ast.Name):
            return target.id in self._cells
        made = found.objects[-1] if (found := self._resolve(maker)) else None
        module = sys.modules.get(made.__module__) if isinstance(made, type) else None
        return module is not None and is_users(vars(module))

    def _place_in_a_module(self, node: ast.AST) -> Hashable | None:
        """Return the place of a variable that is named as `module.name`."""
        if isinstance(node, ast.Attribute) and (outer := self._resolve(node.value)):
            module = outer.objects[-1]
            if outer.is_exact and type(module) is ModuleType:
                return id(vars(module)), node.attr
        return None

    def _place(self, name: str) -> Hashable:
        return id(self._cells[name]) if name in self._cells else (id(self._globals), name)

    def _resolve(self, node: ast.AST) -> _Reference | None:
        match node:
            case ast.Name(name) if name in self._locals:
                return self._locals[name]
            case ast.Name(name):
                return _onward(_Reference(()), self._variable(name))
            case ast.Attribute(value, name) if outer := self._resolve(value):
                if not outer.is_exact:
                    return outer
                return _onward(outer, _attribute(outer.objects[-1], name)) or _within(outer)
            case ast.Subscript(value):
                return _within(self._resolve(value))
            case ast.Call(func=ast.Attribute(value, name)) if name in _GIVING_ITEMS:
                outer = self._resolve(value)
                return _within(outer) if outer and _is_container(outer.objects[-1]) else None
        return None

    def _variable(self, name: str) -> object:
        with suppress(ValueError):  # The cell is empty.
            cell = self._cells.get(name)
            return cell.cell_contents if cell else self._globals.get(name, _UNKNOWN)
        return _UNKNOWN


def _runs_only_if_unset(assignment: ast.Assign, test: ast.If) -> bool:
    name, condition = ast.unparse(assignment.targets[0]), ast.unparse(test.test)
    if assignment in test.body:
        return condition in (f"{name} is None", f"not {name}")
    return condition in (f"{name} is not None", name) and (
        ast.unparse(test.body[0]) == f"return {name}"
    )


def _standing_alone(source: str) -> str:
    """Dedenting would fail on a method with a string or a comment that starts at the margin."""
    return f"if True:\n{source}" if source[:1].isspace() else source


def _onward(outer: _Reference, value: object) -> _Reference | None:
    """A library's module is not the user's state, nor is a constant or a thread's own data."""
    is_library = type(value) is ModuleType and not is_users(vars(value))
    if value is _UNKNOWN or is_library or type(value) in _NOBODYS:
        return None
    return _Reference((*outer.objects, value))


def _within(outer: _Reference | None) -> _Reference | None:
    return outer and outer._replace(is_exact=False)


def _attribute(value: object, name: str) -> Any:
    found = inspect.getattr_static(value, name, _UNKNOWN)
    if type(found) is MemberDescriptorType:  # It is a slot.
        with suppress(AttributeError, TypeError):
            return found.__get__(value)
    return found


def _class_of(value: object) -> object:
    return value if issubclass(type(value), type) else type(value)


def _is_container(value: object) -> bool:
    return issubclass(type(value), _CONTAINERS)
