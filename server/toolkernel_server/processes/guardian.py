"""A process that outlives the server just long enough to kill the server's children.

It reads lines of "+GROUP" and "-GROUP". End of file means that the server is gone, however it
went. PDEATHSIG would reach only direct children. It runs as a script, on the standard library.
"""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    # A signal to the whole service must not end the guardian before the server.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups = set()
    for line in sys.stdin.buffer:
        if (group := int(line)) > 0:
            groups.add(group)
        else:
            groups.discard(-group)
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
