"""The Try form: fields from a tool's input schema, and an input from those fields.

The server keeps nothing between requests, so a form's whole state is what a browser sends of it.
Each field has a path, such as `.items.3.qty`, and up to two entries in the form:

- `argument.items.3.qty` is the text that was typed.
- `shape.items.3` says that an item or an optional object is there, and which variant of its schema
  it has. The shape `json` gives any field a box for JSON in place of its usual control.

The whole input is the field with the empty path, whose text is named `input`.

Invariants:

- The input is made from the same fields that the page shows. An entry that none of them shows is
  refused, and never runs.
- A number is never parsed, so it keeps every digit.
- A value that its usual control would change or hide, such as `null` or a string with an invisible
  character, is shown as JSON. So filling a form from an input and sending it gives that input.
"""
