"""Lets one set of scenarios use a client in any language, through a small program: its driver.

To add a client, write `driver_NAME.py` beside this file, with a list `DRIVERS` of `Driver`, and put
the program in `programs/`. `pytest tests/interop/clients -k NAME` then runs the scenarios on it.

The program uses only the client's public API, and adds no logic of its own. It reads a list of
requests on each line of stdin, runs all concurrently, and exits with 0 when stdin ends. For
{"id": 1, "op": "watch", ...} it writes any number of lines {"id": 1, "item": ...}, and then either
{"id": 1, "value": ...} or {"id": 1, "error": ERROR}. A field with `?` may be absent. In what the
program writes, null means the same as absent. Times are in seconds.

    op             fields                                        value
    connect        target, reconnect_timeout, token?,            null
                   token_file?, tls?, scope?
    execute        call, wait?, secrets?, events?,               REPLY; with `events`, EVENT items
                   traceparent?
    batch          calls, max_concurrency?, fail_fast?, secrets? [REPLY], in the order of `calls`
    add            a, b                                          the sum
    echo_twice     call                                          JSON text
    read_output    call                                          the output of executing it
    abort          request                                       null
    cancel         call                                          how many calls it reached
    preview        call                                          {verdict, reason, repeat_of?,
                                                                 can_be_confirmed}
    decide         call, decision ("approve" or "deny")          null
    watch          session_id, after_sequence, stop_at_end?      null, after EVENT items
    list_calls     session_id, page_size, unresolved?,           the ids from every page
                   outcomes?, effects?, caller_id?, text?
    get_overview                                                 {tool: [calls, failed, unresolved]}
    list_tools     read_only?                                    the names, or those of such tools
    read_artifact  artifact_id                                   {size, sha256}, of the bytes read
    stream_output  call                                          null, after {stderr, text} items
    get_call       call, peek?                                   {sent_by, idempotency_key,
                                                                 erased_by?, resolution?}
    resolve        call, effect, output_json, reason, actor      null
    disable        tool_name, reason, actor, all_scopes          who switched it
    enable         tool_name, actor, all_scopes                  who switched it, or null
    get_tool       tool_name                                     {disabled, executor_kind, reasons}
    delete_session session_id, actor                             [calls, runs, views]
    list_runs      session_id, page_size, states                 the ids from every page
    list_scopes                                                  the scopes
    reload                                                       the added tools

`connect` closes the client, if there is one, and makes another. `target` is "HOST:PORT" for gRPC,
and a URL for HTTP. With `token_file`, the token is a function that reads that file. `tls` has the
paths ca_file, cert_file and key_file. `wait` is "result" (the default), "approval" (return also if
the call pauses) or "none". `add` gets and gives decimal strings: it passes them to the tool `add`
as the language's own integers, and reads the output as one. `abort` cancels the context, signal or
task of the request with that id. `echo_twice` executes the call, decodes its output into the
language's own values, passes those to the tool `echo`, and gives that output.

    call   {tool_name, input_json, session_id, id?, turn?, confirmed_repeat_of?}; some operations
           get only the key
    key    {id, session_id, turn}, as in `repeat_of` and `confirmed_repeat_of`
    REPLY  {id, state, replayed, repeat_of?, result?}
    result {outcome, effect, content, output_json, is_pruned, error_kind?, output_artifact_id?}
    resolution {effect, output_json, reason, resolved_by}
    EVENT  {sequence, kind, call_id, message?}; `message` is that of a progress report
    ERROR  {kind: "refused", code, message, retry_delay?}, {kind: "unavailable", call_ids},
           {kind: "aborted"}, or {kind: "other", message}

Enums are written in lower case without their prefix ("tool_started", "awaiting_approval"), except
for `code`, which is gRPC's name ("NOT_FOUND").
"""

import json
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from itertools import count
from pathlib import Path
from queue import Queue

import pytest

PROGRAMS = Path(__file__).with_name("programs")
_REPLY_TIMEOUT = 60


@dataclass(frozen=True)
class Driver:
    name: str
    build: Callable[[Path], list]
    """It gets an empty directory outside the checkout, and returns the command to run there.

    Drivers that have the same function share one build.
    """
    arguments: tuple = ()
    over: str = "grpc"
    """This is "grpc" or "http"."""


def all_drivers():
    files = sorted(Path(__file__).parent.glob("driver_*.py"))
    modules = [import_module(f"tests.interop.clients.{file.stem}") for file in files]
    return [driver for module in modules for driver in module.DRIVERS]


class ClientError(Exception):
    def __init__(self, kind, code=None, message="", retry_delay=None, call_ids=None):
        super().__init__(kind, code, message)
        self.kind, self.code, self.message = kind, code, message
        self.retry_delay, self.call_ids = retry_delay, call_ids


def fails(kind, code=None):
    return pytest.raises(ClientError, check=lambda error: (error.kind, error.code) == (kind, code))


class Request:
    """A request that is under way."""

    def __init__(self, id):
        self.id = id
        self.lines = Queue()
        self.items = []

    def next_item(self):
        line = self.lines.get(timeout=_REPLY_TIMEOUT)
        assert "item" in line, line
        self.items.append(line["item"])
        return line["item"]

    def value(self):
        while "item" in (line := self.lines.get(timeout=_REPLY_TIMEOUT)):
            self.items.append(line["item"])
        if line.get("error"):
            raise ClientError(**line["error"])
        return line.get("value")


class RunningDriver:
    def __init__(self, driver, command, directory):
        self.driver = driver
        self._ids = count(1)
        self._requests = {}
        self._process = subprocess.Popen(
            [*command, *driver.arguments],
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self._process.stdout as lines:
            for line in map(json.loads, lines):
                self._requests[line["id"]].lines.put(line)
        for request in list(self._requests.values()):
            request.lines.put({"error": {"kind": "other", "message": "the driver has exited"}})

    def start(self, op, **fields):
        [request] = self.start_together(op, [fields])
        return request

    def start_together(self, op, fields_of_each):
        sent = [{"id": next(self._ids), "op": op, **fields} for fields in fields_of_each]
        self._requests |= {each["id"]: Request(each["id"]) for each in sent}
        print(json.dumps(sent), file=self._process.stdin, flush=True)
        return [self._requests[each["id"]] for each in sent]

    def do(self, op, **fields):
        return self.start(op, **fields).value()

    def address_of(self, server):
        return server.address if self.driver.over == "grpc" else server.http_address

    def connect(self, address, reconnect_timeout=30, **options):
        scheme = "https://" if "tls" in options else "http://"
        target = address if self.driver.over == "grpc" else scheme + address
        self.do("connect", target=target, reconnect_timeout=reconnect_timeout, **options)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()

    def close(self):
        self._process.stdin.close()
        try:
            assert self._process.wait(_REPLY_TIMEOUT) == 0
        finally:
            self._process.kill()
