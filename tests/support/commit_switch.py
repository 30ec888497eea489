"""A server that signals itself right after a chosen commit.

A test arms the switch by writing "SIGKILL 3" or "SIGTERM 3" to the file `switch`. The server then
counts its commits. At the third it renames the file to `signalled` and sends itself the signal,
before the kernel hears of that commit. A commit that changes no call or run is not counted, so the
pruning at start-up does not shift the count.
"""

import gc
import os
import signal
import time
from contextlib import suppress
from functools import wraps
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.forks import PROCESSES
from toolkernel_server.config.loading import read_config
from toolkernel_server.serving.server import serve
from toolkernel_server.store.postgres.database import PostgresDatabase
from toolkernel_server.store.sqlite.database import SqliteDatabase

_CONTENTS = """SELECT (SELECT count(*) FROM events), (SELECT sum(revision) FROM calls),
    (SELECT count(*) FROM cancels), (SELECT count(*) FROM ledger),
    (SELECT count(ended_at) FROM runs)"""


def start_server(deployment):
    process = PROCESSES.Process(target=_serve, args=[deployment])
    process.start()
    return process


def _serve(deployment):
    gc.freeze()  # A collection would copy every page that the fork shares with its parent.
    os.chdir(deployment.directory)
    os.environ["SOAK_REPORTS"] = str(deployment.reports)
    with deployment.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    counter = _CommitCounter(address := deployment.address("a"))
    for database in (SqliteDatabase, PostgresDatabase):
        database.write = counter.around(database.write)
    config = read_config(Path("toolkernel.toml")).with_server(listen=address)
    serve(lambda: config, allow_anonymous=False)


class _CommitCounter:
    def __init__(self, address):
        self._address = address
        self._count = 0

    def around(self, commit):
        @wraps(commit)
        def counted(database, *arguments, **options):
            try:
                name, due = Path("switch").read_text().split()
            except FileNotFoundError:
                return commit(database, *arguments, **options)
            before = _contents(database)
            outcome = commit(database, *arguments, **options)
            self._count += _contents(database) != before
            if self._count == int(due):
                self._signal(signal.Signals[name])
            return outcome

        return counted

    def _signal(self, number):
        try:
            Path("switch").rename("signalled")
        except FileNotFoundError:
            return  # The test has disarmed the switch.
        Path("signalled").write_text(str(time.time()))
        os.kill(os.getpid(), number)
        # The kernel hears of the commit only once the drain has begun.
        with grpc.insecure_channel(self._address) as channel, suppress(grpc.RpcError):
            for update in health_pb2_grpc.HealthStub(channel).Watch(
                health_pb2.HealthCheckRequest()
            ):
                if update.status != health_pb2.HealthCheckResponse.SERVING:
                    return


def _contents(database):
    return database.read(lambda sql: tuple(sql.execute(_CONTENTS).fetchone()))
