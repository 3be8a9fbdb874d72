"""Scanning log bodies for text. There is no index of words: it would keep traces of erased logs."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import QuerySet

from apeportal.core.processes import map_ahead, process_pool
from apeportal.jobs.names import function_named, name_of
from apeportal.jobs.parts import has_helpers, spread
from apeportal.storage import store
from apeportal.storage.cipher import Damaged
from apeportal.workspaces.actors import Actor
from evidence.formats.matching import Finder, read_term
from evidence.formats.values import Json
from evidence.records.models import Log
from evidence.records.text_scan import Counting, Scanned, scan_stored

# From this many logs on, a scan is worth starting processes for.
WORTH_PROCESSES = 1000
THREADS = 4
FEWEST_BATCHES = 8
LARGEST_BATCH = 2500
STORED = ("pk", "blob", "key")


class StoredTerms(NamedTuple):
    """Terms that any worker can fetch from the log store by calling `read(pk)`, which jobs/names.py lists."""

    read: Callable[[int], list[str]]
    pk: int
    finder: type[Counting] = Finder


def _newest_first(logs: QuerySet[Log], size: int, *columns: str) -> Iterator[list[Any]]:
    rest = logs
    while batch := list(rest.order_by("-pk").values_list(*columns)[:size]):
        yield batch
        rest = logs.filter(pk__lt=batch[-1][0])


def scan_part(actor: Actor, share: Json) -> Scanned:
    logs = Log.objects.of(actor.workspace).filter(pk__in=share["logs"], state=Log.State.PRESENT)
    terms = function_named(share["read"])(share["pk"])
    return scan_stored(store.reader(), terms, list(logs.values_list(*STORED)), function_named(share["finder"]))


def _scan_on_workers(actor: Actor, terms: StoredTerms, logs: QuerySet[Log], size: int) -> Iterator[Scanned]:
    alike = {"read": name_of(terms.read), "pk": terms.pk, "finder": name_of(terms.finder)}
    shares = (alike | {"logs": [pk for (pk,) in batch]} for batch in _newest_first(logs, size, "pk"))
    return spread(actor, scan_part, shares)


def _scan_here(
    terms: list[str], finder: type[Counting], logs: QuerySet[Log], size: int, total: int
) -> Iterator[Scanned]:
    pool = process_pool() if total >= WORTH_PROCESSES and store.is_local() else ThreadPoolExecutor(THREADS)
    scan_batch = functools.partial(scan_stored, store.reader(), terms, finder_class=finder)
    return map_ahead(pool, scan_batch, _newest_first(logs, size, *STORED))


def scan(
    actor: Actor,
    terms: list[str] | StoredTerms,
    logs: QuerySet[Log],
    progress: Callable[[int, int], object] | None = None,
    damaged: list[Log] | None = None,
) -> Iterator[tuple[Log, dict[str, int]]]:
    """Each of the logs that holds any of the terms, last received first, with how often each term occurs.

    Logs with no body are passed over; restricted ones are not. `progress(done, total)` is called after each batch.
    A stored copy that cannot be read is added to `damaged` or, if that is not given, raises `Damaged`.
    """
    listed = terms.read(terms.pk) if isinstance(terms, StoredTerms) else terms
    for term in listed:
        read_term(term)
    present = logs.filter(workspace_id=actor.workspace.pk, state=Log.State.PRESENT)
    total = present.count()
    done = 0
    size = min(total // FEWEST_BATCHES + 1, LARGEST_BATCH)
    if isinstance(terms, StoredTerms) and has_helpers(actor):
        batches = _scan_on_workers(actor, terms, present, min(size, settings.PART_SIZE))
    else:
        batches = _scan_here(listed, terms.finder if isinstance(terms, StoredTerms) else Finder, present, size, total)
    for read, hits in batches:
        found = dict(hits)
        # Read again, since a log may have been deleted in the meantime.
        for log in Log.objects.filter(pk__in=found, state=Log.State.PRESENT).order_by("-pk"):
            if counts := found[log.pk]:
                yield log, {term: count for term, count in zip(listed, counts, strict=True) if count}
            elif damaged is None:
                raise Damaged(f"The stored copy of log {log.digest} cannot be read, so it cannot be searched.")
            else:
                damaged.append(log)
        done += read
        if progress:
            progress(done, max(total, done))
