"""Sets up a server with marked credentials, and has an agent use every feature with marked values.

A marked value is KIND-PLACE-qzjx, so a failure says which one has leaked.
"""

import json
import sys
from pathlib import Path

from tests.security.leaks import mcp_server
from tests.support.agui import Thread
from tests.support.calls import Session
from tests.support.endpoint import Recorder
from tests.support.mcp_clients import MODERN, RawHttp, keyed
from tests.support.plans import chain, task
from tests.support.provider import Provider
from tests.support.servers import executor, rule, table, token
from toolkernel import ExecutionContext, RetryPolicy
from toolkernel.v1 import provider_pb2
from toolkernel.v1.call_pb2 import ToolSpec

PASSWORD, LATE, OPEN = "redacted-input-qzjx", "late-input-qzjx", "open-input-qzjx"
FOR_APPROVERS = "asked-input-qzjx"
SECRETS = {"key": "secret-request-qzjx"}
ENVIRONMENT = {"SHOP_TOKEN": "secret-variable-qzjx", "FILES_KEY": "secret-desktop-qzjx"}
LATE_REDACT = table("[tools.later]", redact=["/input/password", "/output/token"])
UPSTREAM_TOOLS = ["http", "userinfo", "oauth", "openapi", "command"]
UPSTREAM_TOOLS += ["remote.tell", "desktop.files.tell", "provider.tell"]
_MANY_CARDS = [f"redacted-card{n}-qzjx" for n in range(1001)]
_MAX_INPUT_BYTES = 30_000
_EVERY_ROLE = ["execute", "watch", "approve", "operate"]


class Upstream(Recorder):
    """It quotes each request, as the 401 of a careless API does."""

    def respond(self):
        known, json_type = f"{self.path} {self.headers}", {"content-type": "application/json"}
        if self.path == "/token":
            self.send(200, json_type, b'{"access_token": "secret-access-qzjx"}')
        elif not self.path.startswith("/mcp"):
            self.send(403, {"content-type": "text/plain"}, known.encode())
        elif self.command == "POST" and "id" in (request := json.loads(self.body)):
            self.send(200, json_type, mcp_server.answer(request, known).encode())
        else:
            self.send(202 if self.command == "POST" else 405, {}, b"")


class QuotingProvider(Provider):
    def ListTools(self, request, context):
        spec = ToolSpec(name="tell", description=str(context.invocation_metadata()))
        return provider_pb2.ToolProviderServiceListToolsResponse(tools=[spec])

    def CallTool(self, request, context):
        known = str(context.invocation_metadata())
        yield provider_pb2.CallToolResponse(progress={"message": known})
        yield provider_pb2.CallToolResponse(result={"output_json": json.dumps(known)})


def config(directory, site, provider):
    here, url = Path(__file__).parent, site.url
    scheme = {"shop": {"type": "apiKey", "in": "header", "name": "X-Shop"}}
    spec = {"openapi": "3.0.3", "components": {"securitySchemes": scheme}}
    spec["paths"] = {"/": {"get": {"operationId": "openapi", "security": [{"shop": []}]}}}
    arguments = [str(here / "mcp_server.py"), "--token", "secret-argument-qzjx", "${env:FILES_KEY}"]
    files = {"command": sys.executable, "args": arguments, "envFile": "files.env"}
    (directory / "spec.json").write_text(json.dumps(spec))
    (directory / "mcp.json").write_text(json.dumps({"mcpServers": {"files": files}}))
    (directory / "files.env").write_text("DB_PASSWORD=secret-envfile-qzjx\n")
    env = {"SERVICE_TOKEN": "secret-env-qzjx", "REGION": "open-setting-qzjx"}
    headers = {"Authorization": "Bearer secret-header-qzjx", "Cookie": "sid=secret-cookie-qzjx"}
    oauth = {"token_url": f"{url}/token", "client_id": "us", "client_secret": "secret-client-qzjx"}
    sizes = {"max_content_bytes": 2000, "max_inline_output_bytes": 4000}
    with_secrets = url + "/${SHOP_TOKEN}?api_key=secret-query-qzjx"
    return "".join(
        [
            table("[limits]", max_input_bytes=_MAX_INPUT_BYTES, **sizes),
            token("agent") + token("colleague", roles=_EVERY_ROLE),
            token("root", roles=["operate"], all_scopes=True),
            rule('has(input.how) && input.how == "ask"', "approve", reason="Ask first"),
            executor("python", module=str(here / "tools.py"), env=env),
            executor("command", name="command", argv=["env"], env=env),
            executor("http", name="http", url=with_secrets, headers=headers),
            executor("http", name="userinfo", url=url.replace("//", "//us:secret-url-qzjx@")),
            executor("http", name="oauth", url=url, oauth=oauth),
            executor(
                "openapi", spec="spec.json", base_url=url, fixed={"X-Shop": "secret-scheme-qzjx"}
            ),
            executor("mcp", url=f"{url}/mcp", headers=headers, prefix="remote."),
            executor("mcp", servers_file="mcp.json", prefix="desktop."),
            executor("grpc", target=provider.address, headers=headers, prefix="provider."),
            executor("command", name="missing", argv=["/nowhere/${SHOP_TOKEN}"]),
            executor("results"),
        ]
    )


class Planted:
    """What the agent has sent and been given. The probes take their ids and inputs from here."""

    def __init__(self, server):
        self.agent = agent = server.client(token="agent")
        self.calls, self.answers, self.runs, self.views = [], [], {}, []
        self.thread = Thread(("both", {"password": PASSWORD}))
        self.sessions = ["s", "late", "open", "early", self.thread.id]
        self._make_calls()
        self._run_plans()
        self._record_views()
        self.answers.append(server.http("agent").post("/ag-ui", json=self.thread.input()).text)
        self.over_mcp = ("both", {"password": PASSWORD}, keyed("s", "over MCP"))
        self.answers.append(RawHttp(server, MODERN, "agent").call(*self.over_mcp))
        self.views += agent.list_model_views(self.thread.id)

    def _call(self, session_id, tool, input, id, said=OPEN, **options):
        labels = {"label": said}
        context = ExecutionContext(
            caller_id="ann",
            workspace=".",
            allowed_tools=(tool,),
            tags=labels,
            metadata=labels,
            assistant_message=f"I will use {said}.",
        )
        call = Session(self.agent, session_id).call(tool, input, id=id, metadata=labels)
        self.answers.append(self.agent.submit(call, context=context, secrets=SECRETS, **options))
        self.calls.append((call, context))

    def _make_calls(self):
        retry = RetryPolicy(attempts=2, base=0)
        for session, tool, value in [
            ("s", "both", PASSWORD),
            ("s", "inward", PASSWORD),
            ("late", "later", LATE),
            ("open", "plain", OPEN),
        ]:
            name = "note" if tool == "plain" else "password"
            for how in ("well", "large", "fail", "retry", "crash"):
                self._call(
                    session, tool, {name: value, "how": how}, f"{tool} {how}", value, retry=retry
                )
            self._call(session, tool, {"misspelt": value}, f"{tool} invalid", value)
            self._call(session, tool, f'{{"{name}": "{value}', f"{tool} unreadable", value)
        self._call("s", "bothh", {"password": PASSWORD}, "unknown", PASSWORD)
        self._call("s", "both", {"password": PASSWORD, "how": "die"}, "lost", PASSWORD)
        self._call("s", "both", {"password": "a", "cards": _MANY_CARDS}, "many", _MANY_CARDS[-1])
        self._call(
            "s",
            "both",
            {"password": PASSWORD, "how": "a" * _MAX_INPUT_BYTES},
            "oversized",
            PASSWORD,
        )
        self._call("s", "both", {"password": FOR_APPROVERS, "how": "ask"}, "ask", wait=False)
        self._call("s", "once", {"order": "1", "accounts": {}}, "first order")
        self._call("s", "once", {"order": "2", "accounts": {PASSWORD: 1}}, "second order")
        self._call("open", "plain", {"note": OPEN, "sizes": "[1]"}, "repaired")
        self._call("open", "plain", {"note": OPEN, "how": "spooled"}, "spooled")
        for tool in UPSTREAM_TOOLS:
            self._call("open", tool, {}, tool)

    def _run_plans(self):
        for session, tool, value in [("s", "both", PASSWORD), ("late", "later", LATE)]:
            tasks = [task("a", tool, {"password": value}, verify=["has(output.said)"])]
            if tool == "both":  # A call that is recorded without a mask has nothing to carry on.
                tasks.append(task("b", input_from={"value": "outputs.a.token"}))
            tasks.append(task("c", tool, {"password": value, "how": "fail"}))
            plan = chain(*tasks) | {"id": "a plan"}
            plan["edges"][0]["guard"] = "true"
            context = ExecutionContext(session_id=session)
            self.agent.plans.run(plan, run_id=session, context=context)
            self.runs[session] = plan

    def _record_views(self):
        unanswered = {"tool_calls": [{"id": "call_0", "function": {"name": "echo"}}]}
        offered = [{"name": "both", "input_schema": {}}]
        for session, body in [
            ("s", {"messages": [{"role": "user", "content": PASSWORD}]}),
            ("late", {"messages": [{"role": "user", "content": LATE}]}),
            ("early", {"tools": offered, "messages": [{"role": "user", "content": PASSWORD}]}),
            ("open", {"messages": [{"role": "user", "content": OPEN}, unanswered]}),
        ]:
            for turn in (0, 1):
                self.views.append(self.agent.record_model_view(body, session_id=session, turn=turn))
