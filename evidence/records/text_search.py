"""Scanning log bodies for text. There is no index of words: it would keep traces of erased logs."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from django.conf import settings
from django.db.models import QuerySet

from apeportal.core import budget
from apeportal.core.processes import cores, map_ahead
from apeportal.errors import Gone, Refusal, TooLarge
from apeportal.jobs.names import function_named, name_of
from apeportal.jobs.parts import has_helpers, spread
from apeportal.storage import store
from apeportal.storage.cipher import Damaged
from apeportal.workspaces.actors import Actor
from evidence.formats.matching import Finder, read_term
from evidence.formats.values import Json
from evidence.records import bodies
from evidence.records.models import Log
from evidence.records.pieces import Piece
from evidence.records.text_scan import Batch, Counting, Scanned, counts_in, scan_stored

# From this many logs on, a scan is worth helper processes.
WORTH_PROCESSES = 1000
THREADS = 4
FEWEST_BATCHES = 8
LARGEST_BATCH = 2500
STORED = ("pk", "blob", "key", "prefix", "prefix_length", "size")


class StoredTerms(NamedTuple):
    """Terms that any worker can fetch from the log store by calling `read(pk)`, which jobs/names.py lists."""

    read: Callable[[int], list[str]]
    pk: int
    finder: type[Counting] = Finder


def _pieces(logs: QuerySet[Log]) -> list[Piece]:
    return list(map(Piece._make, logs.values_list(*STORED)))


def _with_earlier(logs: list[Piece]) -> Batch:
    prefixes = {log.prefix_id for log in logs if log.prefix_id}.difference(log.log_id for log in logs)
    return Batch(logs, list(bodies.pieces_of(prefixes).values()))


def _newest_first(logs: QuerySet[Log], size: int, ends: deque[int]) -> Iterator[list[Piece]]:
    """The logs in batches. A snapshot brings the rest of its session along, so that their pieces are read once.

    For each batch, it adds to `ends` the id down to which no log is left.
    """
    rest = logs
    taken: set[int] = set()
    while page := _pieces(rest.order_by("-pk")[:size]):
        ends.append(page[-1].log_id)
        rest = logs.filter(pk__lt=ends[-1])
        batch = [log for log in page if log.log_id not in taken]
        if snapshots := [log.log_id for log in batch if log.prefix_id]:
            along = _pieces(rest.filter(session__in=logs.filter(pk__in=snapshots).values("session")))
            batch += (log for log in along if log.log_id not in taken)
            taken.update(log.log_id for log in along)
        yield batch


def scan_part(actor: Actor, share: Json) -> Scanned:
    logs = _pieces(Log.objects.of(actor.workspace).filter(pk__in=share["logs"], state=Log.State.PRESENT))
    terms = function_named(share["read"])(share["pk"])
    return scan_stored(store.reader(), terms, _with_earlier(logs), function_named(share["finder"]))


def _scan_on_workers(actor: Actor, terms: StoredTerms, batches: Iterable[list[Piece]]) -> Iterator[Scanned]:
    alike = {"read": name_of(terms.read), "pk": terms.pk, "finder": name_of(terms.finder)}
    return spread(actor, scan_part, (alike | {"logs": [log.log_id for log in batch]} for batch in batches))


def _in_helper(scan_batch: Callable[[Batch], Scanned], batch: Batch) -> Scanned:
    """If the helper fails, each of the logs gets a second try."""
    largest = max((log.size for log in batch.logs), default=0)
    (outcome,) = budget.run_each(scan_batch, [budget.Call((batch,), largest, inputs=len(batch.logs))])
    if isinstance(outcome, Refusal):
        return len(batch.logs), [(log.log_id, None) for log in batch.logs]
    return outcome


def _scan_here(
    terms: list[str], finder: type[Counting], batches: Iterable[list[Piece]], total: int
) -> Iterator[Scanned]:
    scan_batch = functools.partial(scan_stored, store.reader(), terms, finder_class=finder)
    tasks = map(_with_earlier, batches)
    if total >= WORTH_PROCESSES and store.is_local():
        return map_ahead(ThreadPoolExecutor(cores()), functools.partial(_in_helper, scan_batch), tasks)
    return map_ahead(ThreadPoolExecutor(THREADS), scan_batch, tasks)


def _second_try(log: Log, finder: Counting) -> dict[str, int] | None:
    """The counts of a log whose files would not open, as when it was cut anew meanwhile. None if it is damaged."""
    try:
        return counts_in(finder, bodies.read(log))
    except Gone:
        return {}
    except (Damaged, TooLarge):
        return None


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
    finder = terms.finder if isinstance(terms, StoredTerms) else Finder
    keys = [*listed, *finder.also_counts]
    spare_finder = functools.cache(lambda: finder(listed))
    ends: deque[int] = deque()
    if isinstance(terms, StoredTerms) and has_helpers(actor):
        batches = _scan_on_workers(actor, terms, _newest_first(present, min(size, settings.PART_SIZE), ends))
    else:
        batches = _scan_here(listed, finder, _newest_first(present, size, ends), total)
    found: dict[int, list[int] | None] = {}
    for read, hits in batches:
        found.update(hits)
        end = ends.popleft()
        due = {pk: found.pop(pk) for pk in list(found) if pk >= end}
        # Read again, since a log may have been deleted in the meantime.
        for log in Log.objects.filter(pk__in=due, state=Log.State.PRESENT).order_by("-pk"):
            if numbers := due[log.pk]:
                yield log, {key: count for key, count in zip(keys, numbers, strict=True) if count}
            elif counts := _second_try(log, spare_finder()):
                yield log, counts
            elif counts is None:
                if damaged is None:
                    raise Damaged(f"The stored copy of log {log.digest} cannot be read, so it cannot be searched.")
                damaged.append(log)
        done += read
        if progress:
            progress(done, max(total, done))
