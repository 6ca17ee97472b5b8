"""Sessions, calls and approvals. `sync.py` is generated from this file."""

import os
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, cast
from urllib.parse import quote

from .api import Approval, Call, Erasure, Node, PathInfo, Port, PreviewLink, Recovered, Reload, Restored, Snapshot, Team
from .api import Session as SessionInfo
from .transport import WAIT_SECONDS, Transport
from .types import Decision, Dialect, Item, SdkObject


class Session:
    """One agent conversation, with its workspace."""

    def __init__(self, transport: Transport, id: str) -> None:
        self.id = id
        self._transport = transport
        self._path = f"sessions/{quote(id, safe='')}"

    async def info(self) -> SessionInfo:
        """Its settings and state, such as `status` and `cwd`."""
        return cast(SessionInfo, (await self._transport.request("GET", self._path)).json())

    async def tools(self, dialect: Dialect = "responses", *, more: Iterable[str] = ()) -> list[Any]:
        """The tool specs to hand to the model. `more` names tools that are otherwise listed only if enabled."""
        names = ",".join(more)
        params: dict[str, str] = {"dialect": dialect, "with": names} if names else {"dialect": dialect}
        return await _list(self._transport, f"{self._path}/tools", params)

    async def call(self, item: Item, *, turn_id: str | None = None, response_id: str | None = None) -> Call:
        """Runs the model's tool call and waits for its end, through approvals and restarts. It runs at most once.

        `response_id` is the id of the response that it came from. Without one, no two calls may share a `call_id`.
        """
        return cast(Call, await self._until_final("calls", _plain(item), turn_id, response_id))

    async def batch(
        self, response: Item | Iterable[Item], *, turn_id: str | None = None, response_id: str | None = None
    ) -> list[Call]:
        """Like `call`, for a model's whole response or a list of its items. What is not a tool call is skipped."""
        if isinstance(response, Mapping | SdkObject):
            whole = _plain(response)
            items, response_id = _items_of(whole), response_id or whole.get("id")
        else:
            items = [_plain(item) for item in response]
        return cast(list[Call], (await self._until_final("batches", items, turn_id, response_id))["data"])

    async def cancel(self, call_id: str) -> None:
        """Stops the call with this `id`, or the newest with this `call_id`. Merely ceasing to wait stops nothing."""
        await self._transport.request("POST", f"{self._path}/calls/{quote(call_id, safe='')}/cancel")

    async def read_file(self, path: str) -> bytes:
        return (await self._transport.request("GET", self._file(path))).content

    async def write_file(self, path: str, content: bytes | str) -> None:
        await self._transport.request("PUT", self._file(path), content=content)

    async def stat(self, path: str, *, depth: int = 0) -> PathInfo:
        """A path as commands see it, and what is in it to `depth` levels."""
        params = {"path": path, "depth": depth}
        return cast(
            PathInfo, (await self._transport.request("GET", f"{self._path}/sandbox/stat", params=params)).json()
        )

    async def read_in_sandbox(self, path: str) -> bytes:
        """A file as commands see it. Unlike `read_file`, it reaches /tmp, and nothing that the policy hides."""
        return (await self._transport.request("GET", f"{self._path}/sandbox/file", params={"path": path})).content

    async def kill_terminal(self, terminal: int) -> None:
        """Kills a process that `exec_command` left running, by the `session_id` that it gave."""
        await self._transport.request("DELETE", f"{self._path}/terminals/{terminal:d}")

    async def upload(self, tar: bytes) -> None:
        """Unpacks a tar archive into the workspace."""
        await self._transport.request("PUT", f"{self._path}/archive", content=tar)

    async def download(self) -> bytes:
        """The workspace as a tar archive."""
        return (await self._transport.request("GET", f"{self._path}/archive")).content

    async def diff(self) -> bytes:
        """Everything that changed since the start, for `git apply`."""
        return (await self._transport.request("GET", f"{self._path}/diff")).content

    async def ports(self) -> list[Port]:
        """The TCP ports on which its commands listen."""
        return await _list(self._transport, f"{self._path}/ports", {})

    async def preview(self, port: int) -> PreviewLink:
        """A link that opens what it serves on `port` in a browser. Whoever has the link can use that port."""
        response = await self._transport.request("POST", f"{self._path}/ports", json={"port": port})
        return cast(PreviewLink, response.json())

    async def snapshot(self, name: str | None = None) -> Snapshot:
        """Keeps its files as they are now. A name shares the snapshot with the team, and moves to the newest."""
        return cast(
            Snapshot, (await self._transport.request("POST", f"{self._path}/snapshots", json={"name": name})).json()
        )

    async def restore(self, snapshot: str) -> Restored:
        """Ends its calls and processes, and gives it the files of the snapshot with this id or name."""
        response = await self._transport.request("POST", f"{self._path}/restore", json={"snapshot": snapshot})
        return cast(Restored, response.json())

    async def recover(self) -> Recovered:
        """Lets it go on from its last save while it is `unavailable`. The answer's `lost` says what that gives up."""
        return cast(Recovered, (await self._transport.request("POST", f"{self._path}/recover")).json())

    async def delete(self) -> None:
        await self._transport.request("DELETE", self._path)

    async def erase(self) -> Erasure:
        """Deletes the session, unless that has been done, and erases all its content. Needs an admin's token."""
        return cast(Erasure, (await self._transport.request("POST", f"{self._path}/erase")).json())

    def _file(self, path: str) -> str:
        # Slashes are escaped too, or `..` in a model's path would climb to another endpoint.
        return f"{self._path}/files/{quote(path, safe='')}"

    async def _until_final(self, endpoint: str, body: Any, turn_id: str | None, response_id: str | None) -> Any:
        given = {"wait": WAIT_SECONDS, "turn_id": turn_id, "response_id": response_id}
        params = {name: value for name, value in given.items() if value}
        while True:
            response = await self._transport.request("POST", f"{self._path}/{endpoint}", params=params, json=body)
            if response.status_code == 200:
                return response.json()


class Tollgate:
    """A connection to a server. `url` and `token` default to TOLLGATE_URL and TOLLGATE_TOKEN.

    A request is repeated for up to `retry_seconds` while the server is unreachable or busy.
    """

    _transport_type = Transport

    def __init__(self, url: str | None = None, token: str | None = None, *, retry_seconds: float = 420) -> None:
        token = token or os.environ.get("TOLLGATE_TOKEN")
        if not token:
            raise ValueError("Tollgate needs a token: pass one, or set TOLLGATE_TOKEN")
        url = url or os.environ.get("TOLLGATE_URL", "http://127.0.0.1:7070")
        self._transport = self._transport_type(url, token, retry_seconds)

    async def __aenter__(self) -> "Tollgate":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    async def create_session(self, **settings: Any) -> Session:
        """Takes the fields of `POST /v1/sessions`."""
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        response = await self._transport.request("POST", "sessions", json=settings, headers=headers)
        return self.session(response.json()["id"])

    async def fork(self, snapshot: str, **settings: Any) -> Session:
        """Starts a session from the snapshot with this id or name. `settings` are as for `create_session`."""
        settings["workspace"] = {**settings.get("workspace", {}), "snapshot": snapshot}
        return await self.create_session(**settings)

    async def snapshots(self) -> list[Snapshot]:
        """The token's own snapshots and its team's named ones, newest first."""
        return await _list(self._transport, "snapshots", {})

    async def delete_snapshot(self, id: str) -> None:
        await self._transport.request("DELETE", f"snapshots/{quote(id, safe='')}")

    async def nodes(self) -> list[Node]:
        """The workers. Needs the operator's token."""
        return await _list(self._transport, "nodes", {})

    def session(self, id: str) -> Session:
        """A session that exists already."""
        return Session(self._transport, id)

    async def teams(self) -> list[Team]:
        """The token's teams, each with its use of its quotas."""
        return await _list(self._transport, "teams", {})

    async def pending_approvals(self, session_id: str | None = None, *, team: str | None = None) -> list[Approval]:
        given = {"status": "pending", "session_id": session_id, "team": team}
        params = {name: value for name, value in given.items() if value}
        return await _list(self._transport, "approvals", params)

    async def approval_diff(self, approval_id: str, *, commit: str | None = None) -> str:
        """An approval's whole diff or, of a push, the message and the diff of one commit."""
        path = f"approvals/{quote(approval_id, safe='')}/diff"
        return (await self._transport.request("GET", path, params={"commit": commit} if commit else {})).text

    async def decide(self, approval_id: str, decision: Decision, **details: Any) -> Approval:
        """Needs a reviewer's token. `details` are `reason`, `prefix`, `scope`, `action` and `answers`."""
        path = f"approvals/{quote(approval_id, safe='')}/decision"
        response = await self._transport.request("POST", path, json={"decision": decision, **details})
        return cast(Approval, response.json())

    async def retry_webhook(self, name: str) -> int:
        """Sends a webhook's failed deliveries again, and returns how many. Needs an admin's token."""
        response = await self._transport.request("POST", f"webhooks/{quote(name, safe='')}/retry")
        return int(response.json()["deliveries"])

    async def reload(self) -> Reload:
        """Makes every node read its configuration again. Needs the operator's token. Check `complete`."""
        return cast(Reload, (await self._transport.request("POST", "reload")).json())


def _plain(item: Item) -> dict[str, Any]:
    return dict(item) if isinstance(item, Mapping) else item.to_dict()


def _items_of(response: dict[str, Any]) -> list[Any]:
    """The items of a Responses API response, a Chat Completion or an Anthropic message."""
    if "output" in response:
        return list(response["output"])
    if "choices" in response:
        return [choice["message"] for choice in response["choices"][:1]]
    if "content" in response or "tool_calls" in response:
        return [{**response, "role": "assistant"}]
    raise ValueError("batch takes a model's whole response, or a list of its items")


async def _list(transport: Transport, path: str, params: dict[str, str]) -> list[Any]:
    items: list[Any] = []
    while True:
        page = (await transport.request("GET", path, params=params)).json()
        items += page["data"]
        if page["next"] is None:
            return items
        params = {**params, "cursor": page["next"]}
