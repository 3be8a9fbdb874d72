"""Examining a source's files in helper processes, ahead of whoever stores them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from apeportal.processes import cores, map_ahead
from evidence.records.examining import Examined
from evidence.registries.protocol import Entry

BYTES_PER_GROUP = 64 * 2**20
BYTES_PER_TASK = 8 * 2**20
FILES_PER_TASK, REMOTE_FILES_PER_TASK, REMOTE_THREADS = 125, 4, 8

Item = TypeVar("Item")


def groups(
    items: Iterable[Item], most: int, size: Callable[[Item], int], most_bytes: int = BYTES_PER_GROUP
) -> Iterator[list[Item]]:
    group: list[Item] = []
    total = 0
    for item in items:
        group.append(item)
        total += size(item)
        if len(group) >= most or total >= most_bytes:
            yield group
            group, total = [], 0
    if group:
        yield group


def examine_all(
    examine: Callable[[list[Entry]], list[Examined]], entries: Iterable[Entry], *, remote: bool, in_processes: bool
) -> Iterator[Examined]:
    """In order. Each thread has one helper, and with `in_processes` there are enough to keep every core busy."""
    # A helper rests while its thread takes in the results, so there is one to spare.
    local_threads = cores() + 1 if in_processes else 2
    pool = ThreadPoolExecutor(REMOTE_THREADS if remote else local_threads)
    most = REMOTE_FILES_PER_TASK if remote else FILES_PER_TASK
    tasks = groups(entries, most, lambda entry: entry.size, BYTES_PER_TASK)
    for examined in map_ahead(pool, examine, tasks, lambda task: sum(entry.size for entry in task)):
        yield from examined
