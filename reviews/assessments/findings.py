"""Running the built-in rules over stored logs, and keeping what they find.

Most logs take milliseconds, and whoever needs their findings screens them on the spot. A log that takes longer is
deferred: only a task of its own, or somebody who asks about that very log, spends its whole budget on it.

Results are saved under the lock of each log's `Screening` row, not the write lock, so the gate need not wait for that.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

import msgspec
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils.crypto import salted_hmac

from apeportal.core.batching import batches, in_batches
from apeportal.core.budget import MB, OverBudget
from apeportal.core.source import source_digest
from apeportal.db.bulk import new_row, save_many
from apeportal.db.locks import (
    READER_PATIENCE,
    exclusively,
    share_lock_until_commit,
    try_lock_until_commit,
    writing,
    writing_if_free,
)
from apeportal.db.prepared import ANY_ID, all_but, execute, select
from apeportal.errors import Refusal
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.findings.marks import mark, marked_content
from evidence.findings.scan import Screened, Screener, document_name, screen_log
from evidence.formats.values import sha256
from evidence.records.facts import FINDINGS, LARGEST_QUICK, QUICK_SECONDS
from evidence.records.logs import NEEDED_TO_READ
from evidence.records.models import Log
from evidence.records.prepared import PreparedLog
from evidence.records.revisions import revise
from evidence.records.snapshots import analyse_snapshots
from reviews.assessments.models import Finding, MandatoryDocument, Screening

logger = logging.getLogger(__name__)

# After any change to a rule or a reader, the stored logs are read again. 0 is for a log that has not been read yet.
VERSION = 1 + int(source_digest("evidence/findings", "evidence/formats")[:7], 16)
BATCH = 250
# A log with more bytes than this after its prefix is deferred.
QUICK_SIZE = 4 * MB
NOT_NEEDED = all_but(Log, *NEEDED_TO_READ, "dated_at")
SAVED = ("version", "failed", "deferred", "over_budget", "final", "documents")
# `save_many` deletes and inserts, and whoever was waiting for the lock of such a row would then not find it.
SAVE = f"""
UPDATE semantic_screening old SET ({", ".join(SAVED)}) = ({", ".join(f"new.{column}" for column in SAVED)})
  FROM json_populate_recordset(null::semantic_screening, %s::json) new WHERE old.id = new.id
"""


def marking_key(workspace: Workspace) -> bytes:
    return salted_hmac("reviews.semantic.documents", str(workspace.uuid), algorithm="sha256").digest()


def document_marks(workspace: Workspace, names: Iterable[str]) -> list[int]:
    names = list(names)
    if not names:
        return []
    key = marking_key(workspace)
    return [mark(key, name) for name in names]


def mandatory_documents(workspace: Workspace) -> list[MandatoryDocument]:
    return select(MandatoryDocument, "WHERE workspace_id = %s ORDER BY path", [workspace.pk])


def mandatory_marks(workspace: Workspace) -> dict[MandatoryDocument, int]:
    documents = mandatory_documents(workspace)
    return dict(zip(documents, document_marks(workspace, (document_name(d.path) for d in documents)), strict=True))


def _locked(log_ids: Collection[int]) -> list[Screening]:
    """Locks these logs' rows, always in one order so that two callers cannot deadlock. Call in a transaction."""
    return select(Screening, f"WHERE log_id = {ANY_ID} AND NOT final ORDER BY log_id FOR UPDATE", [list(log_ids)])


def _save(rows: Sequence[Screening]) -> None:
    if rows:
        columns = [{name: getattr(row, name) for name in ("id", *SAVED)} for row in rows]
        execute(SAVE, [msgspec.json.encode(columns).decode()])


def _finding_rows(workspace: Workspace, log: Log, screened: Screened) -> Iterator[Finding]:
    for found, identity in zip(screened.findings, screened.identities, strict=True):
        content = marked_content(marking_key(workspace), found) if found.content else None
        yield Finding(
            workspace_id=workspace.pk,
            log_id=log.pk,
            dated_at=log.dated_at,
            rule=found.rule,
            event=found.event,
            message=found.message,
            chain=[list(link) for link in found.chain],
            asked=found.asked,
            content_digest=sha256(msgspec.json.encode(content)) if content else "",
            content=msgspec.to_builtins(content),
            **identity._asdict(),
        )


def _save_outcomes(workspace: Workspace, outcomes: Mapping[Log, Screened | Refusal | None]) -> None:
    """Saves what the rules found in each log, or why they could not read it. An outcome of None defers the log."""
    logs = {log.pk: log for log in outcomes}
    with transaction.atomic():
        rows = [row for row in _locked(logs) if row.version != VERSION]  # else another process got there first
        findings: list[Finding] = []
        outdated = []
        for row in rows:
            log = logs[row.log_id]
            outcome = outcomes[log]
            if outcome is None:
                row.deferred = True
                continue
            if isinstance(outcome, Refusal) and not isinstance(outcome, OverBudget):
                logger.warning("Log %s could not be screened. %s", log.digest, outcome)
                row.failed = True
                continue
            if isinstance(outcome, Screened):
                if row.version:
                    outdated.append(log.pk)
                findings += _finding_rows(workspace, log, outcome)
                row.documents = document_marks(workspace, outcome.documents)
            # Verdicts that say that it failed, or was over its budget, must hear of this.
            row.deferred = row.deferred or row.failed or row.over_budget
            row.version = VERSION
            row.failed = False
            row.over_budget = isinstance(outcome, OverBudget)
        if outdated:
            Finding.objects.filter(log__in=outdated).delete()
        _save(rows)
        if findings:
            share_lock_until_commit(f"findings {workspace.pk}")
            Finding.objects.bulk_create(findings, BATCH)


def last_settled_finding(workspace: Workspace) -> int:
    """An id below which no finding is still to be committed, or 0 if a slow writer keeps that from being known."""
    with transaction.atomic():
        if not try_lock_until_commit(f"findings {workspace.pk}", READER_PATIENCE):
            return 0
        return Finding.objects.of(workspace).order_by("pk").values_list("pk", flat=True).last() or 0


def _stored(workspace: Workspace, log_ids: Collection[int]) -> list[Log]:
    present = f"WHERE workspace_id = %s AND id = {ANY_ID} AND state = 'present' ORDER BY id"
    return select(Log, present, [workspace.pk, list(log_ids)], defer=NOT_NEEDED)


def screenings(workspace: Workspace, log_ids: Collection[int]) -> dict[int, Screening]:
    """Each log's `Screening`, by its id. A log that has no row gets one that is not saved."""
    rows = select(Screening, f"WHERE log_id = {ANY_ID}", [list(log_ids)], defer=("documents",))
    found = {row.log_id: row for row in rows}
    return {pk: found.get(pk) or Screening(workspace=workspace, log_id=pk) for pk in log_ids}


def is_finished(screening: Screening) -> bool:
    """Whether the log's findings are complete. A deleted log keeps what the rules of its day found."""
    return screening.version == VERSION or (screening.final and screening.version > 0)


def _is_due(screening: Screening) -> bool:
    return screening.version != VERSION and not screening.final


def screen_quickly(workspace: Workspace, rows: Iterable[Screening]) -> None:
    """Finishes the findings of those of these logs that take next to no time, and defers the others."""
    due = [row for row in rows if _is_due(row) and not row.deferred and not row.failed]
    if len(due) > BATCH:  # snapshots share their work only within a batch
        sessions = dict(Log.objects.filter(pk__in=[row.log_id for row in due]).values_list("pk", "session"))
        due.sort(key=lambda row: sessions.get(row.log_id, 0))
    for batch in batches(due, BATCH):
        logs = _stored(workspace, [row.log_id for row in batch])
        stored = {log.pk for log in logs}
        lost = [row for row in batch if row.pk is None and row.log_id in stored]
        Screening.objects.bulk_create(lost, ignore_conflicts=True)
        outcomes: dict[Log, Screened | Refusal | None] = dict.fromkeys(logs)
        small = [log for log in logs if log.size <= min(QUICK_SIZE + (log.prefix_length or 0), LARGEST_QUICK)]
        for log, outcome in analyse_snapshots(small, screen_log, Screener, QUICK_SECONDS):
            outcomes[log] = None if isinstance(outcome, OverBudget) else outcome
        if outcomes:
            _save_outcomes(workspace, outcomes)


def _screen_in_full(workspace: Workspace, log_id: int) -> None:
    with exclusively(f"screening {log_id}", wait=True):  # so that a budget is spent only once
        if _is_due(screenings(workspace, [log_id])[log_id]):
            _save_outcomes(workspace, dict(analyse_snapshots(_stored(workspace, [log_id]), screen_log, Screener)))


def _tell_gate(workspace: Workspace, log_ids: Collection[int]) -> None:
    """Has the gate judge again whatever waited for these deferred logs. Call under the write lock."""
    rows = [row for row in _locked(log_ids) if row.deferred and (row.failed or not _is_due(row))]
    for row in rows:
        row.deferred = False
        log = Log.objects.filter(pk=row.log_id, over_budget__in=("", FINDINGS))
        log.update(over_budget=FINDINGS if row.over_budget else "")
    if rows:
        _save(rows)
        revise(workspace, logs=[row.log_id for row in rows])


def screen(workspace: Workspace, log_ids: Collection[int]) -> None:
    """Finishes the findings of those of these logs that are stored, however long their budgets let that take."""
    screen_quickly(workspace, screenings(workspace, log_ids).values())
    rest = [pk for pk, row in screenings(workspace, log_ids).items() if _is_due(row) and (row.deferred or row.failed)]
    for log_id in Log.objects.filter(pk__in=rest).order_by("size").values_list("pk", flat=True) if rest else ():
        _screen_in_full(workspace, log_id)
    if rest:
        with writing_if_free(workspace) as is_free:
            if is_free:  # otherwise `screen_deferred` does it
                _tell_gate(workspace, rest)


def screen_deferred(workspace: Workspace) -> None:
    """Screens the deferred logs in full. The smallest goes first, since its budget is the smallest."""
    deferred = Screening.objects.of(workspace).filter(deferred=True, final=False)
    for log_id in deferred.order_by("log__size").values_list("log", flat=True):
        _screen_in_full(workspace, log_id)
        with writing(workspace):
            _tell_gate(workspace, [log_id])


def unscreened(workspace: Workspace) -> QuerySet[Screening]:
    return Screening.objects.of(workspace).filter(Q(version__lt=VERSION) | Q(version__gt=VERSION), final=False)


def catch_up(workspace: Workspace) -> None:
    """Screens the logs that the gate has not, such as those that no evidence cites."""
    due = unscreened(workspace).filter(failed=False, deferred=False).defer("documents")
    for rows in in_batches(due, BATCH, "log_id"):
        screen_quickly(workspace, rows)


def retry_failed(workspace: Workspace) -> None:
    for rows in in_batches(unscreened(workspace).filter(failed=True), BATCH, "log_id"):
        screen(workspace, [row.log_id for row in rows])


def _findings_differ(workspace: Workspace, log: Log, row: Screening, screened: Screened) -> bool:
    columns = attrgetter(*(field.attname for field in Finding._meta.concrete_fields if not field.primary_key))
    stored = list(map(columns, Finding.objects.filter(log=log).order_by("event", "rule")))
    found = sorted(_finding_rows(workspace, log, screened), key=attrgetter("event", "rule"))
    documents = set(document_marks(workspace, screened.documents))
    return stored != list(map(columns, found)) or set(row.documents) != documents


def misreported(workspace: Workspace, log_ids: Collection[int]) -> list[Log]:
    """Those of these logs whose finished findings are not what the rules find in them now. It changes nothing."""
    rows = screenings(workspace, log_ids)
    logs = _stored(workspace, [pk for pk, row in rows.items() if is_finished(row) and not row.over_budget])
    wrong = []
    for log, screened in analyse_snapshots(logs, screen_log, Screener, afresh=True):
        if isinstance(screened, Screened) and _findings_differ(workspace, log, rows[log.pk], screened):
            with transaction.atomic():  # it may have been deleted or reindexed while it was read
                row = Screening.objects.select_for_update().filter(log=log).first()
                for current in _stored(workspace, [log.pk]):
                    if row and is_finished(row) and _findings_differ(workspace, current, row, screened):
                        wrong.append(current)
    return wrong


def queue_new_logs(actor: Actor, logs: Sequence[Log], prepared: Mapping[str, PreparedLog]) -> None:
    """Findings that came with a log are saved once the write lock is free. If that fails, they are found again."""
    save_many([new_row(Screening, workspace_id=actor.workspace.pk, log_id=log.pk) for log in logs])
    if outcomes := {log: screened for log in logs if (screened := prepared[log.digest].screened)}:
        transaction.on_commit(lambda: _save_outcomes(actor.workspace, outcomes), robust=True)


def queue_again(actor: Actor, logs: Sequence[Log]) -> None:
    """Drops these logs' findings, to be found again: a newer reader may number their events differently."""
    ids = [log.pk for log in logs]
    Screening.objects.bulk_create(
        (Screening(workspace=actor.workspace, log_id=pk) for pk in ids), ignore_conflicts=True
    )
    Screening.objects.filter(log__in=ids, final=True).update(final=False)  # only a deleted log's are final
    rows = _locked(ids)
    for row in rows:
        row.version = 0
        row.over_budget = False
    _save(rows)
    Finding.objects.filter(log__in=logs).delete()


def settle(actor: Actor, logs: Sequence[Log]) -> None:
    """Makes the findings of logs that are being deleted final. Of the files read, only mandatory ones are noted."""
    Finding.objects.filter(log__in=logs, content__isnull=False).update(content=None)
    mandatory = set(mandatory_marks(actor.workspace).values())
    rows = _locked([log.pk for log in logs])
    for row in rows:
        row.final = True
        row.deferred = False
        row.documents = sorted(mandatory.intersection(row.documents))
    _save(rows)
