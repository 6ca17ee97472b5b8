"""Runs one stage of `scripts/test-hosts`, as root, inside the machine."""

import platform
import sys
import traceback
from collections.abc import Callable

import compose_stage
import package_stage
from commands import SHARE, failures, run, show


def conformance(*settings: str) -> None:
    """Runs the sandbox's conformance suite as a service with these settings."""
    run("install /share/conformance /usr/local/bin")
    suite = ["conformance", "--test-threads=2", "--skip=an_ordinary_user", *FILTERS]
    show("systemd-run", "--quiet", "--wait", "--pipe", "--property=OOMPolicy=continue", *settings, *suite)


STAGE, *FILTERS = (SHARE / "arguments").read_text().splitlines()
STAGES: dict[str, Callable[[], None]] = {
    "import-images": lambda: show("/share/machine/import-images.sh"),
    "package": package_stage.check,
    "compose": compose_stage.check,
    # With cgroups, and then with limits that are only monitored.
    "sandbox-root": lambda: conformance("--property=Delegate=yes"),
    "sandbox-user": lambda: conformance("--uid=nobody"),
}

try:
    print(f"Linux {platform.release()}, with {run('cat /sys/kernel/security/lsm')}")
    assert run("aa-enabled") == "Yes" and run("stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
    STAGES[STAGE]()
    assert not failures, failures
except Exception:
    traceback.print_exc()
    print(run("journalctl --lines 60 --output cat; journalctl --dmesg --grep DENIED --lines 20 || true"))
    sys.exit(1)
print(f"The stage {STAGE} has passed")
