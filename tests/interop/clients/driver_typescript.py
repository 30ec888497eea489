from tests.interop.clients.harness import Driver
from tests.interop.typescript import projects


def build(directory):
    projects.install(directory, "undici@6.21.3")
    assert not (directory / "node_modules/ai").exists()
    projects.copy_programs(directory, "driver.ts")
    projects.compile_all(directory)
    return ["node", "driver.js"]


DRIVERS = [
    Driver("typescript-grpc", build, ("grpc",)),
    Driver("typescript-http", build, ("http",), "http"),
]
