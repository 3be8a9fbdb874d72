"""granian, set up so that clients which stall use up nothing that others need."""

import atexit
import contextlib
import os
import resource
import socket
from typing import Any

from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels

MOST_CONNECTIONS = 2**16
LARGEST_HEADERS = 2**17


def client_seconds() -> int:
    """How long a client may stall."""
    return int(os.environ.get("APEPORTAL_CLIENT_SECONDS") or 30)


class Server(Granian):  # type: ignore[misc,valid-type]
    _ssp: Any

    def _init_shared_socket(self) -> None:
        """granian has no timeout for a client that stops reading. Linux has, and connections inherit it from here."""
        super()._init_shared_socket()
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            self._shd = self._ssp.build()
            self._ssp = None
            self._sfd = self._shd.get_fd()
            self._sso = socket.socket(fileno=self._sfd)
            self._sso.set_inheritable(True)
            self._sso.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, client_seconds() * 1000)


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
    from apeportal.local.gateway import Gateway

    boot.check_parts()
    # granian's threads can still call Python while it shuts down, and then abort the process with a backtrace.
    atexit.register(os._exit, 0)
    return Gateway(wsgi.application, client_seconds())


def serve(host: str, port: str) -> None:
    _allow_many_connections()
    Server(
        f"{__name__}:application",
        factory=True,
        address=host,
        port=int(port),
        interface=Interfaces.ASGINL,
        workers=int(os.environ.get("APEPORTAL_WEB_WORKERS") or 2),
        backpressure=MOST_CONNECTIONS,
        # With HTTP/2 allowed, no timeout runs until a connection has said which version it speaks.
        http=HTTPModes.http1,
        http1_settings=HTTP1Settings(header_read_timeout=client_seconds() * 1000, max_buffer_size=LARGEST_HEADERS),
        log_level=LogLevels.error,
        websockets=False,
        respawn_failed_workers=True,
        workers_kill_timeout=3,
    ).serve()
