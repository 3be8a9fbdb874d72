"""granian, set up so that clients which stall use up nothing that others need."""

import atexit
import contextlib
import functools
import os
import resource
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels

from apeportal.environment import VARIABLES

MOST_CONNECTIONS = 2**16
LARGEST_HEADERS = 2**17


def _number(name: str) -> int:
    return int(os.environ.get(name) or VARIABLES[name].default)


def client_seconds() -> int:
    """How long a client may stall."""
    return _number("APEPORTAL_CLIENT_SECONDS")


def _own_sockets() -> Iterator[socket.socket]:
    for descriptor in Path("/proc/self/fd").iterdir():
        try:
            if not descriptor.is_socket():
                continue
            duplicate = socket.socket(fileno=os.dup(int(descriptor.name)))
        except OSError:  # it has just been closed
            continue
        with duplicate:
            yield duplicate


@functools.cache
def _time_out_stalled_readers(port: int) -> None:
    """granian has no timeout for a client that stops reading, and does not hand out its sockets.

    Linux has one. It is set on this process's sockets at that port, and later connections inherit it from the listener.
    """
    if not hasattr(socket, "TCP_USER_TIMEOUT"):
        return
    for own in _own_sockets():
        is_tcp = own.family in (socket.AF_INET, socket.AF_INET6) and own.type == socket.SOCK_STREAM
        if is_tcp and own.getsockname()[1] == port:
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, client_seconds() * 1000)


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MOST_CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, MOST_CONNECTIONS)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def application() -> Any:
    """Called in each of granian's processes."""
    from apeportal import wsgi  # first, since it sets Django up

    # isort: split
    from apeportal.local import boot
    from apeportal.local.gateway import Gateway, Message, Receive, Send

    boot.check_parts()
    # granian's threads can still call Python while it shuts down, and then abort the process with a backtrace.
    atexit.register(os._exit, 0)
    gateway = Gateway(wsgi.application, client_seconds())

    async def answer(scope: Message, receive: Receive, send: Send) -> None:
        _time_out_stalled_readers(int(scope["server"][1]))  # granian listens only after `application` has returned
        await gateway(scope, receive, send)

    return answer


def serve(host: str, port: str) -> None:
    _allow_many_connections()
    Granian(
        f"{__name__}:application",
        factory=True,
        address=host,
        port=int(port),
        interface=Interfaces.ASGINL,
        workers=_number("APEPORTAL_WEB_WORKERS"),
        backpressure=MOST_CONNECTIONS,
        # With HTTP/2 allowed, no timeout runs until a connection has said which version it speaks.
        http=HTTPModes.http1,
        http1_settings=HTTP1Settings(header_read_timeout=client_seconds() * 1000, max_buffer_size=LARGEST_HEADERS),
        log_level=LogLevels.error,
        websockets=False,
        respawn_failed_workers=True,
        workers_kill_timeout=3,
    ).serve()
