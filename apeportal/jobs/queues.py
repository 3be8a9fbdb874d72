"""The two queues. Each has worker processes of its own, so long work can neither delay nor kill prompt work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Queue:
    name: str
    # Its name at the broker.
    address: str
    threads: int
    # One kind of work leaves the other threads to the other kinds, however much of it there is or however it hangs.
    threads_for_one_kind: int


# Verdicts, commit statuses, notices and syncs. Most of its threads' time goes on waiting for other servers.
PROMPT = Queue("prompt", "celery", threads=32, threads_for_one_kind=8)
# Jobs, their parts, and housekeeping.
LONG = Queue("long", "long", threads=12, threads_for_one_kind=4)
QUEUES = {queue.name: queue for queue in (PROMPT, LONG)}
