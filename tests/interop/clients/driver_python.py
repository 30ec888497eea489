import sys

from tests.interop.clients.harness import PROGRAMS, Driver

DRIVERS = [Driver("python", lambda directory: [sys.executable, PROGRAMS / "python.py"])]
