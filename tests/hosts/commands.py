"""Runs the machine's own commands, and reports progress."""

import subprocess
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SHARE = Path("/share")
failures: list[str] = []


def run(script: str) -> str:
    """Runs a shell script that must succeed, and returns its output."""
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, f"`{script}` exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def show(*command: str) -> None:
    """Runs a command that must succeed, and prints its output as it comes."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or []:
            print(line, end="")
    assert process.returncode == 0, f"{command} exited with {process.returncode}"


@contextmanager
def step(name: str) -> Iterator[None]:
    """Work that the rest of a stage needs."""
    started = time.monotonic()
    yield
    print(f"ok: {name} ({time.monotonic() - started:.0f} s)")


@contextmanager
def expect(name: str) -> Iterator[None]:
    """A step after whose failure the stage can go on, and fail at its end."""
    try:
        with step(name):
            yield
    except Exception:
        print(f"FAILED: {name}\n{traceback.format_exc()}")
        failures.append(name)
