import pytest

from tests.interop.clients.harness import RunningDriver, all_drivers


@pytest.fixture(scope="module", params=all_drivers(), ids=lambda driver: driver.name)
def program(request, build):
    program = RunningDriver(request.param, *build(request.param.build))
    yield program
    program.close()
