"""Running real programs, this project's own among them."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

MANAGE = Path(__file__).parent.parent / "manage.py"
# Above those that browsers refuse. With 10,000 added, still below those that the kernel hands out.
PORTS = range(12000, 22000)
# UDP sockets, which tell the other test processes that a number is taken and leave its TCP port free.
_reservations = []


def program(name):
    """An outside program's path. Without it the test skips on a laptop, and fails in CI."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")


def free_port(offsets=()):
    """A port that nothing else in the suite takes, however late it is used. So are those that far above it."""
    while True:
        port, reservation = random.SystemRandom().choice(PORTS), socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            for offset in (0, *offsets):
                socket.create_server(("127.0.0.1", port + offset)).close()
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port


def eventually(condition, seconds=90):
    """Asks ever less often, since asking takes processor time from what is awaited."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "it never happened"
        time.sleep(min(0.1 + waited / 5, 1))
    return result


def kill(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def is_healthy(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz", timeout=60).is_success


class Installation:
    """The `apeportal` command in other processes, on a data folder of its own."""

    def __init__(self, home, **environment):
        self.environment = os.environ | {"APEPORTAL_HOME": str(home)} | environment
        for name in ("DJANGO_SETTINGS_MODULE", "DJANGO_ALLOW_ASYNC_UNSAFE", "PYTHONDONTWRITEBYTECODE"):
            self.environment.pop(name, None)

    def command(self, *words):
        return [sys.executable, str(MANAGE), *map(str, words)]

    def run(self, *words, status=0, stdin="", cwd=None):
        done = subprocess.run(
            self.command(*words),
            env=self.environment,
            input=stdin,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def start(self, *words, **options):
        """A process in a group of its own, which `kill` ends whole."""
        return subprocess.Popen(
            self.command(*words), env=self.environment, stdout=subprocess.DEVNULL, start_new_session=True, **options
        )

    @contextlib.contextmanager
    def database_running(self):
        """Otherwise each command would start and stop PostgreSQL."""
        holder = self.start("shell", "--no-imports", "-c", "import sys; sys.stdin.read()", stdin=subprocess.PIPE)
        try:
            yield
        finally:
            holder.communicate()

    @contextlib.contextmanager
    def up(self, *words):
        """Yields the process, with `url` and `passwords`."""
        command = self.command("up", "--json", "--port", free_port(), *words)
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                announced = json.loads(process.stdout.readline())
                process.url, process.passwords = announced["url"].rstrip("/"), announced["passwords"]
                yield process
            finally:
                process.send_signal(signal.SIGINT)
                process.wait(120)
