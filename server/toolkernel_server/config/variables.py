"""${NAME} in the files that users write."""

import re
from collections.abc import Mapping
from typing import Any

from toolkernel_server.errors import ConfigError

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def expand(value: Any, variables: Mapping[str, str], used: dict[str, str] | None = None) -> Any:
    """Fill in a parsed document's strings, so that a variable's value can only ever be text.

    Each variable that is filled in is added to `used`.
    """

    def look_up(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if default is None and name not in variables:
            hint = f"for the text itself, write $${{{name}}}"
            raise ConfigError(f"the environment variable {name} is not set ({hint})")
        filled = variables.get(name) or default or ""
        if used is not None:
            used[name] = filled
        return filled

    if isinstance(value, dict):
        return {key: expand(child, variables, used) for key, child in value.items()}
    if isinstance(value, list):
        return [expand(child, variables, used) for child in value]
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value
