"""Uses a running server as its users do, and holds the checks that every way of deploying must pass."""

import json
from dataclasses import dataclass
from http.client import HTTPException
from urllib.parse import urlsplit
from uuid import uuid4

from api import Client, Json, eventually, sh
from commands import expect

PORT = 7070
PREVIEW_PORT = 7080
# The machine's processor is emulated.
PATIENCE_SECONDS = 240
# The table with which sessions can ask for the image that `docker save` wrote to this path.
IMAGE_SETTINGS = '[environments.busybox]\narchive = "/srv/busybox.tar"\n'


def wait_until_ready() -> None:
    def is_ready() -> bool:
        try:
            Client(PORT, "").get("/readyz")
        except (OSError, HTTPException, RuntimeError):
            return False
        return True

    eventually("the server to be ready", is_ready, PATIENCE_SECONDS, pause=1)


@dataclass
class Sandboxed:
    """A session."""

    client: Client
    path: str

    @staticmethod
    def create(client: Client, approval_mode: str = "never", **settings: Json) -> "Sandboxed":
        made = client.post("/v1/sessions", {"approval_mode": approval_mode, **settings})
        return Sandboxed(client, f"/v1/sessions/{made['id']}")

    def info(self) -> Json:
        return self.client.get(self.path)

    def submit(self, script: str) -> Json:
        """Posts a call without waiting, and returns the request."""
        request = {**sh(script), "call_id": uuid4().hex}
        self.client.post(f"{self.path}/calls?wait=0", request)
        return request

    def finish(self, request: Json) -> Json:
        def final() -> Json:
            call = self.client.post(f"{self.path}/calls?wait=30", request)
            return call if call["finished_at"] else None

        return eventually(f"the end of {request}", final, PATIENCE_SECONDS)

    def call(self, script: str) -> Json:
        return self.finish(self.submit(script))

    def output(self, script: str) -> str:
        return stdout_of(self.call(script))

    def question(self) -> str:
        """Waits for the session to ask, and returns the path of the approval."""
        pending = f"/v1/approvals?status=pending&session_id={self.path.rsplit('/', 1)[1]}"
        found = eventually("a question", lambda: self.client.get(pending)["data"], PATIENCE_SECONDS, pause=1)
        return f"/v1/approvals/{found[0]['id']}"


def stdout_of(call: Json) -> str:
    assert call["status"] == "completed" and call["result"]["success"], call
    return str(call["result"]["stdout"]).strip()


def check_approval(admin: Client) -> None:
    with expect("a call waits for approval, and then runs"):
        session = Sandboxed.create(admin, "on_request")
        request = session.submit("touch approved; ls")
        admin.post(f"{session.question()}/decision", {"decision": "approved"})
        assert stdout_of(session.finish(request)) == "approved"


def check_limits(admin: Client, kept: str) -> None:
    with expect(f"the limits of memory and processes are {kept}"):
        session = Sandboxed.create(admin, limits={"memory_mb": 64, "processes": 24})
        enforced = session.info()["enforced"]
        assert enforced["backend"] == "namespaces", enforced
        assert [enforced["limits"][name] for name in ("memory", "processes", "cpu")] == [kept] * 3, enforced
        hog = session.call("""perl -e '$x = "a" x shift; sleep 60' 200000000""")
        assert hog["result"]["outcome"] == "out_of_memory", hog
        assert "limits.processes" in json.dumps(session.call(many_processes(60))["item"])
        assert session.output("echo alive") == "alive"


def many_processes(count: int) -> str:
    """A script that starts as many processes as it can, up to `count`, and then ends them and fails."""
    start = f"for (1..{count}) {{ $p = fork // last; $p or sleep 60, exit; push @p, $p }}"
    return f"perl -e '{start} sleep 3; kill 9, @p; 1 while wait > 0; die'"


def check_images_and_forks(admin: Client) -> None:
    with expect("a session writes to its image, and its fork has that and renames a folder"):
        session = Sandboxed.create(admin, environment="busybox")
        session.output("echo installed >/bin/note; mkdir -p a/b; echo kept >a/b/file")
        snapshot = admin.post(f"{session.path}/snapshots", {})
        fork = Sandboxed.create(admin, workspace={"snapshot": snapshot["id"]})
        assert fork.output("test ! -e /usr/bin/git && mv a/b c && cat /bin/note c/file") == "installed\nkept"
        assert session.output("ls") == "a"


def check_preview(admin: Client) -> None:
    with expect("a preview shows a session's server"):
        session = Sandboxed.create(admin, environment="busybox")
        session.output("echo served >index.html; httpd -p 8000")
        link = urlsplit(admin.post(f"{session.path}/ports", {"port": 8000})["url"])
        assert link.port == PREVIEW_PORT, link
        assert Client(PREVIEW_PORT, "").send("GET", "/", host=link.netloc)[1] == b"served\n"
        admin.post(f"{session.path}/stop", {})
