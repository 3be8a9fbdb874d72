"""Run the database, web server, worker and scheduler on loopback, until Ctrl-C."""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys

from apeportal.commandline import COULD_NOT_RUN, ROOT, Answer, warn
from apeportal.core.home import home, is_database_embedded, remember_address
from apeportal.errors import Invalid, Unavailable
from apeportal.jobs.queues import LONG, PROMPT
from apeportal.local import postgres, services
from apeportal.local.greeting import sign_in_lines
from apeportal.local.supervisor import Supervisor

LOOPBACK = "127.0.0.1"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, help="default: 8000")
    parser.add_argument("--demo", action="store_true", help="fill a separate workspace with a generated company")


def require_free(port: int) -> None:
    if not 0 < port < 2**16:
        raise Invalid(f"Port {port} is not between 1 and 65535.")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise Unavailable(
            f"Port {port} is taken or not allowed: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None


def answers(port: int) -> bool:
    """Without http.client, which would load TLS and make this process a fifth larger."""
    with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, port), timeout=30) as probe:
        probe.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        return probe.makefile("rb").read().startswith(b"HTTP/1.1 200")
    return False


def initialise(*, demo: bool) -> dict:
    """In another process, so that this one never loads Django, and stays small for as long as the portal runs."""
    if demo:
        warn("Preparing the demo workspace...")
    command = [sys.executable, "-m", "apeportal", "init", "--json", *(["--demo"] if demo else [])]
    done = subprocess.run(command, stdout=subprocess.PIPE, cwd=ROOT, start_new_session=True)
    if done.returncode not in (0, COULD_NOT_RUN):
        raise Unavailable(f"Preparing the database stopped unexpectedly (status {done.returncode}).")
    return json.loads(done.stdout)


def announce(prepared: dict, *, as_json: bool) -> None:
    lines = [f"apeportal is running at {prepared['url']}", *sign_in_lines(prepared["passwords"])]
    text = "\n  ".join([*lines, f"Its data is in {home()}"]) + "\nPress Ctrl-C to stop."
    print(json.dumps(prepared) if as_json else text, flush=True)


def run(args: argparse.Namespace) -> Answer:
    require_free(args.port)
    os.environ["APEPORTAL_URL"] = os.environ.get("APEPORTAL_URL") or f"http://localhost:{args.port}"
    os.environ["APEPORTAL_HOME"] = str(home())  # the children run in another folder
    if is_database_embedded():
        postgres.stay()  # `init` starts it, unless it would be a new one beside an old log store
    with Supervisor() as supervisor:
        # Before the web server, so that a script that waits for /healthz finds everything in place.
        if "error" in (prepared := initialise(demo=args.demo)):
            return Answer("", prepared, COULD_NOT_RUN)
        remember_address(os.environ["APEPORTAL_URL"])
        web = supervisor.start("web server", services.__name__, "web", LOOPBACK, str(args.port))
        supervisor.start("worker for prompt work", services.__name__, "worker", PROMPT.name, "scheduler")
        supervisor.start("worker for long work", services.__name__, "worker", LONG.name)
        while not answers(args.port) and supervisor.pause(0.05):
            if web.restarts:
                raise Unavailable("The web server does not start.")
        announce(prepared, as_json=args.json)  # even if told to stop, since the passwords are shown only once
        args.json = False
        while supervisor.pause(1):
            if is_database_embedded() and not postgres.is_running():
                warn("The database stopped unexpectedly, and is being started again.")
                postgres.ensure_running()
    return Answer("Stopped.")
