"""An API's description, and the references within it."""

from typing import Any
from urllib.parse import unquote

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from toolkernel._shared.text import follow_pointer
from toolkernel_server.errors import ConfigError

Node = dict[str, Any]


class UnservableError(Exception):
    """An operation cannot be a tool. The others are not affected."""


class Document:
    def __init__(self, text: str) -> None:
        """This raises ConfigError."""
        try:
            if text.lstrip().startswith("{"):
                root = msgspec.json.decode(text)
            else:  # YAML also has dates, and keys that are numbers.
                root = msgspec.to_builtins(YAML(typ="safe", pure=True).load(text), str_keys=True)
        except (ValueError, TypeError, YAMLError, RecursionError) as error:
            raise ConfigError(f"it is not JSON or YAML: {' '.join(str(error).split())}") from None
        version = str(root.get("openapi", root.get("swagger"))) if isinstance(root, dict) else ""
        if not version.startswith(("2.0", "3.0", "3.1")):
            raise ConfigError("it is not a description in OpenAPI 3.0 or 3.1, or in Swagger 2.0")
        if not isinstance(root.get("paths"), dict):
            raise ConfigError("it has no paths")
        self.root: Node = root
        self.is_swagger = version.startswith("2")
        self.ignores_siblings_of_references = not version.startswith("3.1")

    def target_of(self, reference: str) -> Any:
        if not reference.startswith("#"):
            raise UnservableError(f"it refers to {reference}, and no other file is fetched")
        if (target := follow_pointer(self.root, unquote(reference[1:]))) is None:
            raise UnservableError(f"it refers to {reference}, which does not exist")
        return target

    def resolved(self, node: Any) -> Any:
        """Follow references until there is none. What stands beside one is kept."""
        seen = set()
        while isinstance(node, dict) and "$ref" in node:
            if (reference := node["$ref"]) in seen:
                raise UnservableError(f"{reference} refers only to itself")
            seen.add(reference)
            target = self.target_of(reference)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = target | beside if isinstance(target, dict) else target
        return node
