import asyncio
import contextlib
import secrets
import select
from pathlib import Path

import httpx
import pytest

from apeportal.local import gateway
from apeportal.trail.models import Entry
from tests.portal import a_run
from tests.programs import eventually, free_port, is_healthy, kill
from tests.stalling import SIGN_IN, api_call, stall, unfinished_requests


@contextlib.contextmanager
def web_server(portal, client_seconds):
    """Yields its port."""
    installation = portal.installation(APEPORTAL_WEB_WORKERS="1", APEPORTAL_CLIENT_SECONDS=str(client_seconds))
    port = free_port()
    process = installation.start("serve", "web", "--port", port)
    try:
        eventually(lambda: is_healthy(f"http://127.0.0.1:{port}"))
        yield port
    finally:
        kill(process)


def a_large_run():
    """Larger than what the kernel buffers for a connection."""
    return a_run().call("Read", {"file_path": "report.txt"}, "All tests passed. " * 400_000)


def is_answered(client, milliseconds=0):
    (waiting := select.poll()).register(client, select.POLLIN)  # `select` takes no descriptor above 1,023
    return bool(waiting.poll(milliseconds))


def is_open_at_the_server(client):
    ends = [f"0100007F:{port:04X}" for _, port in (client.getpeername(), client.getsockname())]
    return any(line.split()[1:3] == ends for line in Path("/proc/net/tcp").read_text().splitlines())


def test_everyone_is_served_while_hundreds_of_clients_stall(portal):
    token, commit, run = portal.token("pipeline", "collector", "auditor"), portal.commit(), a_large_run()
    with web_server(portal, client_seconds=600) as port, contextlib.ExitStack() as stack:
        url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {token}"}
        api = stack.enter_context(httpx.Client(base_url=f"{url}/api/v1/", headers=headers, timeout=60))
        stalled = [stack.enter_context(stall(port, request)) for request in unfinished_requests(token) * 130]
        without_a_length = iter([run.data[:100], run.data[100:]])
        assert api.put(f"logs/{run.digest}/", content=without_a_length).status_code == 201
        for _ in range(2 * gateway.THREADS_IN_A_POOL):
            reader = stack.enter_context(stall(port, api_call("GET", f"logs/{run.digest}/", token)))
            assert reader.recv(12) == b"HTTP/1.1 200"
        assert api.get(f"gate/{commit}/").json()["verdict"] == "pass"
        assert api.get(f"logs/{run.digest}/").content == run.data
        assert "Sign in" in httpx.get(f"{url}/accounts/login/", timeout=60).text
        assert not any(map(is_answered, stalled))

        # An unknown caller is refused before the body is sent, and so is a body that nobody may send.
        large = "Content-Length: 100000"
        for request, status in (
            (api_call("POST", "evidence/", "wrong", large), b"401"),
            (
                api_call("POST", "evidence/", "wrong", "Transfer-Encoding: chunked") + b"fffff\r\n" + bytes(70_000),
                b"401",
            ),
            (SIGN_IN.replace(b"Content-Length: 5000", large.encode()), b"413"),
            (api_call("POST", "evidence/", token, "Content-Length: 400000000"), b"413"),
        ):
            assert stack.enter_context(stall(port, request)).recv(12) == b"HTTP/1.1 " + status


def test_clients_that_stall_or_trickle_are_dropped(portal):
    token, run = portal.token("pipeline", "collector", "auditor"), a_large_run()
    portal.take(run.data)
    with web_server(portal, client_seconds=1) as port, contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(stall(port, request)) for request in unfinished_requests(token)]
        reader = stack.enter_context(stall(port, api_call("GET", f"logs/{run.digest}/", token)))
        assert reader.recv(12) == b"HTTP/1.1 200"
        trickle = stack.enter_context(stall(port, SIGN_IN))
        for _ in range(100):
            if is_answered(trickle, milliseconds=200):
                break
            trickle.sendall(b"x")
        else:
            pytest.fail("The trickle was never dropped.")
        assert [client.recv(12)[9:] for client in stalled] == [b"", b"", b"408", b"408", b"408"]
        eventually(lambda: not is_open_at_the_server(reader), 30)


def through_gateway(method, url, **request):
    from apeportal.wsgi import application

    async def call():
        transport = httpx.ASGITransport(gateway.Gateway(application, client_seconds=60))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.request(method, url, **request)

    return asyncio.run(call())


def test_a_signed_in_person_uploads_a_large_file_and_downloads_a_stream(portal, monkeypatch):
    session = portal.pages("officer", "collector", "auditor").cookies["sessionid"].value
    csrf, run = secrets.token_hex(16), a_run().reply("Done. " * 20_000)
    headers = {"Cookie": f"sessionid={session}; csrftoken={csrf}", "X-CSRFToken": csrf}
    through_gateway("POST", "/upload/", headers=headers, files={"files": ("log.json", run.data)})
    monkeypatch.setattr(gateway, "BLOCK", 100)
    assert through_gateway("GET", f"/sessions/{run.digest}/", headers=headers).status_code == 200
    trail = through_gateway("POST", "/trail/", headers=headers, data={"format": "csv"})
    assert "trail.export" not in trail.text and len(trail.text.splitlines()) == Entry.objects.count()


def test_large_transfers_past_the_memory_limit_are_asked_to_try_again(portal, monkeypatch):
    run = a_run().reply("Done. " * 100_000)
    portal.take(run.data)
    headers = {"Authorization": f"Bearer {portal.token('pipeline', 'collector', 'auditor')}"}
    monkeypatch.setattr(gateway, "MEMORY_FOR_BODIES", 0)
    assert through_gateway("PUT", f"/api/v1/logs/{run.digest}/", headers=headers, content=run.data).status_code == 503
    assert through_gateway("GET", f"/api/v1/logs/{run.digest}/", headers=headers).status_code == 503
    small = a_run()
    assert through_gateway("PUT", f"/api/v1/logs/{small.digest}/", headers=headers, content=small.data).is_success
