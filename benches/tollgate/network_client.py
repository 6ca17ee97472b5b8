"""Prints the median seconds of a request on a new connection. Arguments: host, port, runs, mebibytes, pause."""

import socket
import statistics
import sys
import time

host, port, runs, mebibytes, pause = sys.argv[1:]
address = (socket.gethostbyname(host), int(port))
request = f"GET /{mebibytes} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()
buffer = bytearray(1 << 20)


def fetch() -> float:
    started = time.perf_counter()
    with socket.socket() as connection:
        connection.connect(address)
        connection.sendall(request)
        received = connection.recv_into(buffer)
        assert buffer.startswith(b"HTTP/1.1 200")
        total = buffer.index(b"\r\n\r\n") + 4 + (int(mebibytes) << 20)
        while received < total:
            length = connection.recv_into(buffer)
            assert length
            received += length
            if float(pause):
                time.sleep(float(pause))
        return time.perf_counter() - started


print(statistics.median(fetch() for _ in range(int(runs))))
