"""Running the built-in rules over held logs, and keeping what they find."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.crypto import salted_hmac

from apeportal.jobs.running import describe_crash
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.bulk import new_row, save_many
from apeportal.workspaces.compiled import compiled
from apeportal.workspaces.locks import writing
from apeportal.workspaces.models import Workspace
from evidence.findings.acts import acts_of
from evidence.findings.documents import document_name, documents_read
from evidence.findings.rules import VERSION, findings_of
from evidence.formats.logs.reading import read_log
from evidence.records.logs import body
from evidence.records.models import Citation, Log
from evidence.records.revisions import revise
from reviews.semantic.models import Finding, MandatoryDocument, Screening

BATCH = 250


def document_marks(workspace: Workspace, names: Iterable[str]) -> list[int]:
    """Keyed, so that the database alone does not let anyone test a guess at a file's name."""
    if not (names := list(names)):
        return []
    key = salted_hmac("reviews.semantic.documents", str(workspace.uuid), algorithm="sha256").digest()
    digests = (hashlib.blake2b(name.encode(errors="replace"), key=key, digest_size=8).digest() for name in names)
    return [int.from_bytes(digest, signed=True) for digest in digests]


@compiled()
def mandatory_documents(workspace: Workspace) -> QuerySet[MandatoryDocument]:
    return MandatoryDocument.objects.of(workspace).order_by("path")


def mandatory_marks(workspace: Workspace) -> dict[MandatoryDocument, int]:
    documents = mandatory_documents(workspace)
    return dict(zip(documents, document_marks(workspace, (document_name(d.path) for d in documents)), strict=True))


def _read(workspace: Workspace, log: Log) -> tuple[list[Finding], list[int]] | None:
    try:
        session = read_log(body(log))
        found = findings_of(session, acts := acts_of(session))
        marks = document_marks(workspace, documents_read(session, acts))
    except Exception as error:  # one log that cannot be read must not hold up the others, or its own deletion
        describe_crash(f"Screening log {log.digest}", error)
        return None
    shared = {"workspace_id": workspace.pk, "log_id": log.pk, "dated_at": log.dated_at}
    return [new_row(Finding, rule=one.rule, event=one.event, message=one.message, **shared) for one in found], marks


def _screen_batch(workspace: Workspace, logs: Sequence[Log]) -> None:
    outcomes = {log.pk: _read(workspace, log) for log in logs}
    with writing(workspace):
        before = {row.log_id: row for row in Screening.objects.filter(log__in=outcomes)}
        rows, findings, judged_already = [], [], []
        for log_id, outcome in outcomes.items():
            row = before.get(log_id) or Screening(workspace_id=workspace.pk, log_id=log_id)
            if row.final or row.version == VERSION:
                continue  # another process got there first
            if outcome:
                if row.version or row.failed:
                    judged_already.append(log_id)
                findings += outcome[0]
                row.version, row.documents = VERSION, outcome[1]
            row.failed = not outcome
            rows.append(row)
        if judged_already:
            Finding.objects.filter(log__in=judged_already).delete()
            revise(workspace, logs=judged_already)
        save_many(rows)
        save_many(findings)


def screen(workspace: Workspace, log_ids: Collection[int]) -> None:
    """Finishes the findings of those of these logs that are held."""
    waiting = sorted(set(log_ids) - finished(workspace, log_ids))
    for start in range(0, len(waiting), BATCH):
        held = Log.objects.of(workspace).filter(pk__in=waiting[start : start + BATCH], state=Log.State.PRESENT)
        if logs := list(held.only("digest", "state", "blob", "key", "dated_at")):
            _screen_batch(workspace, logs)


def _done_by(versions: Collection[int]) -> QuerySet[Screening]:
    """A deleted log keeps what the rules of its day found."""
    return Screening.objects.filter(Q(version__in=versions) | Q(final=True, version__gt=0))


@compiled("bigint", "integer")
def _finished(workspace: Workspace, logs: Collection[int], versions: Collection[int]) -> QuerySet[Screening, int]:
    return _done_by(versions).filter(log__in=logs).values_list("log", flat=True)


@compiled("bigint", "integer")
def _unfinished(workspace: Workspace, subjects: Collection[int], versions: Collection[int]) -> QuerySet[Citation, int]:
    cited = Citation.objects.filter(statement__about__subject__in=subjects)
    return cited.exclude(Exists(_done_by(versions).filter(log=OuterRef("log")))).values_list("log", flat=True)


def finished(workspace: Workspace, log_ids: Collection[int]) -> set[int]:
    return set(_finished(workspace, log_ids, [VERSION]))


def screen_cited(workspace: Workspace, subject_ids: Collection[int]) -> None:
    screen(workspace, _unfinished(workspace, subject_ids, [VERSION]))


def outdate_verdicts() -> None:
    """After an upgrade, a stored pass must not stand while its logs wait for the new rules."""
    for workspace in Workspace.objects.all():
        if unscreened(workspace).filter(version__gt=0, failed=False).exists():
            with writing(workspace):
                workspace.revise()


def unscreened(workspace: Workspace) -> QuerySet[Screening]:
    return Screening.objects.of(workspace).filter(final=False, version__in=range(VERSION))


def catch_up(workspace: Workspace, *, failed: bool = False) -> None:
    """The gate screens what it judges. This reaches the rest, such as logs that no evidence cites."""
    last = 0
    due = unscreened(workspace).filter(failed=failed).order_by("log_id").values_list("log", flat=True)
    while ids := list(due.filter(log__gt=last)[:BATCH]):
        screen(workspace, ids)
        last = ids[-1]


def retry_failed(workspace: Workspace) -> None:
    catch_up(workspace, failed=True)


def expect(actor: Actor, logs: Sequence[Log], **_: Any) -> None:
    save_many([new_row(Screening, workspace_id=actor.workspace.pk, log_id=log.pk) for log in logs])


def forget(actor: Actor, logs: Sequence[Log], **_: Any) -> None:
    """A newer reader may number these logs' events differently, so their findings are to come again."""
    Finding.objects.filter(log__in=logs).delete()
    Screening.objects.filter(log__in=logs).update(version=0)


def settle(actor: Actor, logs: Sequence[Log], **_: Any) -> None:
    """The last chance to read these logs. Of the files that they read, only the mandatory ones are remembered."""
    ids = [log.pk for log in logs]
    screen(actor.workspace, ids)
    mandatory = set(mandatory_marks(actor.workspace).values())
    rows = list(Screening.objects.filter(log__in=ids, final=False))
    for row in rows:
        row.final, row.documents = True, sorted(mandatory.intersection(row.documents))
    save_many(rows)
