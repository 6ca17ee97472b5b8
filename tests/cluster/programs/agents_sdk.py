"""The OpenAI Agents SDK, with a scripted model, fixes a failing test. Usage: agents_sdk.py SESSION SPEC_URL"""

import asyncio
import json
import sys
from typing import Any

from agents import Agent, Runner, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message
from openai.types.responses import ResponseFunctionShellToolCall
from tollgate import Tollgate
from tollgate.agents import tools

DIFF = "@@\n def greet(name):\n-    return 'Helo, ' + name\n+    return 'Hello, ' + name\n"


def shell(call_id: str, *commands: str) -> list[Any]:
    fields = {"id": call_id, "call_id": call_id, "status": "completed", "action": {"commands": commands}}
    return [ResponseFunctionShellToolCall.model_validate({"type": "shell_call", **fields})]


def patch(call_id: str) -> list[Any]:
    operation = {"type": "update_file", "path": "greeting.py", "diff": DIFF}
    return [{"type": "apply_patch_call", "call_id": call_id, "operation": operation}]


async def main(session: str, spec_url: str) -> None:
    set_tracing_disabled(True)
    test = f"python3 -B test_greeting.py {spec_url}"
    steps = [shell("look", "ls", "cat greeting.py"), shell("fail", test), patch("fix"), shell("pass", test)]
    model = ScriptedModel([*steps, [assistant_message("Fixed.")]])
    async with Tollgate() as tollgate:
        agent = Agent(name="fixer", model=model, tools=tools(tollgate.session(session), turn_id="fix"))
        result = await Runner.run(agent, "Fix it.")
    assert model.last_call is not None
    told = {item["call_id"]: item for item in model.last_call.input if item.get("type", "").endswith("_output")}
    print(json.dumps({"answer": result.final_output, "told": told}))


asyncio.run(main(*sys.argv[1:]))
