"""Keeps slow clients away from Django's threads.

The event loop receives a whole request, a thread works out the answer, and the event loop sends it. So a client that
stalls costs a socket and no thread. Bodies stay in memory: a temporary file would be a copy of a log that erasure
cannot find, which rules out Django's own ASGI handler.
"""

import asyncio
import contextlib
import io
import json
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.core.handlers.wsgi import WSGIRequest
from django.db import Error as DatabaseError
from django.db import close_old_connections
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from apeportal.accounts.authentication import TokenAuthentication
from apeportal.core.waiting import HandedOver, Turn, few_at_a_time, hand_over, limit_thread
from apeportal.errors import Invalid, Refusal, TooLarge, Unavailable
from apeportal.web.pages import LARGEST_ANONYMOUS_BODY

Message = dict[str, Any]
Environ = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Result = TypeVar("Result")

GATE = "/api/v1/gate/"
THREADS_IN_A_POOL = 6
BLOCK = 2**18
SLOWEST_BYTES_A_SECOND = 4096
# In each process, for the large bodies of all requests together. As much again for those of responses.
MEMORY_FOR_BODIES = 2**30


class TooSlow(Refusal):
    status = 408


class Patience:
    """The time that a client may still keep us waiting. Bytes earn more, so that a trickle runs out as a stall does."""

    def __init__(self, seconds: float) -> None:
        self.most = seconds
        self.left = seconds

    async def wait_for(self, step: Awaitable[Result]) -> Result:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self.left):
                return await step
        except TimeoutError:
            raise TooSlow("The request arrived too slowly.") from None
        finally:
            self.left -= time.monotonic() - began

    def earn(self, size: int) -> None:
        self.left = min(self.most, self.left + size / SLOWEST_BYTES_A_SECOND)


class BodyMemory:
    """Limits the bytes that wait for clients. A small body is never refused."""

    def __init__(self) -> None:
        self.sizes: dict[object, int] = {}

    def take(self, owner: object, size: int) -> None:
        if size > BLOCK:
            self.sizes[owner] = size
            if sum(self.sizes.values()) > MEMORY_FOR_BODIES:
                raise Unavailable("The server is busy with other large transfers. Try again.")

    def release(self, owner: object) -> None:
        self.sizes.pop(owner, None)


class Unread(io.RawIOBase):
    """Stands for the large body of an unknown caller, whom Django refuses without reading it."""

    def read(self, size: int = -1) -> bytes:
        raise OSError("The body was not received.")


class Reply:
    """A WSGI response. Its next block can be made on any thread, so a streamed one must keep no cursor open."""

    status: int
    headers: list[tuple[bytes, bytes]]

    def __init__(self, application: Callable[..., Iterable[bytes]], environ: Environ) -> None:
        self.response: Any = application(environ, self._start)
        self.chunks: Iterator[bytes] = iter(self.response)
        self.is_streamed = getattr(self.response, "streaming", False)
        self.is_complete = False
        self.block = b""
        self.advance()

    def _start(self, status: str, headers: list[tuple[str, str]]) -> None:
        self.status = int(status[:3])
        self.headers = [(name.encode("latin-1"), value.strip().encode("latin-1")) for name, value in headers]

    def advance(self) -> None:
        """Makes the next block. Of a response that is not streamed, that is the whole body."""
        chunks = []
        size = 0
        try:
            for chunk in self.chunks:
                chunks.append(chunk)
                size += len(chunk)
                if self.is_streamed and size >= BLOCK:
                    break
            else:
                self.close()
        except Exception:
            self.close()
            raise
        self.block = b"".join(chunks)

    def close(self) -> None:
        self.is_complete = True
        self.response.close()


def _environ(scope: Message) -> Environ:
    """The WSGI environment of an ASGI request, with an empty body."""
    host, port = scope["server"]
    environ = {
        "REQUEST_METHOD": scope["method"],
        "SCRIPT_NAME": "",
        "PATH_INFO": scope["path"].encode().decode("latin-1"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "wsgi.url_scheme": scope.get("scheme", "http"),
        "wsgi.input": io.BytesIO(),
    }
    if scope.get("client"):
        environ["REMOTE_ADDR"] = scope["client"][0]
    headers = defaultdict(list)
    for name, value in scope["headers"]:
        if b"_" in name:  # WSGI spells hyphens and underscores alike, which would let a client forge a proxy's header
            continue
        key = name.decode("latin-1").upper().replace("-", "_")
        if key not in ("CONTENT_LENGTH", "CONTENT_TYPE"):
            key = f"HTTP_{key}"
        headers[key].append(value.decode("latin-1"))
    return environ | {key: ",".join(values) for key, values in headers.items()}


def _is_known_caller(environ: Environ) -> bool:
    request = WSGIRequest(environ.copy())
    request.session = SessionStore(request.COOKIES.get(settings.SESSION_COOKIE_NAME))
    close_old_connections()
    try:
        return bool(TokenAuthentication().authenticate(Request(request))) or get_user(request).is_authenticated
    except APIException:
        return False
    except DatabaseError:
        raise Unavailable("The database did not answer. Try again.") from None


async def _refuse(refusal: Refusal, send: Send) -> None:
    headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps({"detail": str(refusal)}).encode()})


def _pool(name: str, turn: Turn) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS_IN_A_POOL, name, initializer=limit_thread, initargs=(turn,))


class Gateway:
    """An ASGI application that serves a WSGI one."""

    def __init__(self, application: Callable[..., Iterable[bytes]], client_seconds: float) -> None:
        self.application = application
        self.client_seconds = client_seconds
        self.gate_threads = _pool("gate", hand_over)
        # Questions about slow logs queue here, so that each gets its whole answer and delays no other question.
        self.slow_gate_threads = ThreadPoolExecutor(THREADS_IN_A_POOL, "slow gate")
        self.api_threads = _pool("api", few_at_a_time)
        self.page_threads = _pool("page", few_at_a_time)
        self.incoming = BodyMemory()
        self.outgoing = BodyMemory()

    def _in_thread(self, environ: Environ, function: Callable[..., Result], *arguments: Any) -> Awaitable[Result]:
        """Calls a function in the pool for this kind of request. Uploads and pages that wait cannot starve the gate."""
        path = environ["PATH_INFO"]
        if path.startswith((GATE, "/healthz")):
            threads = self.gate_threads
        elif path.startswith("/api/"):
            threads = self.api_threads
        else:
            threads = self.page_threads
        return asyncio.get_running_loop().run_in_executor(threads, function, *arguments)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        environ = _environ(scope)
        try:
            reply = await self._answer(environ, receive)
        except Refusal as refusal:
            await _refuse(refusal, send)
            return
        try:
            await self._send(environ, reply, send)
        finally:
            self.outgoing.release(reply)
            if not reply.is_complete:
                await self._in_thread(environ, reply.close)

    async def _answer(self, environ: Environ, receive: Receive) -> Reply:
        body = environ["wsgi.input"]
        try:
            if "CONTENT_LENGTH" in environ or "HTTP_TRANSFER_ENCODING" in environ:
                await self._receive(environ, receive)
            reply = await self._in_thread(environ, Reply, self.application, environ)
            if reply.status == HandedOver.status and environ["PATH_INFO"].startswith(GATE):
                loop = asyncio.get_running_loop()
                reply = await loop.run_in_executor(self.slow_gate_threads, Reply, self.application, environ)
            return reply
        finally:
            self.incoming.release(body)
            body.close()

    async def _receive(self, environ: Environ, receive: Receive) -> None:
        """Puts the body in `environ`. Only a caller with a token or a session gets to send a large one."""
        body = environ["wsgi.input"]
        declared = int(environ.get("CONTENT_LENGTH", 0))
        largest = settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0
        patience = Patience(self.client_seconds)
        is_known = False
        has_more = True
        while True:
            size = max(declared, body.tell())
            environ["CONTENT_LENGTH"] = str(size)
            if size > LARGEST_ANONYMOUS_BODY and not is_known:
                is_known = await self._in_thread(environ, _is_known_caller, environ)
                if not is_known:
                    environ["wsgi.input"] = Unread()
                    return
            if size > largest:
                raise TooLarge(f"The body is over the limit of {largest >> 20} MB for one request.")
            if not has_more:
                body.seek(0)
                return
            message = await patience.wait_for(receive())
            if message["type"] != "http.request":
                raise Invalid("The request broke off.")
            patience.earn(body.write(message["body"]))
            self.incoming.take(body, body.tell())
            has_more = message["more_body"]

    async def _send(self, environ: Environ, reply: Reply, send: Send) -> None:
        """Sends the response. Giving up midway closes the connection, so a cut download never looks whole."""
        if reply.is_complete and len(reply.block) <= BLOCK:
            await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
            await send({"type": "http.response.body", "body": reply.block})
            return
        try:
            self.outgoing.take(reply, len(reply.block))
        except Unavailable as refusal:
            await _refuse(refusal, send)
            return
        headers = reply.headers
        if not reply.is_streamed and not any(name.lower() == b"content-length" for name, _ in headers):
            headers = [*headers, (b"content-length", b"%d" % len(reply.block))]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        # The kernel takes a download megabytes at a time, so even a steady reader causes long waits.
        patience = Patience(10 * self.client_seconds)
        with contextlib.suppress(TooSlow, ConnectionError):
            while True:
                for start in range(0, len(reply.block), BLOCK):
                    part = reply.block[start : start + BLOCK]
                    await patience.wait_for(send({"type": "http.response.body", "body": part, "more_body": True}))
                    patience.earn(len(part))
                if reply.is_complete:
                    break
                await self._in_thread(environ, reply.advance)
            await patience.wait_for(send({"type": "http.response.body", "body": b""}))
