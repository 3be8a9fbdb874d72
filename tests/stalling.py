"""Clients that stall, for a server that a test has started on loopback."""

import socket

SIGN_IN = (
    b"POST /accounts/login/ HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-www-form-urlencoded\r\n"
    b"Cookie: csrftoken=" + b"a" * 32 + b"\r\nContent-Length: 5000\r\n\r\nl"
)


def api_call(method, path, token, *headers):
    lines = [f"{method} /api/v1/{path} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {token}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def unfinished_requests(token):
    upload = f"logs/{'0' * 64}/"
    return [
        b"",
        b"GET /healthz HTTP/1.1\r\nHo",
        SIGN_IN,
        api_call("PUT", upload, token, "Content-Length: 200000000") + b"{",
        api_call("PUT", upload, token, "Transfer-Encoding: chunked") + b"1\r\n{\r\n",
    ]


def stall(port, request):
    """A connection that has sent this, and does nothing more."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(60)
    client.connect(("127.0.0.1", port))
    client.sendall(request)
    return client
