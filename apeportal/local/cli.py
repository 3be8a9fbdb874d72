"""The commands `up` and `serve`. `up` never loads Django, so that it stays small for as long as the portal runs."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import click

from apeportal.commandline import COULD_NOT_RUN, ROOT, Command, CommandResult, global_options, warn
from apeportal.core.home import home, is_database_embedded, remember_address
from apeportal.errors import Invalid, Unavailable
from apeportal.jobs.queues import LONG, PROMPT, QUEUES
from apeportal.local import postgres, services
from apeportal.local.greeting import sign_in_lines
from apeportal.local.supervisor import Supervisor

LOOPBACK = "127.0.0.1"


def _require_free(port: int) -> None:
    if not 0 < port < 2**16:
        raise Invalid(f"Port {port} is not between 1 and 65535.")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise Unavailable(
            f"Port {port} is taken or not allowed: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None


def _is_healthy(port: int) -> bool:
    """Asks /healthz without http.client, which would load TLS and make this process a fifth larger."""
    with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, port), timeout=30) as probe:
        probe.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        return probe.makefile("rb").read().startswith(b"HTTP/1.1 200")
    return False


def _run_init(*, demo: bool) -> dict:
    """Runs `apeportal init` in another process, and returns its JSON."""
    command = [sys.executable, "-m", "apeportal", "init", "--json"]
    if demo:
        warn("Preparing the demo workspace...")
        command.append("--demo")
    done = subprocess.run(command, stdout=subprocess.PIPE, cwd=ROOT, start_new_session=True)
    if done.returncode not in (0, COULD_NOT_RUN):
        raise Unavailable(f"Preparing the database stopped unexpectedly (status {done.returncode}).")
    return json.loads(done.stdout)


def _announce(prepared: dict) -> None:
    """Prints the command's result early, since the command runs on."""
    options = global_options()
    lines = [f"apeportal is running at {prepared['url']}", *sign_in_lines(prepared["passwords"])]
    text = "\n  ".join([*lines, f"Its data is in {home()}"]) + "\nPress Ctrl-C to stop."
    print(json.dumps(prepared) if options.as_json else text, flush=True)
    options.as_json = False


@click.command(cls=Command)
@click.option("--port", default=8000, show_default=True, help="The web server's port.")
@click.option("--demo", is_flag=True, help="Fill a separate workspace with a generated company.")
def up(port: int, demo: bool) -> CommandResult:
    """Run the database, web server, workers and scheduler on loopback, until Ctrl-C."""
    _require_free(port)
    os.environ["APEPORTAL_URL"] = os.environ.get("APEPORTAL_URL") or f"http://localhost:{port}"
    os.environ["APEPORTAL_HOME"] = str(home())  # the children run in another folder
    if is_database_embedded():
        postgres.stay()  # `init` starts it, unless it would be a new one beside an old log store
    with Supervisor() as supervisor:
        # Before the web server, so that a script that waits for /healthz finds everything in place.
        prepared = _run_init(demo=demo)
        if "error" in prepared:
            return CommandResult("", prepared, COULD_NOT_RUN)
        remember_address(os.environ["APEPORTAL_URL"])
        web = supervisor.start("web server", services.__name__, "web", LOOPBACK, str(port))
        supervisor.start("worker for prompt work", services.__name__, "worker", PROMPT.name, "scheduler")
        supervisor.start("worker for long work", services.__name__, "worker", LONG.name)
        while not _is_healthy(port) and supervisor.pause(0.05):
            if web.restarts:
                raise Unavailable("The web server does not start.")
        _announce(prepared)  # even if told to stop, since the passwords are shown only once
        while supervisor.pause(1):
            if is_database_embedded() and not postgres.is_running():
                warn("The database stopped unexpectedly, and is being started again.")
                postgres.ensure_running()
    return CommandResult("Stopped.")


@click.command(cls=Command)
@click.argument("process", type=click.Choice(["web", "worker", "scheduler"]), help="Run only one scheduler.")
@click.option("--queue", type=click.Choice(list(QUEUES)), help="For worker. Default: a process for each queue.")
@click.option("--host", default=LOOPBACK, show_default=True, help="For web: the address to listen on.")
@click.option("--port", default=8000, show_default=True, help="For web.")
def serve(process: str, queue: str | None, host: str, port: int) -> CommandResult:
    """Run one of the portal's processes against an outside database. `up` runs them all on one machine.

    Every process needs the same DATABASE_URL, APEPORTAL_SECRET and APEPORTAL_URL.
    """
    from django.conf import settings

    from apeportal.local import boot

    if settings.EMBEDDED_DATABASE or not os.environ.get("APEPORTAL_SECRET"):
        raise Invalid("Separate processes must share DATABASE_URL and APEPORTAL_SECRET. Set both, or use `up`.")
    boot.load_django()
    boot.start_database()
    if process == "scheduler":
        from apeportal.jobs.tasks import start_scheduler

        start_scheduler().join()
        raise Unavailable("The scheduler stopped unexpectedly.")
    if process == "web":
        if not os.environ.get("APEPORTAL_URL"):
            os.environ["APEPORTAL_URL"] = f"http://localhost:{port}"
            if os.environ["APEPORTAL_URL"] != settings.PUBLIC_URL:
                warn(f"Links in statuses and notices will say {settings.PUBLIC_URL}. Give every process APEPORTAL_URL.")
        arguments = ["web", host, str(port)]
    else:
        arguments = ["worker", queue] if queue else ["workers"]
    os.environ["APEPORTAL_HOME"] = str(settings.HOME)
    os.chdir(ROOT)  # Python, granian and Celery each import from the current folder
    os.execv(sys.executable, [sys.executable, "-m", services.__name__, *arguments])
