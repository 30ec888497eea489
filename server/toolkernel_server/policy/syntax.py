"""Reads the tree that CEL's own parser makes of an expression.

The runtime gives a tree only as a serialized `cel.expr.CheckedExpr`, and has no Python classes for
that. So the part of that schema which we use is declared here, and protobuf keeps the rest as
unknown fields. Protobuf is slow to import, so no evaluator imports this.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

Expr = Any
"""A `cel.expr.Expr` message."""

CONSTANT, VARIABLE, LOCAL, FIELD, HAS, LIST, MAP, LOOP = (
    f"<{kind}>" for kind in ("constant", "variable", "local", "field", "has", "list", "map", "loop")
)

# Each field has its name, its number and its type. A star marks a repeated one.
_SCHEMA = {
    "CheckedExpr": "expr 4 Expr",
    "ParsedExpr": "expr 2 Expr",
    "Expr": "id 2 int64, constant 3 Constant, ident 4 Ident, select 5 Select, call 6 Call, "
    "list 7 List, map 8 Map, loop 9 Loop",
    "Constant": "bool 2 bool, int 3 int64, uint 4 uint64, double 5 double, string 6 string",
    "Ident": "name 1 string",
    "Select": "operand 1 Expr, field 2 string, test_only 3 bool",
    "Call": "target 1 Expr, function 2 string, args 3 *Expr",
    "List": "elements 1 *Expr",
    "Map": "entries 2 *Entry",
    "Entry": "key 3 Expr, value 4 Expr",
    "Loop": "iter_var 1 string, range 2 Expr, accu_var 3 string, init 4 Expr, step 6 Expr, "
    "result 7 Expr",
}


def _declare() -> Mapping[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="cel.proto", package="cel.expr")
    for message, fields in _SCHEMA.items():
        declared = file.message_type.add(name=message)
        for name, number, kind in map(str.split, fields.split(",")):
            field = declared.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind[0] == "*" else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".cel.expr.{kind}"
            else:
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_MESSAGES = _declare()


class Node(NamedTuple):
    op: str
    """This is one of the kinds above, or a function's name, such as `_==_` or `startsWith`."""
    args: tuple["Node", ...]
    """A method's receiver is first. A map has keys and values in turn. A loop has its range, its
    accumulator's first value, its step and its result."""
    value: Any
    """A constant's value, a variable's or a field's name, or the names of a loop's two locals.
    Null, bytes and the names of types are all the constant None."""
    reads: frozenset[str]
    """The variables that its value depends on. A local's name has a dot before it."""
    expr: Expr

    def walk(self) -> Iterator["Node"]:
        yield self
        for each in self.args:
            yield from each.walk()


def read_tree(checked: bytes, variables: Collection[str]) -> Node | None:
    """Return None if it is nested more deeply than protobuf reads."""
    try:
        whole = _MESSAGES["cel.expr.CheckedExpr"].FromString(any_pb2.Any.FromString(checked).value)
    except DecodeError:
        return None
    return _node(whole.expr, frozenset(variables), frozenset())


def serialized(expr: Expr) -> bytes:
    """Return what the runtime loads as an expression of its own."""
    packed = any_pb2.Any()
    packed.Pack(_MESSAGES["cel.expr.ParsedExpr"](expr=expr))
    return packed.SerializeToString()


def _children(expr: Expr) -> list[Expr]:
    if expr.HasField("select"):
        return [expr.select.operand]
    if expr.HasField("call"):
        call = expr.call
        return [call.target, *call.args] if call.HasField("target") else list(call.args)
    if expr.HasField("loop"):
        return [expr.loop.range, expr.loop.init, expr.loop.step, expr.loop.result]
    pairs = [(entry.key, entry.value) for entry in expr.map.entries]
    return [*expr.list.elements, *(each for pair in pairs for each in pair)]


def _node(expr: Expr, variables: frozenset[str], bound: frozenset[str]) -> Node:
    if (name := expr.ident.name) in bound:
        return Node(LOCAL, (), name, frozenset([f".{name}"]), expr)
    if name in variables:
        return Node(VARIABLE, (), name, frozenset([name]), expr)
    value: Any = None
    own = (expr.loop.iter_var, expr.loop.accu_var) if expr.HasField("loop") else ()
    if own:
        op, value = LOOP, own
    elif expr.HasField("select"):
        op, value = HAS if expr.select.test_only else FIELD, expr.select.field
    elif expr.HasField("call"):
        op = expr.call.function
    elif expr.HasField("list") or expr.HasField("map"):
        op = LIST if expr.HasField("list") else MAP
    else:
        op, value = CONSTANT, next((each for _, each in expr.constant.ListFields()), None)
    args, reads = [], set[str]()
    for position, child in enumerate(_children(expr)):
        in_scope = own if position >= 2 else ()
        args.append(node := _node(child, variables, bound.union(in_scope)))
        reads |= node.reads - {f".{each}" for each in in_scope}
    return Node(op, tuple(args), value, frozenset(reads), expr)
