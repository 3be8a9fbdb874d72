"""Storing, indexing and reading logs."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from django.db import transaction
from django.utils import timezone

from apeportal import wiring
from apeportal.core import budget
from apeportal.core.batching import groups
from apeportal.core.processes import map_ahead
from apeportal.core.source import source_digest
from apeportal.core.text import storable
from apeportal.db.bulk import new_row
from apeportal.db.locks import holds_write_lock
from apeportal.db.prepared import one_of_each
from apeportal.db.sight import whole
from apeportal.errors import Forbidden, Gone, NotFound, Refusal
from apeportal.storage import store
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import read_digest
from evidence.formats.changes import CHANGE_FORMAT
from evidence.formats.logs import side_files
from evidence.records import arrangement, bodies, compaction
from evidence.records.captions import save_captions
from evidence.records.contents import content_of_file
from evidence.records.facts import PARSING, LogFacts
from evidence.records.index import catalogue
from evidence.records.models import Log
from evidence.records.pieces import NotOpened, WholeFile, on_content
from evidence.records.pipeline import BYTES_PER_TASK
from evidence.records.prepared import PreparedLog
from evidence.records.repositories import note_repositories
from evidence.records.revisions import revise
from evidence.records.sessions import save_in_sessions

LOGS_PER_TRIP = 50
# After any change to a reader, the stored logs are indexed again. 0 is for those of releases that did not note it.
READER = 1 + int(source_digest("evidence/formats")[:7], 16)
# The columns that `analyse` uses.
NEEDED_TO_READ = (
    "digest",
    "state",
    "blob",
    "key",
    "prefix",
    "prefix_length",
    "length",
    "size",
    "over_budget",
    "is_loose",
)

Result = TypeVar("Result")


class Staged(NamedTuple):
    """Logs whose files are written, but which have no rows yet."""

    # By digest.
    logs: dict[str, PreparedLog]
    plan: arrangement.Plan


@contextlib.contextmanager
def staging(actor: Actor, logs: Iterable[PreparedLog], *roles: str) -> Iterator[Staged]:
    """Writes the bodies of unknown logs, then runs the block under the write lock, as `Actor.acting` does.

    It removes any body that `store_logs` left. A crash in between leaves ciphertext whose key was never stored.
    """
    workspace = actor.workspace
    wanted = {log.digest: log for log in logs}
    while True:
        with whole():
            known = Log.objects.of(workspace).filter(digest__among=wanted).exclude(state__in=Log.ABSENT)
            for digest in known.values_list("digest", flat=True):
                del wanted[digest]
            plan = arrangement.plan_for_new(workspace, list(wanted.values()))
        try:
            plan.write()
            with _acting_when_prepared(actor, list(wanted.values()), roles):
                if not arrangement.is_outdated(workspace, plan):
                    yield Staged(wanted, plan)
                    return
        finally:
            plan.discard()


@contextlib.contextmanager
def _acting_when_prepared(actor: Actor, logs: Sequence[PreparedLog], roles: Sequence[str]) -> Iterator[None]:
    """An erasure that ends during the wait for the lock may call for more reading, which is done without the lock."""
    while True:
        wiring.prepare_new_logs(actor.workspace, logs)
        with actor.acting(*roles, on=()):
            if wiring.are_logs_prepared(actor.workspace, logs):
                yield
                return


def _apply_facts(log: Log, facts: LogFacts) -> None:
    log.format = facts.format
    log.claimed_id = facts.claimed_id
    log.parent_id = facts.parent_id
    log.repository = facts.repository
    log.owner = facts.owner
    # A commit can be made or rebased long after the work, so its time only orders a change in lists.
    is_change = facts.format == CHANGE_FORMAT
    log.started_at = None if is_change else facts.started_at
    log.ended_at = None if is_change else facts.ended_at
    log.dated_at = facts.ended_at or log.received_at or log.dated_at
    log.events = facts.events
    log.tool_calls = facts.tool_calls
    log.unreadable_records = facts.unreadable_records
    log.unknown_records = facts.unknown_records
    log.collector_version = facts.collector_version
    log.size = facts.size
    log.reader = READER
    log.tokens = facts.tokens
    log.names_left_out = facts.names_left_out
    log.over_budget = facts.over_budget


def describe_logs(workspace: Workspace, read: Sequence[tuple[Log, LogFacts]]) -> None:
    """Fills each log's columns from the facts that reading it gave. The caller saves them."""
    for log, facts in read:
        _apply_facts(log, facts)
    ids = catalogue(workspace, ((facts.components, log.dated_at) for log, facts in read))
    for log, facts in read:
        log.components = [ids[component] for component in facts.components]
        last = max(log.events - 1, 0)
        log.component_events = [position if position < last else last for position in facts.components.values()]


def index_logs(workspace: Workspace, read: Sequence[tuple[Log, LogFacts]]) -> None:
    """Saves each log with the facts that reading it gave, and carries the change to its session and subjects."""
    describe_logs(workspace, read)
    logs = [log for log, _ in read]
    note_repositories(workspace, (log.repository for log in logs))
    save_in_sessions(workspace, logs)
    save_captions(workspace, [(log.pk, facts.format, facts.caption) for log, facts in read])
    revise(workspace, logs=[log.pk for log in logs])


def store_logs(actor: Actor, staged: Staged) -> list[Log]:
    """Stores the staged logs, and returns those that are new. A deleted log stays deleted.

    Call it under the write lock.
    """
    workspace = actor.workspace
    now = timezone.now()
    plan = staged.plan
    arrived = []
    cuts = []
    known = {log.digest: log for log in Log.objects.of(workspace).filter(digest__among=staged.logs)}
    for digest, prepared in staged.logs.items():
        log = known.get(digest) or new_row(Log, workspace_id=workspace.pk, digest=digest)
        if log.state in Log.ABSENT:
            cuts.append((log, plan.cuts.pop(digest)))
            arrangement.point_at(*cuts[-1])
            log.state = Log.State.PRESENT.value
            log.is_loose = prepared.is_loose
            log.received_at = now
            arrived.append((log, prepared.facts))
    logs = [log for log, _ in arrived]
    if logs:
        index_logs(workspace, arrived)
        arrangement.link(workspace, cuts)
        if plan.stored:
            arrangement.move_stored(workspace, plan)
            transaction.on_commit(lambda: compaction.remove_leftovers(workspace), robust=True)
        wiring.admit_new_logs(actor, logs, staged.logs)
    return logs


def find_log(workspace: Workspace, digest: str) -> Log:
    found = one_of_each(
        (Log,), "WHERE workspace_id = %s AND digest = %s", [workspace.pk, storable(read_digest(digest))]
    )
    if not found:
        raise NotFound("This workspace has no such log.")
    return found[0]


def body(log: Log, start: int = 0) -> bytes:
    """A log's bytes from `start` on, for the portal's own use.

    What a person sees goes through `read_body`. To parse a log, use `analyse`.
    """
    if holds_write_lock():
        raise RuntimeError("A log must not be read under the write lock, for which every other writer waits.")
    if log.state in Log.DELETED:
        raise Gone(f"This log was {log.state}. Its evidence stays.")
    if log.key is None:
        raise NotFound(f"Evidence cites this log, but it is {log.state}: no copy with that digest has arrived.")
    return bodies.read(log, start)


def content(log: Log) -> bytes:
    """What a reader is given: the log's bytes, unpacked, and a loose side file's in a record that says what it is."""
    data = content_of_file(body(log))
    return side_files.wrapped(log.parent_id, data) if log.is_loose else data


def _budgeted_call(log: Log, arguments: tuple[Any, ...], most_seconds: float) -> budget.Call | Refusal:
    try:
        data = content(log)
    except Refusal as refusal:
        return refusal
    if log.over_budget == PARSING:
        return budget.OverBudget("This log takes more time or memory to read than its budget. It can be downloaded.")
    return budget.Call((data, *arguments), len(data), most_seconds)


def _call_on_file(log: Log, arguments: tuple[Any, ...], most_seconds: float) -> budget.Call | Refusal:
    """Leaves it to the helper to open a plain file, since one thread could not keep the helpers supplied."""
    is_plain = log.prefix_id is None and not log.is_loose and log.over_budget != PARSING and log.size <= BYTES_PER_TASK
    if log.state != Log.State.PRESENT or log.key is None or not is_plain:
        return _budgeted_call(log, arguments, most_seconds)
    return budget.Call((WholeFile(store.reader(), log.blob, bytes(log.key)), *arguments), log.size, most_seconds)


def _run_calls(calls: dict[Log, budget.Call | Refusal]) -> dict[Log, Any]:
    ready = {log: call for log, call in calls.items() if isinstance(call, budget.Call)}
    outcomes = dict(zip(ready, budget.run_each(on_content, list(ready.values())), strict=True))
    return {log: call if isinstance(call, Refusal) else outcomes[log] for log, call in calls.items()}


def analyse_each(
    logs: Iterable[Log], function: Callable[..., Result], *arguments: Any, most_seconds: float = float("inf")
) -> Iterator[tuple[Log, Result | Refusal]]:
    """Each log with `function(its content, *arguments)`, worked out within its budget, or with why that failed."""
    batches = list(groups(logs, LOGS_PER_TRIP, lambda log: log.size, BYTES_PER_TASK))
    arguments = (function, *arguments)
    call = _call_on_file if len(batches) > 1 and store.is_local() and not holds_write_lock() else _budgeted_call
    tasks = ({log: call(log, arguments, most_seconds) for log in batch} for batch in batches)
    if len(batches) > 1:
        # Helpers work on one batch while this thread fetches the next.
        results = map_ahead(ThreadPoolExecutor(2), _run_calls, tasks, lambda calls: sum(log.size for log in calls))
    else:
        results = map(_run_calls, tasks)
    for outcomes in results:
        for log, outcome in outcomes.items():
            if isinstance(outcome, NotOpened):
                outcome = _run_calls({log: _budgeted_call(log, arguments, most_seconds)})[log]
            yield log, outcome


def analyse(log: Log, function: Callable[..., Result], *arguments: Any) -> Result:
    """As `analyse_each` for one log, but it raises the refusal."""
    ((_, outcome),) = analyse_each([log], function, *arguments)
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome


def require_readable(actor: Actor, log: Log) -> None:
    if log.session_id != actor.own_session:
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
