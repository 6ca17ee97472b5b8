"""Runs a program in a network namespace with only loopback, where some ports lead to the same ones out here.

Usage: isolated.py PORT,PORT PROGRAM [ARGUMENT...]
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
import threading
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
PR_SET_PDEATHSIG, SIOCSIFFLAGS, IFF_UP = 1, 0x8914, 1


def isolate() -> None:
    libc, uid, gid = ctypes.CDLL(None, use_errno=True), os.getuid(), os.getgid()
    if libc.unshare(CLONE_NEWNET | (CLONE_NEWUSER if uid else 0)):
        sys.exit(f"unshare: {os.strerror(ctypes.get_errno())}")
    if uid:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            Path("/proc/self", name).write_text(text)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def relay(listener: socket.socket) -> None:
    while True:
        inner, _ = listener.accept()
        try:
            outer = socket.create_connection(listener.getsockname())
        except OSError:
            inner.close()
            continue
        for ends in ((inner, outer), (outer, inner)):
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=copy, args=ends, daemon=True).start()


def main(ports: str, *command: str) -> None:
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        isolate()
        listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split(",")]
        socket.send_fds(theirs, [b"."], [listener.fileno() for listener in listeners])
        os.execvp(command[0], command)
    theirs.close()
    for descriptor in socket.recv_fds(ours, 1, 16)[1]:
        threading.Thread(target=relay, args=[socket.socket(fileno=descriptor)], daemon=True).start()
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


main(*sys.argv[1:])
