"""Runs a program under a container runtime's seccomp profile, less the calls named by --without."""

import argparse
import ctypes
import errno
import json
import os
from pathlib import Path

ALLOW = 0x7FFF0000
FAIL_WITH = 0x00050000
EQUAL = 4
MASKED_EQUAL = 7


class Comparison(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("profile", type=Path)
    parser.add_argument("--without", action="append", default=[])
    parser.add_argument("program", nargs="+")
    options = parser.parse_args()
    profile = json.loads(options.profile.read_text())

    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    # As Docker 20.10 does, which ignores the profile's `defaultErrnoRet`.
    context = ctypes.c_void_p(library.seccomp_init(FAIL_WITH | errno.EPERM))

    def add(action: int, name: str, tests: list[Comparison]) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        # Like a runtime, pass over a call that this architecture or this library does not have.
        if number >= 0:
            array = (Comparison * len(tests))(*tests)
            if library.seccomp_rule_add_array(context, action, number, len(tests), array) != 0:
                raise SystemExit(f"cannot add a rule for {name}")

    for rule in profile["syscalls"]:
        for name in rule["names"]:
            if name not in options.without:
                add(ALLOW, name, [Comparison(test["index"], EQUAL, test["value"]) for test in rule.get("args", [])])
            elif name == "clone":
                # As by default in a container: processes and threads, but no user namespace.
                new_user = 0x10000000
                add(ALLOW, name, [Comparison(0, MASKED_EQUAL, new_user, 0)])
    if library.seccomp_load(context) != 0:
        raise SystemExit("cannot load the filter")
    os.execvp(options.program[0], options.program)


if __name__ == "__main__":
    main()
