"""Child processes that are started again if they die, and end with their parent."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

from apeportal.commandline import ROOT, warn

GRACE_SECONDS = 5
# A child that keeps dying is started ever more slowly. One that lived this long is started again at once.
LONGEST_PAUSE_SECONDS = 10
# Runs beside each child and ends its process group when our end of the pipe closes, even if we were killed.
WATCHDOG = 'exec 3<&0; (trap "" TERM; read _ <&3; kill -TERM 0; sleep 5; kill -KILL 0) >/dev/null 2>&1 & exec "$@"'


class Child:
    def __init__(self, name: str, module: str, *arguments: str) -> None:
        self.name = name
        self.command = ["sh", "-c", WATCHDOG, name, sys.executable, "-m", module, *arguments]
        self.restarts = 0
        self.start()

    def start(self) -> None:
        # Not in the current folder, from which Python, granian and Celery would each import any namesake module.
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=sys.stderr, cwd=ROOT, start_new_session=True
        )
        self.started_at = time.monotonic()

    def kill(self) -> None:
        """Kills the child, with every process that it started."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def restart_if_dead(self) -> None:
        status = self.process.poll()
        if status is None or time.monotonic() - self.started_at < min(2**self.restarts, LONGEST_PAUSE_SECONDS):
            return
        warn(f"The {self.name} stopped unexpectedly (status {status}), and is being started again.")
        self.kill()
        self.restarts += 1
        self.start()


class Supervisor:
    def __init__(self) -> None:
        self.children: list[Child] = []
        self.stopping = threading.Event()

    def __enter__(self) -> "Supervisor":
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self.stopping.set())
        return self

    def start(self, name: str, module: str, *arguments: str) -> Child:
        child = Child(name, module, *arguments)
        self.children.append(child)
        return child

    def pause(self, seconds: float) -> bool:
        """Waits that long, then restarts any child that has died. False once we were told to stop."""
        if self.stopping.wait(seconds):
            return False
        for child in self.children:
            child.restart_if_dead()
        return True

    def __exit__(self, *_: object) -> None:
        for child in self.children:
            child.process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for child in self.children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(max(deadline - time.monotonic(), 0))
            child.kill()
