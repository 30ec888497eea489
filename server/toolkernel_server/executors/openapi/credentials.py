"""Tells which of a request's parameters are credentials, which a model may never set."""

import re

from toolkernel_server.executors.openapi.document import Document, Node

_NAME = re.compile(
    r"(proxy-)?authorization|cookie|(x[-_])?"
    r"(api[-_]?(key|token|secret)|(access|auth|bearer|private)[-_]?token|client[-_]?secret)",
    re.IGNORECASE,
)
_AUTH_BUT_NOT_AUTHOR = re.compile(r"auth(?!or(?!i[sz]))", re.IGNORECASE)


def is_named_like_one(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


class Credentials:
    def __init__(self, document: Document) -> None:
        self._root = root = document.root
        components = root.get("components") or {}
        schemes = root.get("securityDefinitions") or components.get("securitySchemes") or {}
        self._api_keys: dict[str, Node] = {
            name: scheme
            for name, each in schemes.items()
            if (scheme := document.resolved(each)).get("type") == "apiKey"
        }
        self.key_names = {str(scheme["name"]) for scheme in self._api_keys.values()}

    def api_keys_of(self, operation: Node) -> list[Node]:
        """Return them as parameters. One is required if the operation offers no way without it."""
        choices = operation.get("security", self._root.get("security")) or ()
        return [
            scheme | {"required": all(name in choice for choice in choices)}
            for name, scheme in self._api_keys.items()
            if any(name in choice for choice in choices)
        ]

    def includes(self, name: str, declared: Node) -> bool:
        if name.lower() in map(str.lower, self.key_names):
            return True
        if name.lower() == "token":  # It may also be a page's, so its description decides.
            return bool(_AUTH_BUT_NOT_AUTHOR.search(str(declared.get("description", ""))))
        return is_named_like_one(name)
