"""Uses each part of the Python client, and prints what it saw."""

import asyncio
import json

from tollgate import Tollgate, TollgateError


async def main() -> None:
    async with Tollgate() as tollgate:
        session, copy = await tollgate.create_session(name="client"), await tollgate.create_session()
        [team] = await tollgate.teams()
        assert 2 <= team["usage"]["sessions"] < team["quota"]["sessions"]
        await session.write_file("a b/#1?.txt", "written\n")
        command = {"command": ["sh", "-c", "echo ran >>log; cat a*/* log"]}
        call = await session.call({"type": "function_call", "call_id": "a/1", "name": "shell", "arguments": command})
        await copy.upload(await session.download())
        log = await copy.read_file("log")
        assert await session.ports() == [] and ".localhost:" in (await session.preview(3000))["url"]
        assert await tollgate.retry_webhook("hook") == 1

        snapshot = await session.snapshot("client")
        assert await (await tollgate.fork("client", name="fork")).read_file("log") == log
        assert (await copy.restore(snapshot["id"]))["snapshot_id"] == snapshot["id"]
        await tollgate.delete_snapshot(snapshot["id"])
        assert [found["origin"] for found in await tollgate.snapshots()] == ["before_restore"]
        assert [node["sessions"] for node in await tollgate.nodes()] == [3]

        echo = {"name": "shell", "arguments": {"command": ["echo"]}}
        message = {"role": "assistant", "tool_calls": [{"type": "function", "id": "0", "function": echo}]}
        ids = [(await session.batch({"id": id, "choices": [{"message": message}]}))[0]["id"] for id in "aba"]
        assert ids[0] == ids[2] != ids[1]

        refused = asyncio.create_task(copy.call({"type": "tool_use", "id": "2", "name": "shell", "input": command}))
        while not (pending := await tollgate.pending_approvals(copy.id)):
            await asyncio.sleep(0.05)
        await tollgate.decide(pending[0]["id"], "denied", reason="no")
        denied = (await refused)["status"]
        assert (await tollgate.reload())["complete"]
        await copy.delete()
        assert (await copy.erase())["sessions"] == [copy.id]
        try:
            await copy.tools()
        except TollgateError as error:
            assert call["result"] is not None
            print(json.dumps([call["result"]["stdout"], log.decode(), denied, error.status]))


asyncio.run(main())
