"""Serves a folder's git repositories over HTTP, as a forge would: `remote.py FOLDER PORT`."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Git(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        variables = {
            "GIT_PROJECT_ROOT": sys.argv[1],
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "demo",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        backend = subprocess.run(["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + backend.stdout)

    do_POST = do_GET


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Git)
print(f"A practice remote listens on port {server.server_port}.", flush=True)
server.serve_forever()
