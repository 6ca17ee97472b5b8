"""Installs the released package, uses it, and upgrades it. Then checks the service under its systemd unit."""

import platform
import re
from pathlib import Path

from api import Client, eventually
from commands import expect, run, step
from served import (
    IMAGE_SETTINGS,
    PATIENCE_SECONDS,
    PORT,
    PREVIEW_PORT,
    Sandboxed,
    check_approval,
    check_images_and_forks,
    check_limits,
    check_preview,
    stdout_of,
    wait_until_ready,
)

CONFIG = Path("/etc/tollgate/tollgate.toml")
DATA = Path("/var/lib/tollgate")


def main_process() -> str:
    return run("systemctl show --value --property MainPID tollgate")


def install(package: str) -> None:
    run(f"apt-get install --yes --reinstall --option Dpkg::Options::=--force-confold /share/{package}")
    wait_until_ready()


def check() -> None:
    with step("the released package starts, and takes work"):
        install("released.deb")
        run("journalctl -u tollgate | grep 'sign in'")
        admin = Client(PORT, (DATA / "admin-token").read_text().strip())
        working, asking = Sandboxed.create(admin), Sandboxed.create(admin, "on_request")
        working.output("echo released >file")
        waiting = asking.submit("touch approved; ls")
        approval = asking.question()
        settings = CONFIG.read_text() + "\n[approvals]\nexpire_seconds = 7200\n"
        CONFIG.write_text(settings)
        Path("/etc/tollgate/environment").write_text(f"TOLLGATE_PREVIEW_LISTEN=127.0.0.1:{PREVIEW_PORT}\n")

    with step("the new package takes over its settings, token, files, question and log"):
        install("new.deb")
        run(f"cmp /share/tollgate /proc/{main_process()}/exe")
        assert CONFIG.read_text() == settings
        assert working.output("cat file") == "released"
        admin.post(f"{approval}/decision", {"decision": "approved"})
        assert stdout_of(asking.finish(waiting)) == "approved"
        assert admin.get("/v1/audit/verify")["breaks"] == []

    started = main_process()
    check_approval(admin)
    check_limits(admin, "enforced")
    with expect("systemctl reload applies a new setting"):
        CONFIG.write_text(settings + IMAGE_SETTINGS)
        run("systemctl reload tollgate")
        eventually("the reload", lambda: "busybox" in str(admin.get("/v1/teams")), PATIENCE_SECONDS, pause=1)
    check_images_and_forks(admin)
    check_preview(admin)
    assert main_process() == started
    with expect("doctor finds all that this kernel can do"):
        blocked = blocked_by_doctor()
        assert list(blocked) == (["landlock"] if platform.release().startswith("6.1.") else []), blocked

    with expect("systemd restarts a server that was killed, with its cgroups"):
        run(f"kill -KILL {started}")
        wait_until_ready()
        assert working.output("cat file") == "released"
        assert Sandboxed.create(admin).info()["enforced"]["limits"]["memory"] == "enforced"

    check_old_landlock(admin)

    with step("removing the package stops the service, and keeps its data"):
        run("apt-get remove --yes tollgate")
        assert run("systemctl show --value --property Result tollgate") == "success"
        run("! pgrep --uid tollgate")
        assert (DATA / "admin-token").exists()


def blocked_by_doctor() -> dict[str, str]:
    """The checks of `tollgate doctor` that fail, each with its reason."""
    service = "systemd-run --quiet --wait --pipe --uid tollgate --property Delegate=yes"
    report = run(f"{service} tollgate doctor --data-dir {DATA} --config {CONFIG}")
    return dict(re.findall(r"^BLOCKED (\S+) +(.*)", report, re.MULTILINE))


def check_old_landlock(admin: Client) -> None:
    with expect("where Landlock refuses moves between folders, doctor, the log and the model's result say so"):
        script = "git init -q && mkdir a b && touch a/file && git add a && git mv a/file b"
        Sandboxed.create(admin).output(script)
        run("cc -shared -fPIC -o /usr/lib/old_landlock.so /share/old_landlock.c")
        run("echo /usr/lib/old_landlock.so >/etc/ld.so.preload; systemctl restart tollgate")
        wait_until_ready()
        assert "Linux 5.19" in blocked_by_doctor()["moves"]
        run("journalctl -u tollgate | grep 'Linux 5.19'")
        call = Sandboxed.create(admin).call(script)
        assert not call["result"]["success"] and "Linux 5.19" in str(call["item"]), call
        run("rm /etc/ld.so.preload")
