"""Finds out whether toolkernel-client has been installed over this distribution, or under it.

Both hold the package `toolkernel`, and the server uses its private modules, so it works only with
its own copy. This module must import nothing from that package.
"""

import sys
from pathlib import Path


def mixed_installation() -> str | None:
    """Return the fault, if the two are installed side by side and their packages differ."""
    # Reading metadata is slow, and every command would pay for it.
    if not any(any(Path(entry).glob("toolkernel_client-*.dist-info")) for entry in sys.path):
        return None
    from importlib import metadata

    found: dict[str, tuple[str, set[str]]] = {}
    for name in ("toolkernel", "toolkernel-client"):
        for distribution in metadata.distributions(name=name):
            # Two commits can have one version number, so the files' recorded hashes count too.
            hashes = {
                file.hash.value
                for file in distribution.files or ()
                if file.hash and file.parts[0] == "toolkernel" and file.suffix == ".py"
            }
            found.setdefault(name, (distribution.version, hashes))
    if len(found) < 2:
        return None
    (ours, our_hashes), (theirs, their_hashes) = found.values()
    # An editable installation records no sources.
    if ours == theirs and (our_hashes == their_hashes or not (our_hashes and their_hashes)):
        return None
    return (
        f"toolkernel {ours} and toolkernel-client {theirs} are both installed, and hold different "
        "versions of the package `toolkernel`; uninstall both, and install only toolkernel"
    )
