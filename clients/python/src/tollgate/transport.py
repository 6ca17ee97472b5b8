"""Requests that are safe to repeat, and are repeated until the server answers."""

import asyncio
import random
import time
from typing import Any

import httpx2

WAIT_SECONDS = 30
"""How long the server holds a request for a call that has not ended."""

_TRANSIENT = frozenset({429, 502, 503, 504})
_LONGEST_PAUSE = 5.0


class TollgateError(Exception):
    """The server refused a request, or (with `status` None) could not be reached in time."""

    def __init__(self, status: int | None, detail: str) -> None:
        super().__init__(detail if status is None else f"{detail} (HTTP {status})")
        self.status = status
        self.detail = detail


class Transport:
    def __init__(self, url: str, token: str, retry_seconds: float) -> None:
        self.http = httpx2.AsyncClient(
            base_url=f"{url.rstrip('/')}/v1/",
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=httpx2.Timeout(WAIT_SECONDS + 30, connect=10),
            # Each waiting call holds a connection, so a cap would let questions block the calls behind them.
            limits=httpx2.Limits(max_connections=None),
        )
        self._retry_seconds = retry_seconds

    async def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        deadline: float | None = None
        backoff = 0.05
        while True:
            pause = backoff * random.uniform(1, 2)
            try:
                response = await self.http.request(method, path, **options)
            except (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError) as cause:
                error = TollgateError(None, f"cannot reach Tollgate at {self.http.base_url}: {cause!r}")
            else:
                if response.is_success:
                    return response
                error = TollgateError(response.status_code, _detail(response))
                if response.status_code not in _TRANSIENT:
                    raise error
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause += int(asked)
            deadline = deadline or time.monotonic() + self._retry_seconds
            if time.monotonic() + pause > deadline:
                raise error
            await asyncio.sleep(pause)
            backoff = min(backoff * 2, _LONGEST_PAUSE)


def _detail(response: httpx2.Response) -> str:
    """A proxy in front of the server answers with something other than a problem document."""
    is_problem = response.headers.get("Content-Type", "").startswith("application/problem+json")
    return str(response.json()["detail"] if is_problem else response.reason_phrase)
