"""The `tls` key of an executor that speaks gRPC: `true`, or a table of files."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from toolkernel import Tls
from toolkernel_server.config.settings import Section


class TlsFiles(Section):
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    server_name: str | None = None

    def relative_to(self, base_dir: Path) -> Tls:
        named = self.model_dump(exclude={"server_name"}, exclude_none=True)
        paths = {key: base_dir / name for key, name in named.items()}
        return Tls(**paths, server_name=self.server_name)


def _table_for_a_flag(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


TlsOption = Annotated[TlsFiles | None, BeforeValidator(_table_for_a_flag)]
