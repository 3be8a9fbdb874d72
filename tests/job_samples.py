"""Work for real workers, which import it by name."""

import time
from pathlib import Path


def last_while_present(job):
    deadline = time.monotonic() + 180
    while Path(job.arguments["path"]).exists() and time.monotonic() < deadline:
        time.sleep(0.1)


def finish_at_once(job):
    return {"finished": True}
