"""Reads the text files that users write."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from toolkernel._shared.exact_json import read_float, unique_keys
from toolkernel_server.errors import ConfigError


@contextmanager
def reading(path: Path, *mistakes: type[Exception]) -> Iterator[str]:
    """Yield the file's text. A failure, also in the block, becomes a ConfigError that names it."""
    faults: tuple[type[Exception], ...] = (ValueError, ConfigError, *mistakes)
    try:
        yield path.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path} is not JSON: {error}") from None
    except faults as error:
        raise ConfigError(f"{path}: {' '.join(map(str.strip, str(error).splitlines()))}") from None


def read_json(text: str, parse_float: Callable[[str], float] = read_float) -> Any:
    """Keep every digit, and drop no key's value. This raises ValueError."""
    return json.loads(
        text, parse_float=parse_float, parse_constant=_refuse, object_pairs_hook=unique_keys
    )


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a number in JSON")
