"""What a person does to a form before its input runs, and the faults that they are shown."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from toolkernel import ToolSpec
from toolkernel_server.transports.http.console.tool_form.fields import (
    AS_JSON,
    MAX_FIELDS,
    Field,
    TooManyFieldsError,
    build,
    shape_entry,
    text_entry,
)
from toolkernel_server.transports.http.console.tool_form.filling import GAP, Filling
from toolkernel_server.transports.http.console.tool_form.shapes import Schema, read_json
from toolkernel_server.transports.http.console.visit import Form

BUTTONS = frozenset({"add", "remove", "show"})
"""A form that is sent with one of these is shown again, and does not run."""

_STALE = "The tool's arguments have changed, and some of what you sent has no field now. Check it."
_NO_ROOM = f"A form has at most {MAX_FIELDS} fields. Write the whole input instead."
_NO_FIELDS = (
    "This input cannot be shown as fields. It must be valid JSON with the tool's arguments."
)
_MASKED = "This value is masked, so it is not filled in. Type it again."
_PARTLY_MASKED = f"Some of this is masked. Type a value in place of each {GAP}."


@dataclass
class Draft:
    schema: Schema
    root: Field
    problems: list[str] = field(default_factory=list)
    """These are the faults that belong to no field."""
    focus: str | None = None
    """This is the path of the field that the person has just changed."""

    @classmethod
    def of_input(cls, spec: ToolSpec, input: str = "") -> Self:
        """The input may be one that was masked for this reader."""
        filling = Filling(schema := read_json(spec.input_schema_json), may_be_masked=True)
        draft = cls(schema, _filled(schema, filling, input))
        for each in draft.fields:
            if each.path in filling.masked_paths:
                each.faults.append(_PARTLY_MASKED if each.text else _MASKED)
        return draft

    @classmethod
    def of_form(cls, spec: ToolSpec, form: Form) -> Self:
        """Read what a browser has sent, and do what the pressed button says."""
        schema = read_json(spec.input_schema_json)
        entries = {
            name: value.replace("\r\n", "\n")  # A browser sends each line break as CRLF.
            for name, value in form.items()
            if name.partition(".")[0] in ("argument", "shape", "input")
        }
        if text_entry("") in entries:
            entries[shape_entry("")] = AS_JSON
        try:
            draft = cls(schema, build(schema, entries))
        except TooManyFieldsError:
            draft = cls(schema, build(schema, {shape_entry(""): AS_JSON}))
        if entries.keys() - draft.root.entries().keys():
            draft.problems.append(_STALE)
        if "add" in form:
            variant, _, path = form["add"].partition(":")
            draft._add(path, variant)
        elif "remove" in form:
            draft._remove(form["remove"].removeprefix("shape"))
        elif form.get("show") in ("fields", "json"):
            draft._switch(to_fields=form["show"] == "fields")
        return draft

    @property
    def fields(self) -> list[Field]:
        return [each for _, each in self.root.walk()]

    @property
    def has_faults(self) -> bool:
        return bool(self.problems) or any(each.faults for each in self.fields)

    @property
    def focused(self) -> Field | None:
        """The page opens at the first fault, or else at what has just changed."""
        faulty = (each for each in self.fields if each.faults)
        return next(faulty, None) or next((f for f in self.fields if f.path == self.focus), None)

    def checked_input(self) -> str | None:
        """Return None, having noted the faults, if the fields do not make an input."""
        for each in self.fields:
            each.check()
        return None if self.has_faults else self.root.as_json() or "{}"

    def note_refusal(self, message: str) -> None:
        """Put each line of the kernel's list, `- POINTER: fault`, beside its nearest field."""
        fields = dict(self.root.walk())
        lines = [line.removeprefix("- ") for line in message.splitlines() if line.startswith("- ")]
        # `X | None` gives a line for each branch, though the person has chosen X.
        for line in [each for each in lines if not each.endswith('of type "null"')] or lines:
            pointer = max((p for p in fields if line.startswith((f"{p}:", f"{p}/"))), default="")
            fault = line.removeprefix(f"{pointer or '/'}: ")
            fields[pointer].faults.append(f"{fault[:1].upper()}{fault[1:]}.")
        if not lines:
            (self.root.faults if self.root.kind == "json" else self.problems).append(message)

    def _add(self, path: str, variant: str) -> None:
        try:
            self.root = build(self.schema, self.root.entries() | {shape_entry(path): variant})
            self.focus = path
        except TooManyFieldsError:
            self.problems.append(_NO_ROOM)

    def _remove(self, path: str) -> None:
        gone = next((each.entries() for each in self.fields if each.path == path), {})
        kept = {name: value for name, value in self.root.entries().items() if name not in gone}
        with suppress(TooManyFieldsError):  # A box for JSON may stand for too many.
            self.root = build(self.schema, kept)
        is_left = any(each.path == path for each in self.fields)
        self.focus = path if is_left else path.rpartition(".")[0]

    def _switch(self, *, to_fields: bool) -> None:
        filling, input, self.focus = Filling(self.schema), self.root.as_json(), ""
        if not to_fields:
            filling.whole(input)
            self.root = build(self.schema, filling.entries)
        elif (root := _filled(self.schema, filling, input)).kind == "json":
            self.root.faults.append(_NO_FIELDS)
        else:
            self.root = root


def _filled(schema: Schema, filling: Filling, input: str) -> Field:
    if input.strip():
        filling.as_fields(input)
    try:
        return build(schema, filling.entries)
    except TooManyFieldsError:
        filling.whole(input)
        return build(schema, filling.entries)
