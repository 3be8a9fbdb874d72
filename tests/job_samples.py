"""Work for tests."""

import time
from pathlib import Path

from apeportal.jobs.names import FUNCTIONS, dotted_path


def last_while_present(job):
    deadline = time.monotonic() + 180
    while Path(job.arguments["path"]).exists() and time.monotonic() < deadline:
        time.sleep(0.1)


def finish_at_once(job):
    return {"finished": True}


def give_names(monkeypatch, *functions):
    """Lets this process start and run these functions, each under its own name."""
    for function in functions:
        monkeypatch.setitem(FUNCTIONS, function.__name__, dotted_path(function))
