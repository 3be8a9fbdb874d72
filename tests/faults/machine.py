"""A portal whose parts can be killed one by one, and the faults that befall it."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time

from apeportal.core.home import socket_folder
from apeportal.errors import Unavailable
from apeportal.local import postgres
from apeportal.storage.secrets import new_secret
from tests.fakes import FakeArtifactory
from tests.programs import Installation, eventually, free_port, is_healthy, kill

SERVICES = {
    "web": ["web"],
    "scheduler": ["scheduler"],
    "prompt worker": ["worker", "--queue=prompt"],
    "first long worker": ["worker", "--queue=long"],
    "second long worker": ["worker", "--queue=long"],
}
WORKERS = [name for name in SERVICES if name.endswith("worker")]


class Remote(FakeArtifactory):
    """While it is dropping, the next page of a listing and everything after that break off halfway."""

    def __init__(self):
        super().__init__(page=100)
        self.dropping, self.dropped = False, threading.Event()

    def __call__(self, request):
        status, body = super().__call__(request)
        if self.dropping and (self.dropped.is_set() or request.path.endswith("/aql")):
            self.dropped.set()
            whole = body if isinstance(body, bytes) else json.dumps(body).encode()
            return status, whole[: len(whole) // 2], {"content-length": len(whole)}
        return status, body


class Machine:
    def __init__(self, disk, registry):
        self.disk, self.registry, self.port = disk, registry, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        os.environ["APEPORTAL_HOME"] = str(disk / "home")
        postgres.SETTINGS |= {"max_wal_size": "64MB", "min_wal_size": "32MB"}
        postgres.join()
        self.apeportal = Installation(
            disk / "home",
            DATABASE_URL=f"postgres://postgres@/postgres?host={socket_folder()}",
            APEPORTAL_SECRET=new_secret(),
            APEPORTAL_SYNC_SECONDS="1",
            APEPORTAL_WEB_WORKERS="1",
            APEPORTAL_PART_SIZE="2",
        )
        self.services = dict.fromkeys(SERVICES)
        self.remote = Remote()
        self.importer, self.turn = None, threading.Lock()

    def recover(self):
        """What a service manager would do: start whatever is not running."""

        def everything_runs():
            with contextlib.suppress(Unavailable):
                postgres.ensure_running()
            for name, process in self.services.items():
                if process is None or process.poll() is not None:
                    self.services[name] = self.apeportal.start("serve", *SERVICES[name], "--port", self.port)
            return is_healthy(self.url)

        eventually(everything_runs, 300)

    def import_folder(self, folder):
        self.importer = self.apeportal.start("import", folder)
        return self.importer.wait() == 0

    def stop(self):
        for process in filter(None, [*self.services.values(), self.importer]):
            kill(process)

    def kill_importer(self):
        eventually(lambda: self.importer and self.importer.poll() is None)
        time.sleep(self.pause)
        kill(self.importer)

    def kill_worker(self):
        kill(self.services[WORKERS[int(self.pause * len(WORKERS))]])

    def kill_web_server(self):
        kill(self.services["web"])

    def kill_database(self):
        server = (postgres.data_folder() / "postmaster.pid").read_text().split()[0]
        children = subprocess.run(["pgrep", "-P", server], capture_output=True, text=True).stdout.split()
        for process in (server, *children):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(process), signal.SIGKILL)

    def fill_disk(self):
        filler = self.disk / "filler"
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**20))
        time.sleep(1 + self.pause)
        filler.unlink()

    def drop_registries(self):
        self.remote.dropped.clear()
        self.remote.dropping = True
        # After a slow sync the workers rest several times as long. Then somebody asks for one.
        asked = None if self.remote.dropped.wait(3) else self.apeportal.start("registry", "sync")
        eventually(self.remote.dropped.is_set, 300)
        away = self.registry.rename(self.registry.with_name("away"))
        time.sleep(1 + 4 * self.pause)  # sometimes within a client's retries, and sometimes past them
        away.rename(self.registry)
        self.remote.dropping = False
        if asked:
            asked.wait()

    def suffer(self, fault, pause):
        self.pause = pause
        with self.turn:
            fault()
        self.recover()
