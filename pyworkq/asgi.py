"""ASGI middleware that keeps a service alive when anyio's threads cannot keep up."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from pyworkq._install.anyio_pool import backlog_of
from pyworkq._install.gate import Gate
from pyworkq._util import checks

__all__ = ["ShedLoad"]

_BODY = b"Service Unavailable"


class ShedLoad:
    """Answers a new HTTP request with 503 if it would wait too long for one of anyio's threads.

    max_wait: the seconds that a request may be expected to wait. `Retry-After` says the same.
    exempt: whole paths that are never held or refused, such as that of a health check.

    It never refuses a request that `app` has begun, or a scope other than HTTP.
    """

    def __init__(
        self,
        app: Callable[..., Awaitable[None]],
        *,
        max_wait: float = 1.0,
        exempt: Iterable[str] = (),
    ) -> None:
        try:
            from anyio.lowlevel import RunVar
            from anyio.to_thread import current_default_thread_limiter
        except ImportError as error:
            raise ImportError("ShedLoad watches anyio's threads, so it needs anyio") from error
        if not callable(app):
            raise TypeError(f"app must be an ASGI application, not {app!r}")
        self._max_wait = checks.required_seconds("max_wait", max_wait)
        if not 0 < self._max_wait < math.inf:
            raise ValueError(f"max_wait must be finite and greater than 0, not {max_wait!r}")
        if isinstance(exempt, str):
            raise TypeError(f"exempt must be a collection of paths, such as [{exempt!r}]")
        self._exempt = frozenset(exempt)
        for path in self._exempt:
            if not isinstance(path, str) or not path.startswith("/"):
                raise ValueError(f"a path in exempt must be a str that starts with '/': {path!r}")
        self.app = app
        self._default_limiter = current_default_thread_limiter
        self._gates: RunVar[Gate] = RunVar(f"pyworkq_gate_{id(self)}")
        self._latest: tuple[Any, Any] = None, None  # a loop and its gate, to save the look-up

    async def __call__(self, scope: Mapping[str, Any], receive: Any, send: Any) -> None:
        """Pass the request to the application, now or once a thread is free, or refuse it."""
        if scope["type"] != "http" or (self._exempt and self._is_exempt(scope)):
            return await self.app(scope, receive, send)
        loop, gate = self._latest
        if loop is not asyncio._get_running_loop() or loop is None:
            gate = self._find_gate()
        if not (gate.enter_at_once() or await gate.wait_to_enter()):
            return await self._send_refusal(send)
        try:
            await self.app(scope, receive, send)
        finally:
            gate.leave()

    def _is_exempt(self, scope: Mapping[str, Any]) -> bool:
        path = scope["path"]
        return path in self._exempt or path.removeprefix(scope.get("root_path", "")) in self._exempt

    def _find_gate(self) -> Gate:
        if (loop := asyncio._get_running_loop()) is None:
            raise RuntimeError("ShedLoad needs a server that runs on asyncio or uvloop")
        if (gate := self._gates.get(None)) is None:
            gate = Gate(backlog_of(loop, self._default_limiter()), self._max_wait)
            self._gates.set(gate)
        self._latest = loop, gate
        return gate

    async def _send_refusal(self, send: Any) -> None:
        headers = [
            (b"content-type", b"text/plain; charset=utf-8"),
            (b"content-length", b"%d" % len(_BODY)),
            (b"retry-after", b"%d" % math.ceil(self._max_wait)),
        ]
        await send({"type": "http.response.start", "status": 503, "headers": headers})
        await send({"type": "http.response.body", "body": _BODY})
