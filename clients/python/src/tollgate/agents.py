"""The OpenAI Agents SDK's shell and patch tools, run by Tollgate.

Leave the SDK's `needs_approval` off: Tollgate asks, and the tool waits. Only that covers a network question, which
comes up in the middle of a command.
"""

import dataclasses
import hashlib
import json
import uuid
from typing import Any

from agents import (
    ApplyPatchOperation,
    ApplyPatchResult,
    ApplyPatchTool,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellCommandRequest,
    ShellResult,
    ShellTool,
    Tool,
)

from .adapting import finished
from .client import Session


def tools(session: Session, *, turn_id: str | None = None) -> list[Tool]:
    """For `Agent(tools=...)`. Without `turn_id`, their calls continue the session's turn."""
    return [ShellTool(executor=ShellExecutor(session, turn_id)), ApplyPatchTool(editor=PatchEditor(session, turn_id))]


@dataclasses.dataclass
class ShellExecutor:
    session: Session
    turn_id: str | None = None

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        action = request.data.action
        item = {"type": "shell_call", "call_id": request.data.call_id, "action": dataclasses.asdict(action)}
        entries = (await _answer(self.session, item, self.turn_id))["output"]
        return ShellResult(
            [
                ShellCommandOutput(entry["stdout"], entry["stderr"], ShellCallOutcome(**entry["outcome"]), command)
                for entry, command in zip(entries, [*action.commands, None], strict=False)
            ]
        )


@dataclasses.dataclass
class PatchEditor:
    session: Session
    turn_id: str | None = None

    async def apply(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        fields = {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
        # One of the SDK's calls may hold several operations, so its id alone would make them conflict.
        digest = hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:12]
        call_id = f"{operation.call_id or uuid.uuid4().hex}-{digest}"
        item = {"type": "apply_patch_call", "call_id": call_id, "operation": fields}
        answer = await _answer(self.session, item, self.turn_id)
        return ApplyPatchResult(answer["status"], answer["output"])

    create_file = update_file = delete_file = apply


async def _answer(session: Session, item: dict[str, Any], turn_id: str | None) -> Any:
    return (await finished(session, item, turn_id))["item"]
