"""A real server process on a real socket."""

import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import grpc
import httpx2
import psycopg
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support import forks
from tests.support.over_http import OverHttp
from toolkernel import Client
from toolkernel._shared.endpoint import Endpoint
from toolkernel._shared.rpc.transports import BlockingTransport
from toolkernel.v1.kernel_pb2_grpc import KernelServiceStub

ROOT = Path(__file__).parents[2]
TOOLS = Path(__file__).with_name("tools.py")
COMMAND = [sys.executable, "-m", "toolkernel_server"]

_EXECUTORS = f"""
[[executors]]
kind = "python"
module = {json.dumps(str(TOOLS))}
env = {{ GIVEN = "yes" }}

[[executors]]
kind = "command"
name = "sh"
argv = ["sh", "-c", "{{script}}"]
"""


class Server:
    """Its store and its ports stay the same across restarts."""

    cluster = None
    """With --postgres, where each server gets a database of its own."""
    over = "grpc"
    """This is how its clients reach it. The fixture `each_transport` changes it."""
    wrapper = ()
    """This command starts the server."""

    def __init__(self, directory, config="", *, env=None, test_tools=True, http=False, **settings):
        self.directory = directory
        self.http_address = "127.0.0.1:0" if http is True or self.over != "grpc" else http
        self.address = settings.pop("listen", "127.0.0.1:0")
        self.process = None
        self._env = env or {}
        self._closing = []
        self._own_database = self.cluster and "store" not in settings
        default = self.cluster.new_database() if self._own_database else "toolkernel.db"
        self.store = settings.pop("store", default)
        self.configure(config, test_tools=test_tools, **settings)

    def configure(self, config="", *, test_tools=True, **settings):
        lines = [
            f"{k} = {json.dumps(v)}"
            for k, v in ({"kill_grace": 0.2, "store": self.store} | settings).items()
        ]
        text = "\n".join(["[server]", *lines, config, _EXECUTORS if test_tools else ""])
        (self.directory / "toolkernel.toml").write_text(text)
        self._config = config

    def start(self, *arguments):
        if self.http_address:
            arguments = ("--http", self.http_address, *arguments)
        command = [*self.wrapper, *COMMAND, "serve", "--listen", self.address, *arguments]
        self.process = forks.launch(
            command, self.directory, self._env, self.directory / "server.log"
        )
        line = self.process.stdout.readline().decode()
        assert line.startswith("listening on "), self.log
        self.address = line.removeprefix("listening on ").strip()
        if self.http_address:
            self.url = self.process.stdout.readline().decode().split()[-1]
            self.http_address = self.url.split("://")[-1]
            if not re.search(r"\[(tokens|certificates|jwt)\]", self._config):
                self.startup_token = self.process.stdout.readline().decode().split()[-1]
            if not self.url.startswith("unix:"):
                self.console_url = self.process.stdout.readline().decode().split()[-1]
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self):
        code = self.process.wait(60)
        self.process.stdout.close()
        return code

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()
        if self._own_database:  # Rather than wait for its lease to run out.
            self.sql("DELETE FROM owners")

    def sql(self, statement):
        if "://" in self.store:
            connection = psycopg.connect(self.store, autocommit=True)
        else:
            connection = sqlite3.connect(self.directory / self.store, isolation_level=None)
        with closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def crash_and_restart(self):
        self.kill()
        self.start()

    def close(self):
        for connection in self._closing:
            connection.close()
        if self.process:
            self.kill()

    @property
    def log(self):
        return (self.directory / "server.log").read_text(errors="replace")

    def stored_bytes(self):
        if "://" in self.store:
            tables = ("calls", "events", "artifact_chunks")
            return repr([self.sql(f"SELECT * FROM {name}") for name in tables]).encode()
        return b"".join(file.read_bytes() for file in self.directory.glob("toolkernel.db*"))

    def client(self, **options):
        if self.over == "grpc":
            client = Client(self.address, **options)
        else:
            transport = self.transport(options.get("token"))
            with patch("toolkernel._client.blocking.BlockingTransport", lambda _: transport):
                client = Client(self.address, **options)
        self._closing.append(client)
        return client

    def transport(self, token=None, scope=""):
        """It sends a message once, with none of the client's help."""
        if self.over == "mcp":
            from tests.support.over_mcp import OverMcp  # It imports this module.

            return OverMcp(self, token)
        if self.over == "http":
            return OverHttp(self.http(token, scope))
        endpoint = Endpoint(self.address, token, False, scope)
        self._closing.append(transport := BlockingTransport(endpoint))
        return transport

    def http(self, token=None, scope="", **options):
        """A plain HTTP client, for a server that was made with `http=True`."""
        headers = {"authorization": f"Bearer {token}"} if token else {}
        headers |= {"toolkernel-scope": scope} if scope else {}
        options = {"verify": False, "trust_env": False, "timeout": 30} | options
        self._closing.append(client := httpx2.Client(base_url=self.url, headers=headers, **options))
        return client

    def channel(self):
        """With gRPC's default limits, as a caller in any language would have."""
        options = [("grpc.use_local_subchannel_pool", 1)]
        self._closing.append(channel := grpc.insecure_channel(self.address, options))
        return channel

    def stub(self):
        return KernelServiceStub(self.channel())

    def health(self):
        """The server's status now, and then each change."""
        updates = health_pb2_grpc.HealthStub(self.channel()).Watch(health_pb2.HealthCheckRequest())
        return (health_pb2.HealthCheckResponse.ServingStatus.Name(u.status) for u in updates)

    def cli(self, *arguments, **options):
        return run_cli(*arguments, "--target", self.address, **options)


def run_cli(*arguments, **options):
    return forks.run([*COMMAND, *map(str, arguments)], **options)


class Program:
    """Another server, which prints `listening on ADDRESS`."""

    def __init__(self, *command, env=None):
        self.process = subprocess.Popen(
            list(map(str, command)), env=os.environ | (env or {}), stdout=subprocess.PIPE, text=True
        )
        self.address = self.process.stdout.readline().split()[-1]
        self.port = int(self.address.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.communicate()


def executor(kind, **options):
    return table("[[executors]]", kind=kind, **options)


def token(name, scope="acme", **rights):
    return table("[[tokens]]", token=name, name=name, scope=scope, **rights)


def rule(when, effect, **more):
    return table("[[rules]]", when=when, effect=effect, **more)


def table(heading, **options):

    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{key}" = {toml(each)}' for key, each in value.items()) + "}"
        return json.dumps(value, default=str)

    lines = [f"{key} = {toml(value)}" for key, value in options.items()]
    return "\n".join([heading, *lines, ""])


@contextmanager
def closed_port():
    """A port of our own on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
