"""Writes out the .proto files that the wheel carries."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def write_protos(directory: Path) -> list[Path]:
    """Write them as `toolkernel/v1/*.proto` under the directory, and return their paths."""
    source = _PACKAGE / "_proto"
    if not source.is_dir():  # This is a checkout.
        source = _PACKAGE.parents[1] / "proto"
    written = []
    for file in sorted(source.rglob("*.proto")):
        written.append(target := directory / file.relative_to(source))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.read_bytes())
    return written
