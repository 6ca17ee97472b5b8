"""A small client for the released API, which also records what the upgrade test needs to know."""

import io
import json
import tarfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPMessage
from typing import Any, TypeVar

Json = Any
T = TypeVar("T")


def eventually(what: str, probe: Callable[[], T | None], seconds: float = 60, pause: float = 0.05) -> T:
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
    return found


def tool(name: str, **arguments: Json) -> Json:
    return {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}


def sh(script: str, **more: Json) -> Json:
    return tool("shell", command=["bash", "-c", script], **more)


def add_file(path: str, line: str) -> Json:
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\n"
    return {"type": "custom_tool_call", "name": "apply_patch", "input": patch}


@dataclass
class Client:
    port: int
    token: str

    def send(self, method: str, path: str, body: bytes = b"", **headers: str) -> tuple[HTTPMessage, bytes]:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if self.token:
            headers["authorization"] = f"Bearer {self.token}"
        connection = HTTPConnection("127.0.0.1", self.port, timeout=90)
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        answer = response.read()
        connection.close()
        if response.status >= 400:
            raise RuntimeError(f"{method} {path} gave {response.status}: {answer!r}")
        return response.headers, answer

    def get(self, path: str) -> Json:
        headers, body = self.send("GET", path)
        return json.loads(body) if headers.get_content_type() == "application/json" else body.decode()

    def post(self, path: str, body: Json, **headers: str) -> Json:
        _, answer = self.send("POST", path, json.dumps(body).encode(), content_type="application/json", **headers)
        return json.loads(answer or "null")


@dataclass
class Recorder:
    """Makes sessions under names that the test knows."""

    admin: Client
    agent: Client
    record: dict[str, Json] = field(default_factory=lambda: {"sessions": {}, "calls": {}, "approvals": {}})

    def session(self, name: str, mode: str, **settings: Json) -> "Session":
        request = {"name": name, "approval_mode": mode, **settings}
        return self.adopt(name, self.agent.post("/v1/sessions", request)["id"])

    def adopt(self, name: str, session_id: str) -> "Session":
        self.record["sessions"][name] = session_id
        return Session(self, session_id)


@dataclass
class Session:
    recorder: Recorder
    id: str
    turn: str | None = None

    def path(self, rest: str = "") -> str:
        return f"/v1/sessions/{self.id}{rest}"

    def upload(self, files: dict[str, str]) -> "Session":
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, text in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        self.recorder.agent.send("PUT", self.path("/archive"), packed.getvalue())
        return self

    def submit(self, name: str, item: Json) -> None:
        """Posts a call whose id is `name`, without waiting."""
        request = {**item, "id" if item["type"] in ("function", "tool_use") else "call_id": name}
        path = self.path("/calls?wait=0" + (f"&turn_id={self.turn}" if self.turn else ""))
        self.recorder.agent.post(path, request)
        self.recorder.record["calls"][name] = {"session_id": self.id, "path": path, "request": request}

    def wait(self, name: str, status: str = "completed") -> Json:
        def probe() -> Json:
            call = self.recorder.agent.get(self.path(f"/calls/{name}"))
            if call["finished_at"] and call["status"] != status:
                raise RuntimeError(f"the call {name} should be {status}: {call}")
            return call if call["status"] == status else None

        return eventually(f"the call {name} to be {status}", probe)

    def run(self, name: str, item: Json) -> Json:
        self.submit(name, item)
        call = self.wait(name)
        if not call["result"]["success"]:
            raise RuntimeError(f"the call {name} did not succeed: {call}")
        return call

    def ask(self, name: str, kind: str, item: Json) -> str:
        """Posts a call that must ask, and returns the path of its approval."""
        self.submit(name, item)
        pending = f"/v1/approvals?status=pending&session_id={self.id}"
        approval = eventually(
            f"the call {name} to ask",
            lambda: next((it for it in self.recorder.admin.get(pending)["data"] if it["call_id"] == name), None),
        )
        if approval["kind"] != kind:
            raise RuntimeError(f"the call {name} should ask a question of kind {kind}: {approval}")
        self.recorder.record["approvals"][name] = approval["id"]
        return f"/v1/approvals/{approval['id']}"

    def remember(self, name: str, kind: str, item: Json, **decision: Json) -> None:
        approval = self.ask(name, kind, item)
        self.recorder.admin.post(f"{approval}/decision", {"decision": "approved_for_session", **decision})
        self.wait(name)
