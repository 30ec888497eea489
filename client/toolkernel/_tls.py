"""How a client secures its connection."""

import os
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tls:
    """Paths of PEM files. With no `ca_file`, the usual public authorities are trusted."""

    ca_file: str | os.PathLike[str] | None = None
    cert_file: str | os.PathLike[str] | None = None
    key_file: str | os.PathLike[str] | None = None
    server_name: str | None = None
    """The name to expect in the server's certificate, if it is not the target's host."""
