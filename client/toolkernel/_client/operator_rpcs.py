"""The operations for whoever runs the kernel. They need the role `operate`.

Like those in `call_rpcs`, they are written once for both clients.
"""

from toolkernel._client.requester import Requester
from toolkernel._shared import wire
from toolkernel._shared.calls import ToolCall
from toolkernel._shared.operator_replies import DeletedSession, ReloadReport, ToolStatus, ToolSwitch
from toolkernel._shared.output import encode_output
from toolkernel._shared.results import Effect
from toolkernel._shared.text import well_formed
from toolkernel._shared.value import value_from
from toolkernel.v1 import call_pb2
from toolkernel.v1 import operator_pb2 as pb


class OperatorOperations:
    def __init__(self, requester: Requester) -> None:
        self._requester = requester

    async def resolve(
        self,
        id: str,
        effect: Effect,
        *,
        session_id: str = "",
        turn: int = 0,
        output: object = None,
        reason: str = "",
        actor: str = "",
    ) -> ToolCall:
        """Record that an ended call whose effect is POSSIBLE did (APPLIED) or did not (NONE) act.

        `output` is what the tool would have returned, for a plan to go on from.
        """
        request = pb.ResolveRequest(
            call=call_pb2.CallRef(id=id, session_id=session_id, turn=turn),
            effect=wire.EFFECTS.number[Effect(effect)],
            output_json="" if output is None else encode_output(output)[0],
            reason=well_formed(reason),
            actor=well_formed(actor),
        )
        return wire.read_call((await self._requester.unary("Resolve", request)).call)

    async def disable_tool(
        self, tool_name: str, *, reason: str = "", actor: str = "", all_scopes: bool = False
    ) -> ToolSwitch:
        """Deny the tool's new and waiting calls, in this scope or in all."""
        request = pb.DisableToolRequest(
            tool_name=tool_name,
            reason=well_formed(reason),
            actor=well_formed(actor),
            all_scopes=all_scopes,
        )
        return _read_switch((await self._requester.unary("DisableTool", request)).switch)

    async def enable_tool(
        self, tool_name: str, *, actor: str = "", all_scopes: bool = False
    ) -> ToolSwitch | None:
        """Undo `disable_tool`. It returns None if the tool has never been disabled in this way."""
        request = pb.EnableToolRequest(
            tool_name=tool_name, actor=well_formed(actor), all_scopes=all_scopes
        )
        response = await self._requester.unary("EnableTool", request)
        return _read_switch(response.switch) if response.HasField("switch") else None

    async def get_tool(self, tool_name: str) -> ToolStatus:
        response = await self._requester.unary("GetTool", pb.GetToolRequest(tool_name=tool_name))
        spec, switches = wire.read_spec(response.spec), tuple(map(_read_switch, response.switches))
        return value_from(response, ToolStatus, spec=spec, switches=switches)

    async def delete_session(self, session_id: str, *, actor: str = "") -> DeletedSession:
        """Erase a session's inputs, outputs, artifacts, model views and runs, for good."""
        request = pb.DeleteSessionRequest(session_id=session_id, actor=well_formed(actor))
        return value_from(await self._requester.unary("DeleteSession", request), DeletedSession)

    async def list_scopes(self) -> list[str]:
        """Return the scopes that a credential with `all_scopes` can pick."""
        return await self._requester.read_pages("ListScopes", pb.ListScopesRequest(), "scopes")

    async def reload(self, *, actor: str = "") -> ReloadReport:
        """Have one replica take up its config and its tools' code anew."""
        request = pb.ReloadRequest(actor=well_formed(actor))
        response = await self._requester.unary("Reload", request)
        return ReloadReport(
            replica=response.replica,
            added_tools=tuple(response.added_tools),
            removed_tools=tuple(response.removed_tools),
            needs_restart=tuple(response.needs_restart),
            warnings=tuple(response.warnings),
        )


def _read_switch(message: pb.ToolSwitch) -> ToolSwitch:
    return value_from(message, ToolSwitch, switched_at=wire.read_time(message.switched_at))
