"""Requests that are safe to repeat, and are repeated until the server answers."""

import asyncio
import random
import time
from collections.abc import Coroutine
from typing import Any, TypeVar, cast

import httpx2

WAIT_SECONDS = 30
"""How long the server holds a request for a call that has not ended."""

_TRANSIENT = frozenset({429, 502, 503, 504})
_LONGEST_PAUSE = 5.0

_T = TypeVar("_T")


class TollgateError(Exception):
    """The server refused a request, or (with `status` None) could not be reached in time."""

    def __init__(self, status: int | None, detail: str) -> None:
        super().__init__(detail if status is None else f"{detail} (HTTP {status})")
        self.status = status
        self.detail = detail


class Transport:
    def __init__(self, url: str, token: str, retry_seconds: float) -> None:
        self._url = f"{url.rstrip('/')}/v1/"
        self._retry_seconds = retry_seconds
        self._connect(
            base_url=self._url,
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=httpx2.Timeout(WAIT_SECONDS + 30, connect=10),
            # Each waiting call holds a connection, so a cap would let questions block the calls behind them.
            limits=httpx2.Limits(max_connections=None),
        )

    def _connect(self, **settings: Any) -> None:
        self._http = httpx2.AsyncClient(**settings)

    async def _send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        return await self._http.request(method, path, **options)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._http.aclose()

    async def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        deadline: float | None = None
        backoff = 0.05
        while True:
            pause = backoff * random.uniform(1, 2)
            try:
                response = await self._send(method, path, **options)
            except (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError) as cause:
                error = TollgateError(None, f"cannot reach Tollgate at {self._url}: {cause!r}")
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
            await self.sleep(pause)
            backoff = min(backoff * 2, _LONGEST_PAUSE)


class BlockingTransport(Transport):
    """Blocks where `Transport` suspends, so that a coroutine that waits only through it needs no event loop."""

    def _connect(self, **settings: Any) -> None:
        self._blocking = httpx2.Client(**settings)

    async def _send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        return self._blocking.request(method, path, **options)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self._blocking.close()


def finish(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Runs a coroutine that waits only through a `BlockingTransport`."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(_T, end.value)
    coroutine.close()
    raise RuntimeError("the synchronous client waited for something other than its transport")


def _detail(response: httpx2.Response) -> str:
    """A proxy in front of the server answers with something other than a problem document."""
    is_problem = response.headers.get("Content-Type", "").startswith("application/problem+json")
    return str(response.json()["detail"] if is_problem else response.reason_phrase)
