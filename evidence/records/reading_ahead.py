"""Examining a source's files in other threads or processes, ahead of whoever stores them."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from apeportal.processes import map_ahead, process_pool
from evidence.records.examining import Examined
from evidence.registries.protocol import Entry

BYTES_PER_GROUP = 64 * 2**20
FILES_PER_TASK, REMOTE_FILES_PER_TASK, REMOTE_THREADS = 125, 4, 8
WORTH_PROCESSES = 1000

Item = TypeVar("Item")


def groups(items: Iterable[Item], most: int, size: Callable[[Item], int]) -> Iterator[list[Item]]:
    group: list[Item] = []
    total = 0
    for item in items:
        group.append(item)
        total += size(item)
        if len(group) >= most or total >= BYTES_PER_GROUP:
            yield group
            group, total = [], 0
    if group:
        yield group


def examine_all(
    examine: Callable[[list[Entry]], list[Examined]], entries: Iterable[Entry], *, remote: bool, in_processes: bool
) -> Iterator[Examined]:
    """In order. With `in_processes`, `examine` must pickle, and processes are started if there are enough files."""
    first = list(itertools.islice(entries := iter(entries), WORTH_PROCESSES))
    many = in_processes and len(first) == WORTH_PROCESSES
    pool = process_pool() if many else ThreadPoolExecutor(REMOTE_THREADS if remote else 2)
    most = REMOTE_FILES_PER_TASK if remote else FILES_PER_TASK
    tasks = groups(itertools.chain(first, entries), most, lambda entry: entry.size)
    for examined in map_ahead(pool, examine, tasks, lambda task: sum(entry.size for entry in task)):
        yield from examined
