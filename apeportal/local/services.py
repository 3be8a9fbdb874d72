"""The portal's long-running processes.

    python -m apeportal.local.services web HOST PORT | worker QUEUE [scheduler] | workers

Each imports only what it needs. granian's and Celery's own commands would add megabytes to every process.
"""

import logging
import os
import sys
import threading
import warnings

from apeportal.jobs.queues import QUEUES
from apeportal.local.supervisor import Supervisor


def _schedule() -> None:
    from apeportal.jobs.tasks import start_scheduler

    start_scheduler().join()
    logging.getLogger(__name__).error("The scheduler stopped unexpectedly.")
    os._exit(1)


def worker(queue_name: str, scheduler: str = "") -> None:
    from apeportal.celery import app
    from apeportal.local import boot

    boot.check_parts()
    # Celery logs to standard error. All that it prints is "Warm shutdown".
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    # kombu hides this warning of its own call in a way that fails when two threads connect at once.
    warnings.filterwarnings("ignore", r"list_queues\(\) now returns")
    # That also undoes the filter which requests adds, if another thread imports it meanwhile.
    warnings.filterwarnings("ignore", "SOCKS support in urllib3")
    alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    queue = QUEUES[queue_name]
    process = app.Worker(
        queues=[queue.address], pool_cls="threads", concurrency=queue.threads, loglevel="warning", quiet=True, **alone
    )
    if scheduler:
        threading.Thread(target=_schedule, daemon=True).start()
    process.start()
    sys.exit(process.exitcode)


def workers() -> None:
    """A worker for each queue."""
    with Supervisor() as supervisor:
        for queue in QUEUES:
            supervisor.start(f"worker for {queue} work", __spec__.name, "worker", queue)
        while supervisor.pause(1):
            pass


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    if name == "web":
        from apeportal.local.web_server import serve

        serve(*arguments)
    elif name == "workers":
        workers()
    else:
        worker(*arguments)
