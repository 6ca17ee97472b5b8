#!/usr/bin/env python3
"""Photographs the real console: `web/screenshot.py BINARY [FOLDER]`.

It starts a server, plays a few agents through the API and writes docs/console.png. Given a folder, it also writes
each page and most kinds of card there, in light, in dark and on a phone: empty, in use, and with long names.
"""

import base64
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CLIENT = """export async function charge(order: Order): Promise<Receipt> {
  const response = await post("/charges", order);
  if (!response.ok) throw new Error("charge failed");
  return response.json();
}
"""
PATCH = """*** Begin Patch
*** Update File: src/charge.ts
@@
-  const response = await post("/charges", order);
-  if (!response.ok) throw new Error("charge failed");
+  const headers = { "Idempotency-Key": order.id };
+  const response = await retry(3, () => post("/charges", order, headers));
+  if (!response.ok) throw new ChargeError(response.status);
*** End Patch"""
RETRY = """export async function retry<T>(times: number, work: () => Promise<T>): Promise<T> {
  return times > 1 ? work().catch(() => retry(times - 1, work)) : work();
}
"""
REPOSITORY = "http://git.example.com/acme/payments.git"
ROOT = Path(__file__).parent.parent
LOOKS = {"light": (1366, 768, "light"), "dark": (1366, 768, "dark"), "phone": (390, 800, "light")}


def http(method: str, url: str, body: object = None, token: str = "") -> Any:
    data = body.encode() if isinstance(body, str) else None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Authorization": f"Bearer {token}"}, method=method)
    with urllib.request.urlopen(request, timeout=120) as response:
        return json.loads(response.read() or "null")


@contextmanager
def running(command: list[str], log: Path, pattern: str) -> Iterator[re.Match[str]]:
    """Runs a program, and gives the part of its output that says where it listens."""
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not (found := re.search(pattern, log.read_text())):
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield found
        finally:
            process.terminate()


class Agent:
    def __init__(self, api: str, token: str, name: str, team: str, **settings: object) -> None:
        self.api, self.token = api, token
        self.id = http("POST", f"{api}/sessions", {"name": name, "labels": {"team": team}, **settings}, token)["id"]
        self.send("PUT", "files/src/charge.ts", CLIENT)

    def send(self, method: str, path: str, body: object = None) -> Any:
        return http(method, f"{self.api}/sessions/{self.id}/{path}", body, self.token)

    def call(self, tool: str, **arguments: object) -> Any:
        """Returns once the call has ended or asks."""
        item = {"type": "function_call", "call_id": uuid.uuid4().hex[:8], "name": tool, "arguments": arguments}
        while True:
            call = self.send("POST", "calls?wait=1&turn_id=1", item)
            if call["status"] not in ("queued", "running"):
                return call

    def sh(self, command: str, **more: object) -> Any:
        return self.call("shell_command", command=command, login=False, **more)


def make_repository(forge: Path) -> None:
    """Puts the project, with one commit, where the practice remote serves it as `REPOSITORY`."""
    source = forge / "source"
    (source / "src").mkdir(parents=True)
    (source / "src/charge.ts").write_text(CLIENT)
    script = """git init -q -b main && git add .
        git -c user.name=Test -c user.email=test@example.com commit -qm Start
        git clone -q --bare . ../acme/payments.git"""
    subprocess.run(["sh", "-ec", script], cwd=source, check=True)


def stage_push(api: str, token: str) -> None:
    """Plays an agent that pushes two commits."""
    workspace = {"git": {"url": REPOSITORY}}
    agent = Agent(api, token, "Make charges safe to retry", "payments", profile="coding", workspace=workspace)
    agent.call("apply_patch", input=PATCH)
    agent.sh("git commit -qam 'Send an idempotency key with each charge'")
    agent.send("PUT", "files/src/retry.ts", RETRY)
    agent.sh("git add src && git commit -qm 'Retry a failed charge twice'")
    agent.sh("git push origin HEAD:agent/retry-charges")


def stage(api: str, admin: str) -> str:
    """Plays the agents, and gives the session with the longest history."""
    token = http("POST", f"{api}/tokens", {"name": "coding agent", "role": "agent"}, admin)["token"]
    stage_push(api, token)
    first = Agent(api, token, "Retry failed charges", "payments")
    steps = {"Find where charges are sent": "completed", "Retry safely": "completed", "Run the tests": "in_progress"}
    first.call("update_plan", plan=[{"step": step, "status": status} for step, status in steps.items()])
    made = first.sh("mkdir -p test")["approval_ids"][0]
    http("POST", f"{api}/approvals/{made}/decision", {"decision": "approved_for_session"}, admin)
    first.sh("grep -rn charges src")
    first.sh("cat src/charge.ts")
    first.call("apply_patch", input=PATCH)
    first.sh("grep -c retry src/charge.ts")
    why = "Check that a retried charge is never billed twice."
    first.sh("ls test && npm test -- --grep charge | tail -n 20", justification=why, prefix_rule=["npm", "test"])

    rename = Agent(api, token, "Rename Receipt to Invoice", "payments", approval_mode="on_change")
    rename.sh("sed -i 's/Receipt/Invoice/g' src/*.ts")
    unasked = {"approval_mode": "on_escalation"}
    Agent(api, token, "Update API docs", "docs", **unasked).sh("curl -s https://docs.example.com/openapi.json")
    Agent(api, token, "Speed up the build", "platform", **unasked).sh(
        "make install", sandbox_permissions="require_escalated", justification="It fills the shared build cache."
    )
    options = {"Postgres": "Shared by every node.", "Redis": "Faster, but one more service to run."}
    question = {"id": "store", "header": "Design", "question": "Where should the job queue live?"}
    choices = [{"label": label, "description": text} for label, text in options.items()]
    Agent(api, token, "Add a job queue", "platform").call(
        "request_user_input", questions=[{**question, "options": choices}]
    )
    Agent(api, token, "Release 2.4", "platform").sh("make release VERSION=2.4")
    return str(first.id)


def stage_extremes(api: str, admin: str) -> dict[str, str]:
    """Plays an agent with long names, much output and a large patch, and gives the pages that show them."""
    token = http("POST", f"{api}/tokens", {"name": "nightly-" * 12, "role": "agent"}, admin)["token"]
    name = "Überarbeitung " + "der_Zahlungsabwicklung_" * 7
    agent = Agent(api, token, name, "platform-" * 8, approval_mode="never", tools={"enable": ["agents"]})
    folder = "a_very_long_folder_name/" * 6
    agent.sh(f"mkdir -p {folder}; seq 9 > {folder}été.txt; ln -s src link; sed -i s/Receipt/Invoice/ src/*.ts")
    child = json.loads(agent.call("spawn_agent", task_name="tests", message="Run them all. " * 20)["item"]["output"])
    failure = {"status": "errored", "message": "out of tokens"}
    http("POST", f"{api}/sessions/{child['agent_id']}/report", failure, token)
    agent.sh("curl -s https://docs.example.com/")
    http("POST", f"{api}/sessions/{agent.id}/turns/1/undo", {}, admin)
    agent.sh(f"mkdir -p {folder}; seq 9 > {folder}été.txt; sed -i s/Receipt/Invoice/ src/*.ts")
    call = agent.sh(r"seq 50000; printf '10%%\r100%%\n\e[1;31merror\e[0m: \e[32m2 passed\e[0m\n'; exit 1")
    agent.call("exec_command", cmd="sleep 600", yield_time_ms=250)
    files = "".join(f"*** Add File: src/part_{n}.py\n+def part():\n+    return {n}  # one\n" for n in range(300))
    patch = Agent(api, token, name, "platform", approval_mode="on_change").call(
        "apply_patch", input=f"*** Begin Patch\n{files}*** End Patch"
    )
    here = f"/sessions/{agent.id}"
    return {
        "long-session": here,
        "long-call": f"{here}/call?id={call['id']}",
        "long-diff": f"{here}/diff",
        "long-index": f"{here}/index",
        "long-files": f"{here}/files",
        "long-file": f"{here}/files?path=src/charge.ts",
        "long-erase": f"{here}/erase",
        "long-sub-agent": f"/sessions/{child['agent_id']}",
        "long-patch": f"/approvals/{patch['approval_ids'][0]}",
    }


def photograph(browser: str, url: str, look: str, file: Path) -> None:
    width, height, scheme = LOOKS[look]
    emulations = {
        "setDeviceMetricsOverride": {"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": False},
        "setEmulatedMedia": {"features": [{"name": "prefers-color-scheme", "value": scheme}]},
    }
    for name, params in emulations.items():
        http("POST", f"{browser}/goog/cdp/execute", {"cmd": f"Emulation.{name}", "params": params})
    http("POST", f"{browser}/url", {"url": url})
    time.sleep(1)
    file.write_bytes(base64.b64decode(http("GET", f"{browser}/screenshot")["value"]))


def main(binary: str, gallery: Path | None, scratch: Path, remote_port: str) -> None:
    scratch.chmod(0o755)
    cache, data, config = scratch / "cache", scratch / "data", scratch / "config.toml"
    cache.mkdir()
    cache.chmod(0o777)
    # The remote stands in for a proxy, so that it is reached under a forge's name.
    network = f'proxy = "http://127.0.0.1:{remote_port}"\nhosts."docs.example.com" = "127.0.0.1"'
    config.write_text(f'[sandbox]\ngrantable_roots = ["{cache}"]\n[network]\n{network}')
    serve = [binary, "serve", "--listen", "127.0.0.1:0", "--data-dir", str(data), "--config", str(config)]
    with (
        running(serve, scratch / "server.log", r"sign in at ((\S+)/sign-in/\S+)\n") as server,
        running(["chromedriver", "--port=0"], scratch / "driver.log", r"successfully on port (\d+)\.") as driver,
    ):
        link, base = server.groups()
        admin = (data / "admin-token").read_text().strip()
        flags = ["--headless", "--hide-scrollbars", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        wanted = {"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}
        sessions = f"http://127.0.0.1:{driver[1]}/session"
        browser = f"{sessions}/{http('POST', sessions, wanted)['value']['sessionId']}"

        def photograph_all(pages: dict[str, str]) -> None:
            for look in LOOKS:
                for name, path in pages.items():
                    if gallery:
                        gallery.mkdir(parents=True, exist_ok=True)
                        photograph(browser, base + path, look, gallery / f"{look}-{name}.png")

        try:
            http("POST", f"{browser}/url", {"url": link})
            pages = {name: f"/{name}" for name in ("sessions", "rules", "audit", "overview", "team", "sign-in")}
            photograph_all({f"empty-{name}": path for name, path in {"inbox": "/", **pages}.items()})
            session = stage(f"{base}/v1", admin)
            photograph(browser, base, "light", ROOT / "docs/console.png")
            pages |= {"session": f"/sessions/{session}", "rules": "/rules?decision=forbidden&pattern=grep"}
            for approval in http("GET", f"{base}/v1/approvals?status=pending", token=admin)["data"]:
                pages.setdefault(approval["kind"], f"/approvals/{approval['id']}")
            photograph_all(pages | stage_extremes(f"{base}/v1", admin))
        finally:
            http("DELETE", browser)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        make_repository(Path(folder, "forge"))
        remote = [sys.executable, str(ROOT / "server/cli/src/demo/remote.py"), f"{folder}/forge", "0"]
        with running(remote, Path(folder, "remote.log"), r"port (\d+)\.") as listening:
            main(sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else None, Path(folder), listening[1])
