"""Child processes that live and die together."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

from apeportal.commandline import ROOT
from apeportal.errors import Unavailable

GRACE_SECONDS = 5
# Runs beside each child and ends its process group when our end of the pipe closes, even if we were killed.
WATCHDOG = 'exec 3<&0; (trap "" TERM; read _ <&3; kill -TERM 0; sleep 5; kill -KILL 0) >/dev/null 2>&1 & exec "$@"'


class Supervisor:
    def __init__(self) -> None:
        self.children: dict[str, subprocess.Popen[bytes]] = {}
        self.stopping = threading.Event()

    def __enter__(self) -> "Supervisor":
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self.stopping.set())
        return self

    def start(self, name: str, module: str, *arguments: str) -> None:
        """Not in the current folder, from which Python, granian and Celery would each import any namesake module."""
        self.children[name] = subprocess.Popen(
            ["sh", "-c", WATCHDOG, name, sys.executable, "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            cwd=ROOT,
            start_new_session=True,
        )

    def pause(self, seconds: float) -> bool:
        """Waits that long. False once we were told to stop; raises if a child has died."""
        if self.stopping.wait(seconds):
            return False
        for name, child in self.children.items():
            if (status := child.poll()) is not None:
                raise Unavailable(f"The {name} stopped unexpectedly (status {status}), so the portal has stopped.")
        return True

    def __exit__(self, *_: object) -> None:
        for child in self.children.values():
            child.terminate()
        for child in self.children.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
