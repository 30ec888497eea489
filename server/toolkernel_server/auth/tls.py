"""Reads and checks the files that `[tls]` names, for any transport to serve with."""

import ssl
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from toolkernel._shared.tls import read_pem
from toolkernel_server.config.credentials import ServerTls
from toolkernel_server.errors import ConfigError


class TlsPems(NamedTuple):
    key: bytes
    certificate: bytes
    client_ca: bytes | None
    """If this is set, a transport must refuse a connection with no certificate signed by it."""
    context: ssl.SSLContext
    """It serves with the same files, and has that rule."""


CurrentTls = Callable[[], TlsPems | None]
"""It gives the files as the last reload read them. A reload never turns TLS on or off."""


def read_tls(tls: ServerTls, base_dir: Path) -> TlsPems:
    """Read the certificates and the key, or raise ConfigError."""
    cert, key = base_dir / tls.cert_file, base_dir / tls.key_file
    authority = base_dir / tls.client_ca_file if tls.client_ca_file else None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        pems = TlsPems(
            read_pem(key), read_pem(cert), read_pem(authority) if authority else None, context
        )
        # The ssl module names what is wrong with a file. gRPC would only say that it cannot bind.
        context.load_cert_chain(cert, key, password="")
        if authority:
            context.load_verify_locations(authority)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        cause = error.reason or "not PEM, or the key has a password"
        raise ConfigError(f"tls: the certificates and the key cannot be used: {cause}") from None
    except OSError as error:
        raise ConfigError(f"tls: cannot read {error.filename}: {error.strerror}") from None
    return pems
