"""Threads that query the database."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

from django.db import connections


@contextlib.contextmanager
def connected_pool(threads: int) -> Iterator[Executor]:
    """Each thread keeps its connection until the block ends: a new one would have to plan every query again."""
    opened = []

    def note_connection() -> None:
        connection = connections["default"]
        connection.inc_thread_sharing()  # so that the caller's thread may close it
        opened.append(connection)

    pool = ThreadPoolExecutor(threads, initializer=note_connection)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        for connection in opened:
            connection.close()
