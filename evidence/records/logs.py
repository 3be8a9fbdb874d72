"""Storing, indexing and reading logs."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from django.utils import timezone

from apeportal.core import budget
from apeportal.core.processes import map_ahead
from apeportal.core.text import storable
from apeportal.db.bulk import new_row
from apeportal.db.locks import holds_write_lock, one_of_each
from apeportal.errors import Forbidden, Gone, NotFound, Refusal
from apeportal.storage import store
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import read_digest
from evidence.formats.components import Component
from evidence.records.index import catalogue
from evidence.records.models import Log
from evidence.records.parse import BYTES_PER_TASK, PARSING, PreparedLog, groups
from evidence.records.repositories import note_repositories
from evidence.records.revisions import revise
from evidence.records.sessions import save_in_sessions
from evidence.records.signals import logs_arrived, logs_staged, send_requiring_retention

LOGS_PER_TRIP = 50

Staged = dict[str, tuple[PreparedLog, str]]
Result = TypeVar("Result")


@contextlib.contextmanager
def staging(workspace: Workspace, logs: Iterable[PreparedLog]) -> Iterator[Staged]:
    """Writes the bodies of unknown logs before the write lock is taken, and removes any that `store_logs` left.

    A crash in between leaves ciphertext whose key was never stored.
    """
    wanted = {log.digest: log for log in logs}
    held = Log.objects.of(workspace).filter(digest__among=wanted).exclude(state__in=Log.ABSENT)
    for digest in held.values_list("digest", flat=True):
        del wanted[digest]
    staged = {digest: (log, store.new_name()) for digest, log in wanted.items()}
    try:
        if staged:
            logs_staged.send(Log, workspace=workspace, prepared=list(wanted.values()))
            store.write({name: log.ciphertext for log, name in staged.values()})
        yield staged
    finally:
        for _, name in staged.values():
            store.delete(name)


def index_logs(workspace: Workspace, read: Sequence[tuple[Log, dict, dict[Component, int]]]) -> None:
    """Saves each log with the facts and components that reading it gave."""
    for log, facts, _ in read:
        vars(log).update(facts)
        log.dated_at = log.ended_at or log.received_at or log.dated_at
    ids = catalogue(workspace, ((components, log.dated_at) for log, _, components in read))
    for log, _, components in read:
        log.components = [ids[component] for component in components]
        last = max(log.events - 1, 0)
        log.component_events = [position if position < last else last for position in components.values()]
    note_repositories(workspace, (log.repository for log, _, _ in read))
    save_in_sessions(workspace, [log for log, _, _ in read])
    revise(workspace, logs=[log.pk for log, _, _ in read])


def store_logs(actor: Actor, staged: Staged) -> list[Log]:
    """Call under the write lock. Returns the logs that were not held before; a deleted log stays deleted."""
    workspace, now, arrived = actor.workspace, timezone.now(), []
    known = {log.digest: log for log in Log.objects.of(workspace).filter(digest__among=staged)}
    by_digest = {digest: prepared for digest, (prepared, _) in staged.items()}
    for digest in list(staged):
        log = known.get(digest) or new_row(Log, workspace_id=workspace.pk, digest=digest)
        if log.state in Log.ABSENT:
            prepared, log.blob = staged.pop(digest)
            log.state, log.key, log.size, log.received_at = Log.State.PRESENT.value, prepared.key, prepared.size, now
            arrived.append((log, prepared.facts, prepared.components))
    logs = [log for log, _, _ in arrived]
    if logs:
        index_logs(workspace, arrived)
        send_requiring_retention(logs_arrived, Log, actor=actor, logs=logs, prepared=by_digest)
    return logs


def find_log(workspace: Workspace, digest: str) -> Log:
    found = one_of_each(
        (Log,), "WHERE workspace_id = %s AND digest = %s", [workspace.pk, storable(read_digest(digest))]
    )
    if not found:
        raise NotFound("This workspace has no such log.")
    return found[0]


def body(log: Log, most: int | None = None) -> bytes:
    """For the portal's own use. What a person sees goes through `read_body`. To parse it, use `analyse`."""
    if holds_write_lock():
        raise RuntimeError("A log must not be read under the write lock, for which every other writer waits.")
    if log.state in Log.DELETED:
        raise Gone(f"This log was {log.state}. Its evidence stays.")
    if log.key is None:
        raise NotFound(f"Evidence cites this log, but it is {log.state}: no copy with that digest has arrived.")
    return store.get(log.blob, log.key, most)


def _budgeted_call(log: Log, arguments: tuple[Any, ...], most_seconds: float) -> budget.Call | Refusal:
    try:
        data = body(log)
    except Refusal as refusal:
        return refusal
    if log.over_budget == PARSING:
        return budget.OverBudget("This log takes more time or memory to read than its budget. It can be downloaded.")
    return budget.Call((data, *arguments), len(data), most_seconds)


def _run_calls(function: Callable[..., Result], calls: dict[Log, budget.Call | Refusal]) -> dict[Log, Result | Refusal]:
    ready = {log: call for log, call in calls.items() if isinstance(call, budget.Call)}
    outcomes = dict(zip(ready, budget.run_each(function, list(ready.values())), strict=True))
    return {log: call if isinstance(call, Refusal) else outcomes[log] for log, call in calls.items()}


def analyse_each(
    logs: Iterable[Log], function: Callable[..., Result], *arguments: Any, most_seconds: float = float("inf")
) -> Iterator[tuple[Log, Result | Refusal]]:
    """Each log with `function(its body, *arguments)`, worked out within its budget, or with why that failed."""
    batches = list(groups(logs, LOGS_PER_TRIP, lambda log: log.size, BYTES_PER_TASK))
    tasks = ({log: _budgeted_call(log, arguments, most_seconds) for log in batch} for batch in batches)
    run = functools.partial(_run_calls, function)
    if len(batches) > 1:
        # Helpers work on one batch while this thread fetches the next.
        results = map_ahead(ThreadPoolExecutor(2), run, tasks, lambda calls: sum(log.size for log in calls))
    else:
        results = map(run, tasks)
    for outcomes in results:
        yield from outcomes.items()


def analyse(log: Log, function: Callable[..., Result], *arguments: Any) -> Result:
    """As `analyse_each` for one log, but it raises the refusal."""
    ((_, outcome),) = analyse_each([log], function, *arguments)
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome


def require_readable(actor: Actor, log: Log) -> None:
    actor.require(*READERS)
    if log.restricted and log.state == Log.State.PRESENT:
        raise Forbidden("A compliance officer has restricted this log from reading.")


def analyse_for(actor: Actor, log: Log, function: Callable[..., Result], *arguments: Any) -> Result:
    """As `analyse`, for a result that a person will see. The trail records who read the log."""
    require_readable(actor, log)
    result = analyse(log, function, *arguments)
    record(actor, "log.read", log.digest)
    return result


def read_body(actor: Actor, log: Log) -> bytes:
    """The original bytes. The trail records who read them."""
    require_readable(actor, log)
    data = body(log)
    record(actor, "log.read", log.digest)
    return data
