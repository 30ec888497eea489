"""All that programs and stores rely on, beside proto/. Run it to pin what has been added."""

import ast
import inspect
import re
import sys
import typing
from enum import Enum
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import msgspec.inspect
import typer.main
from pydantic import BaseModel

from toolkernel import Checkpoint, ModelView, Refusal, RefusedError, ToolError, ToolResult
from toolkernel._client.plans import AsyncPlans, Plans
from toolkernel_server.calls.chunks import Chunk
from toolkernel_server.cli.app import app
from toolkernel_server.cli.exits import Exit
from toolkernel_server.config.loading import Settings
from toolkernel_server.executors.registry import _BUILT_IN, _ENTRY_POINT_GROUP
from toolkernel_server.store.runs import RunRequest
from toolkernel_server.store.sql.rows import _Labels, _Request, _Status, _Step

PINNED = Path(__file__).with_name("surface.txt")
STORED_AS_JSON = [
    _Status,
    _Labels,
    _Request,
    _Step,
    ToolResult,
    RunRequest,
    ModelView,
    Checkpoint,
    Chunk,
]
PACKAGES = ["toolkernel", "toolkernel.agui", "toolkernel_server", "toolkernel_server.testing"]
ADAPTERS = ["toolkernel.langgraph", "toolkernel.openai_agents", "toolkernel.pydantic_ai"]


def lines():
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            yield from _python(f"{package.__name__}.{name}", getattr(package, name))
    for adapter in ADAPTERS:
        yield from _declared(adapter)
    yield from _members("toolkernel.Client.plans", Plans)
    yield from _members("toolkernel.AsyncClient.plans", AsyncPlans)
    yield from _keys("config ", Settings)
    for kind, factory in _BUILT_IN.items():
        module = import_module(factory.split(":")[0])
        options = module.Options if kind == "mcp" else module._Options
        yield from _keys(f"config executors[{kind}].", options)
    yield from _commands("toolkernel", typer.main.get_command(app))
    yield from (f"exit {code.name} = {code.value}" for code in Exit)
    yield f"entry points {_ENTRY_POINT_GROUP}"
    for error in (ToolError(""), RefusedError(Refusal.NOT_FOUND, "")):
        yield from (f"toolkernel.{type(error).__name__}.{name}" for name in vars(error))
    stored = msgspec.inspect.multi_type_info(STORED_AS_JSON)
    yield from dict.fromkeys(line for each in stored for line in _stored(each))


def broken(pinned, current):
    """The pinned lines whose words no current line has, in their order."""

    def is_within(old, new):
        rest = iter(new)
        return old[0] == new[0] and all(word in rest for word in old)

    now = [re.split(r"[\s,()]+", line.rstrip(")")) for line in current]
    return [
        line
        for line in pinned
        if not any(is_within(re.split(r"[\s,()]+", line.rstrip(")")), new) for new in now)
    ]


def _stored(type_info):
    for field in getattr(type_info, "fields", ()):
        default = field.default_factory() if callable(field.default_factory) else field.default
        name = f"stored {type_info.cls.__name__.lstrip('_')}.{field.encode_name}"
        yield name if field.required else f"{name} = {default!r}"
        yield from _stored(field.type)
    for inner in getattr(type_info, "types", [getattr(type_info, "item_type", None)]):
        yield from _stored(inner) if inner else ()


def _python(name, thing):
    if not isinstance(thing, type):
        yield name + _signature(thing) if inspect.isfunction(thing) else name
    elif issubclass(thing, Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in thing)
    else:
        bases = [b.__name__ for b in thing.__mro__[1:] if issubclass(b, Exception) or _is_public(b)]
        yield f"{name}{_constructor(thing)}" + (f" extends {bases[0]}" if bases else "")
        yield from _members(name, thing)


def _declared(module):
    """An adapter is read from its source, because its framework is not installed."""
    body = ast.parse(Path(find_spec(module).origin).read_text("utf-8")).body
    [names] = [n.value for n in body if isinstance(n, ast.Assign) and n.targets[0].id == "__all__"]
    declared = {node.name: node for node in body if hasattr(node, "name")}
    for node in map(declared.get, ast.literal_eval(names)):
        if isinstance(node, ast.ClassDef):
            fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
            yield f"{module}.{node.name}({', '.join('*' if f == '_' else f for f in fields)})"
            continue
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        is_async = isinstance(node, ast.AsyncFunctionDef)
        yield f"{module}.{node.name}({ast.unparse(node.args)})" + " async" * is_async


def _is_public(cls):
    return cls.__name__ in import_module("toolkernel").__all__


def _constructor(cls):
    if hasattr(cls, "__struct_fields__"):
        return _signature(cls)
    is_own = inspect.isfunction(cls.__init__) and cls.__init__.__name__ == "__init__"
    return _signature(cls.__init__) if is_own else ""


def _members(name, cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("toolkernel")]
    public = re.compile(r"(?!_|test_).*|__a?enter__")
    for member in sorted({each for base in own for each in vars(base) if public.fullmatch(each)}):
        value = getattr(cls, member)
        if inspect.isroutine(value):
            yield f"{name}.{member}{_signature(value)}"
        elif member not in getattr(
            cls, "__struct_fields__", getattr(cls, "__dataclass_fields__", ())
        ):
            yield f"{name}.{member}"


def _signature(function):
    """Without annotations, which each Python prints in its own way."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        if typing.get_origin(each.annotation) is typing.Unpack:
            keys = typing.get_type_hints(typing.get_args(each.annotation)[0])
            parameters += [inspect.Parameter(key, each.KEYWORD_ONLY, default=...) for key in keys]
        elif each.name != "self" and each.name[0] != "_":
            parameters.append(each.replace(annotation=each.empty))
    inner = inspect.unwrap(function)
    is_async = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...") + " async" * is_async


def _keys(prefix, section):
    for name, field in section.model_fields.items():
        if tables := list(_sections(field.annotation)):
            if field.default is None:  # Such a key may also take a flag, as `tls` does.
                yield f"{prefix}{name} = None"
            yield from _keys(f"{prefix}{name}.", tables[0])
        else:
            default = field.get_default(call_default_factory=True)
            yield f"{prefix}{name}" + ("" if field.is_required() else f" = {default!r}")
            yield from (f"{prefix}{name} can be {word}" for word in _choices(field.annotation))


def _choices(annotation):
    for argument in typing.get_args(annotation):
        is_choice = typing.get_origin(annotation) is typing.Literal
        yield from [argument] if is_choice else _choices(argument)


def _sections(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections(argument)


def _commands(name, command):
    words = [word for each in command.params for word in (*each.opts, each.envvar) if word]
    yield " ".join([f"$ {name}:", *words])
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", subcommand)


if __name__ == "__main__":
    if lost := broken(PINNED.read_text("utf-8").splitlines(), list(lines())):
        sys.exit("\n".join(["These were released, and must stay:", *lost]))
    PINNED.write_text("".join(f"{line}\n" for line in lines()), "utf-8")
