"""Using the other cores. One process's threads take turns, so Python that keeps a core busy needs processes."""

import contextlib
import gc
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

MOST_PROCESSES = 8
TASKS_AHEAD = 20
BYTES_AHEAD = 128 * 2**20

Task = TypeVar("Task")
Result = TypeVar("Result")


def collect_rarely() -> None:
    """Runs the garbage collector less often: parsing makes millions of short-lived objects, and few cycles."""
    gc.set_threshold(50_000, 20, 20)


@contextlib.contextmanager
def collecting_hardly_ever() -> Iterator[None]:
    """All but stops the garbage collector, for a command that keeps thousands of parsed files in memory."""
    before = gc.get_threshold()
    gc.set_threshold(1_000_000, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def cores() -> int:
    return min(os.cpu_count() or 1, MOST_PROCESSES)


def map_ahead(
    pool: Executor,
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    size: Callable[[Task], int] = lambda task: 0,
    ahead: int = TASKS_AHEAD,
) -> Iterator[Result]:
    """As `pool.map`, but only so far ahead of its reader that memory stays flat. Shuts the pool down."""
    waiting: deque[tuple[Future[Result], int]] = deque()
    try:
        for task in tasks:
            waiting.append((pool.submit(function, task), size(task)))
            while len(waiting) > ahead or sum(task_size for _, task_size in waiting) > BYTES_AHEAD:
                yield waiting.popleft()[0].result()
        while waiting:
            yield waiting.popleft()[0].result()
    finally:
        pool.shutdown(wait=bool(waiting), cancel_futures=True)
