"""The portal's long-running processes: `python -m apeportal.local.services web HOST PORT`, or `worker [scheduler]`.

Each imports only what it needs. granian's and Celery's own commands would add megabytes to every process.
"""

import logging
import os
import sys
import threading
import warnings


def _schedule() -> None:
    from apeportal.jobs.tasks import start_scheduler

    start_scheduler().join()
    logging.getLogger(__name__).error("The scheduler stopped unexpectedly.")
    os._exit(1)


def worker(scheduler: str = "") -> None:
    from apeportal.celery import app

    # Celery logs to standard error. All that it prints is "Warm shutdown".
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    # kombu hides this warning of its own call in a way that fails when two threads connect at once.
    warnings.filterwarnings("ignore", r"list_queues\(\) now returns")
    alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    process = app.Worker(pool_cls="threads", concurrency=6, loglevel="warning", quiet=True, **alone)
    if scheduler:
        threading.Thread(target=_schedule, daemon=True).start()
    process.start()
    sys.exit(process.exitcode)


if __name__ in ("__main__", "__mp_main__"):  # the latter in each of granian's workers
    # httpx loads its own command line, with rich and click, if it can.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    if name == "web":
        from apeportal.local.web_server import serve

        serve(*arguments)
    else:
        worker(*arguments)
