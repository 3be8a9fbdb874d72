"""A Celery worker that includes this module also runs the scheduler, which saves `up` a process."""

import logging
import os
import threading
import warnings
from typing import Any

from celery.signals import worker_ready

from apeportal.commandline import COULD_NOT_RUN
from apeportal.jobs.tasks import start_scheduler

# kombu hides this warning of its own call in a way that fails when two threads connect at once.
warnings.filterwarnings("ignore", r"list_queues\(\) now returns")


def _schedule() -> None:
    start_scheduler().join()
    logging.getLogger(__name__).error("The scheduler stopped unexpectedly.")
    os._exit(COULD_NOT_RUN)


@worker_ready.connect
def schedule_too(**_: Any) -> None:
    threading.Thread(target=_schedule, daemon=True).start()
