"""What the frameworks' adapters share."""

import asyncio
import uuid
from typing import Any

from .api import Call
from .client import Session


def program_call(tool: str, **arguments: Any) -> dict[str, Any]:
    """A call whose `item` has `output`, `success` and, for a command, `exit_code` or its process's `session_id`."""
    return {"type": "tollgate.program_call", "call_id": uuid.uuid4().hex, "name": tool, "arguments": arguments}


def removal(path: str, *, is_folder: bool) -> dict[str, Any]:
    """The call that removes a path. Where it can it is a patch, so that a reviewer sees what goes."""
    if is_folder or path != path.strip() or not path.isprintable():
        return program_call("shell", command=["rm", "-r", "--", path])
    return program_call("apply_patch", input=f"*** Begin Patch\n*** Delete File: {path}\n*** End Patch")


def exit_code(item: Any) -> int:
    """A call that was refused counts as a command that failed."""
    code = item.get("exit_code")
    return int(not item["success"] if code is None else code)


async def finished(session: Session, item: dict[str, Any], turn_id: str | None) -> Call:
    """Makes a call. A cancelled run takes its command, or its question, with it."""
    try:
        return await session.call(item, turn_id=turn_id)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.wait_for(session.cancel(item["call_id"]), 5), return_exceptions=True)
        raise
