"""Finds arithmetic in a rule that works for some JSON numbers and not for others.

JSON has one kind of number. CEL reads 2 as an int and 9.99 as a double, and has no operator that
takes one of each, and its runtime lets us add none. Reading every number as a double would change
the answers of `%`, of `/` and of large integers. So such a rule gets a warning.
"""

import re

from toolkernel_server.policy.expressions import STRING

_PATH = r"[A-Za-z_]\w*(?:\s*\.\??\s*\w+|\[[^\]]*\])*+"
# A value from the call is a path that is not a function's name. A loop's variable is one too.
_VALUE = re.compile(rf"(?<![\w.])(?!(?:in|true|false|null)\b){_PATH}(?!\s*\()")
_KEEPS_THE_KIND = re.compile(r"\.orValue\([^()]*\)|\b(?:math\.abs|dyn)(?=\()")
_CHOICE = re.compile(r"\([^()]*?(?<![.\[])\?([^():]*):([^()]*)\)")
_OPERATORS = tuple("+-*/")
_TEXT = '""'


def number_of_either_kind(rule: str) -> str | None:
    """Return a value from the call that is an operand without being converted, if there is one."""
    code = re.sub(rf"({STRING})|//.*", lambda match: _TEXT if match[1] else "", rule)
    code = _KEEPS_THE_KIND.sub("", code)
    as_each_branch = (_CHOICE.sub(branch, code) for branch in (r"(\1)", r"(\2)"))
    return next(filter(None, map(_first_operand, (code, *as_each_branch))), None)


def _first_operand(code: str) -> str | None:
    for value in _VALUE.finditer(code):
        before, after = code[: value.start()].rstrip(), code[value.end() :].lstrip()
        while after.startswith(")") and re.search(r"(?<![\w)\]])\($", before):
            before, after = before[:-1].rstrip(), after[1:].lstrip()
        is_left, is_right = after.startswith(_OPERATORS), before.endswith(_OPERATORS)
        # With a string or a list beside it, + joins them.
        joins = re.match(r'\+\s*["\[]', after) or re.search(r'"\s*\+$', before)
        if (
            (is_left or is_right)
            and not joins
            and value[0].startswith(("input", "output", *_locals(code)))
        ):
            return value[0].replace(_TEXT, "…")
    return None


def _locals(code: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\.(?:all|exists|exists_one|filter|map)\(\s*(\w+)\s*,", code))
