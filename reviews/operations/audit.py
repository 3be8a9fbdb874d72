"""Checking again everything that is stored, and deriving the index again. Each problem says how to mend it."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from django.conf import settings
from django.db.models import Case, Exists, F, OuterRef, TextField, When
from django.db.models.fields.json import KT
from django.db.models.functions import Collate

from apeportal.core.batching import groups, in_batches
from apeportal.core.text import storable
from apeportal.db.locks import writing
from apeportal.errors import Gone, Invalid, Refusal
from apeportal.jobs.models import Job
from apeportal.jobs.runner import jobs_of, start_job
from apeportal.storage import secrets, store
from apeportal.storage.cipher import Damaged
from apeportal.trail.chain import TRAIL_READERS, chain_problems, record
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.dsse import parse_envelope
from evidence.formats.values import Json, sha256
from evidence.impact.activity import activity_differences, rebuild_activity
from evidence.records import mismatches, reindex
from evidence.records.compaction import keys_in_use
from evidence.records.index import with_envelopes
from evidence.records.keys import require_signer, signs_remotely
from evidence.records.logs import NEEDED_TO_READ, body
from evidence.records.models import (
    Citation,
    Envelope,
    Log,
    Repository,
    Statement,
    StatementSubject,
    Subject,
    TrustedKey,
)
from evidence.records.remote_keys import SignerAway
from evidence.records.repositories import note_repositories
from evidence.registries.protocol import EVIDENCE
from evidence.releases.audit import differences as release_differences
from evidence.releases.index import rebuild as rebuild_releases
from evidence.runtime.models import Delivery
from evidence.sync.models import Connection
from reviews.assessments.findings import misreported, queue_again
from reviews.assessments.models import Screening
from reviews.gate.consistency import discard_verdicts, wrong_verdicts
from reviews.gate.models import EmergencyException, GateRequest, SignOff
from reviews.operations.backup_files import BLOB_MODELS, blobs_of
from reviews.reports.checkpoints import Checkpoint, checkpoint_problems, read_checkpoints
from reviews.retention import ledger
from reviews.retention.models import Deletion

KEPT_PROBLEMS = 200
LISTED_PROBLEMS = 10_000
LOGS_A_STEP = 100
# How many rows are derived each time that the write lock is taken, and from how many bytes of envelopes.
ROWS_A_STEP = 500
BYTES_A_STEP = 2**19
# The acts whose target is an envelope. Others name one in their details.
ON_AN_ENVELOPE = ("evidence.upload", "deletion.sign")
RESTORE = "Only `apeportal restore` of an earlier backup mends this."
PUT_BACK = "Copy its file back from a backup, or run `apeportal recover store --lost` and import it again."
GIVE_UP = "Put the file back, or run `apeportal recover store --lost`."

Progress = Callable[[int], None]


def _run_reindex(workspace: Workspace) -> str:
    return f"Run `apeportal reindex --workspace {workspace}`."


def _envelope_problems(workspace: Workspace, statement: Statement) -> Iterator[str]:
    if not statement.envelopes.all():
        yield f"The envelope of statement {statement.digest} was removed. Upload it again."
    expected = statement.digest, statement.payload_type
    for stored in statement.envelopes.all():
        if (envelope := reindex.parse_stored(stored)) is None:
            yield f"Envelope {stored.digest} was changed. {RESTORE}"
        elif (envelope.statement_digest, storable(envelope.payload_type)) != expected:
            problem = f"The statement stored for envelope {stored.digest} is not the one that it carries."
            yield f"{problem} {_run_reindex(workspace)}"


def _statement_index_problems(workspace: Workspace, ids: list[int]) -> Iterator[str]:
    for found in mismatches.check_statements(workspace, ids):
        problem = f"The index of statement {found.digest} differs from what it says, in: {found.names}."
        if "trust" in found.values:
            problem += " It is stored as {}, but its signatures say {}.".format(*found.values["trust"])
        yield f"{problem} {_run_reindex(workspace)}"


def _evidence_problems(workspace: Workspace, progress: Progress) -> Iterator[str]:
    for batch in with_envelopes(Statement.objects.of(workspace)):
        sound = []
        for statement in batch:
            if found := list(_envelope_problems(workspace, statement)):
                yield from found
            else:
                sound.append(statement)
        for group in groups(sound, ROWS_A_STEP, lambda row: len(row.envelopes.all()[0].body), BYTES_A_STEP):
            yield from _statement_index_problems(workspace, [statement.pk for statement in group])
        progress(len(batch))


def _removed_evidence(workspace: Workspace) -> Iterator[str]:
    for digest in reindex.envelopes_without_statement(workspace).values_list("digest", flat=True):
        yield f"The statement of envelope {digest} was removed. {_run_reindex(workspace)}"
    envelopes = Envelope.objects.of(workspace).filter(statement=OuterRef("statement_id"))
    statements = Statement.objects.of(workspace).filter(pk=OuterRef("statement_id"))
    unfounded = StatementSubject.objects.of(workspace).filter(~Exists(statements), ~Exists(envelopes))
    for subject in unfounded.values_list("subject__value", flat=True).distinct():
        yield f"A statement about {subject} was removed. {RESTORE}"
    name = Case(
        When(action__in=ON_AN_ENVELOPE, then="target"), default=KT("details__evidence"), output_field=TextField()
    )
    named = Entry.objects.of(workspace).annotate(digest=Collate(name, "C"))
    stored = Envelope.objects.of(workspace).filter(digest=OuterRef("digest"))
    lost = named.filter(digest__regex="^[0-9a-f]{64}$").filter(~Exists(stored))
    for sequence, digest in lost.values_list("sequence", "digest"):
        yield f"Envelope {digest}, which trail entry {sequence} names, was removed. Upload it again."


def _sign_off_problems(workspace: Workspace) -> Iterator[str]:
    """Compares each sign-off's row, which pages and reports show, with its statement, which the gate reads."""
    for batch in in_batches(SignOff.objects.of(workspace).select_related("envelope__statement")):
        Statement.share_payloads(row.envelope.statement for row in batch)
        for row in batch:
            said = row.envelope.statement.claims.predicate
            signed = said.get("review"), said.get("decision"), said.get("reason")
            if (row.review_id, row.decision, row.reason) != signed:
                yield f"The sign-off listed for envelope {row.envelope.digest} is not the one signed. {RESTORE}"
    for made in EmergencyException.objects.of(workspace).select_related("envelope__statement"):
        said = made.envelope.statement.claims.predicate
        if (made.review_id, made.reason) != (said.get("review"), said.get("reason")):
            yield f"The exception listed for envelope {made.envelope.digest} is not the one signed. {RESTORE}"


def _key_problems(workspace: Workspace) -> Iterator[str]:
    in_use = TrustedKey.objects.of(workspace).filter(secret__isnull=False, retired_at=None, revoked_at=None)
    for name, concealed in in_use.values_list("name", "secret"):
        if not secrets.opens(concealed or b"", settings.SECRET_KEY):
            problem = f"The root secret does not open signing key {name}."
            yield f"{problem} Run `apeportal trust rotate --workspace {workspace}`."
    if signs_remotely(workspace):
        try:
            require_signer(workspace)
        except SignerAway as outage:
            yield str(outage)


def _log_problem(log: Log) -> str:
    if log.key is None:
        return "Its key is lost from the database."
    try:
        return "" if sha256(body(log)) == log.digest else "The stored copy has another digest."
    except (Damaged, Gone) as error:
        return str(error)


def _stored_log_problems(workspace: Workspace, progress: Progress) -> Iterator[str]:
    present = Log.objects.of(workspace).filter(state=Log.State.PRESENT)
    for batch in in_batches(present.only(*NEEDED_TO_READ, "reader"), LOGS_A_STEP):
        sound = []
        for log in batch:
            if not (problem := _log_problem(log)):
                sound.append(log)
            elif present.filter(pk=log.pk).exists():  # not deleted meanwhile
                yield f"Log {log.digest}: {problem} {PUT_BACK}"
        for found in mismatches.check_logs(workspace, sound):
            problem = f"The index of log {found.digest} differs from its bytes, in: {found.names}."
            yield f"{problem} {_run_reindex(workspace)}"
        for log in misreported(workspace, [log.pk for log in sound]):
            yield f"The findings of log {log.digest} are not those that the rules find. {_run_reindex(workspace)}"
        progress(len(batch))
    awaited = Screening.objects.of(workspace).filter(log=OuterRef("pk"), final=False)
    for digest in present.filter(~Exists(awaited)).values_list("digest", flat=True):
        yield f"Log {digest} has dropped out of the check for findings. {_run_reindex(workspace)}"


def _log_row_problems(workspace: Workspace) -> Iterator[str]:
    logs = Log.objects.of(workspace)
    with writing(workspace):
        kept = logs.filter(state__in=Log.DELETED, key__isnull=False).exclude(pk__in=keys_in_use(workspace))
        needless = list(kept.values_list("digest", "state"))
    for digest, state in needless:
        yield f"Log {digest} was {state}, but its key is still in the database. {RESTORE}"
    for digest in logs.filter(state__in=Log.ABSENT, received_at__isnull=False).values_list("digest", flat=True):
        yield f"Log {digest} was stored once, and is gone without a deletion. Import it again."
    unexplained = logs.filter(
        ~Exists(Deletion.objects.filter(log=OuterRef("pk"))), state__in=Log.DELETED, deletion=None
    )
    for digest, state in unexplained.values_list("digest", "state"):
        yield f"Log {digest} is marked {state}, but there is no record of its deletion. {RESTORE}"
    dangling = Citation.objects.of(workspace).filter(~Exists(logs.filter(pk=OuterRef("log_id"))))
    for digest in dangling.values_list("statement__digest", flat=True).distinct():
        problem = f"A log that statement {digest} cites was removed from the database."
        yield f"{problem} {_run_reindex(workspace)} Then import the log again."


def _session_problems(workspace: Workspace) -> Iterator[str]:
    for batch in in_batches(Log.objects.of(workspace).only("pk"), ROWS_A_STEP):
        for found in mismatches.check_sessions(workspace, [log.pk for log in batch]):
            yield f"Log {found.digest} is listed wrongly, in: {found.names}. {_run_reindex(workspace)}"
    if count := reindex.empty_sessions(workspace).count():
        yield f"Sessions that have lost all their logs: {count:,}. {_run_reindex(workspace)}"


def _repository_problems(workspace: Workspace) -> Iterator[str]:
    """Checks that each repository has its row, through which lists and patterns find its work."""
    rows = Repository.objects.of(workspace).filter(name=Collate(OuterRef("repository"), "C"))
    names = set(reindex.renamed_repositories(workspace).values_list("name", flat=True))
    for model, listed in (
        (StatementSubject, rows.filter(in_evidence=True)),
        (Log, rows),
        (GateRequest, rows.filter(at_gate=True)),
    ):
        unlisted = model.objects.of(workspace).exclude(repository="").filter(~Exists(listed))
        names.update(unlisted.values_list("repository", flat=True).distinct())
    if names:  # only counted, since a name can come from a log, and a job's result is never erased
        yield f"Repositories that are listed wrongly or not at all: {len(names):,}. {_run_reindex(workspace)}"


def _subject_problems(workspace: Workspace) -> Iterator[str]:
    for batch in in_batches(Subject.objects.of(workspace).defer("components"), ROWS_A_STEP):
        for found in mismatches.check_subjects(workspace, [subject.pk for subject in batch]):
            yield f"Commit {found.digest} differs from its evidence, in: {found.names}. {_run_reindex(workspace)}"
        for subject, repository in wrong_verdicts(workspace, batch):
            place = f" in {repository}" if repository else ""
            yield f"The stored verdict on {subject.value}{place} is not what the gate finds. {_run_reindex(workspace)}"


def _event_problems(workspace: Workspace) -> Iterator[str]:
    """Checks the stored events that are in no log: those of an unsealed execution, and late ones."""
    waiting = Delivery.objects.of(workspace).exclude(blob="").exclude(key=None)
    for pk, execution, blob, key in waiting.order_by("pk").values_list("pk", "execution", "blob", "key").iterator():
        try:
            store.get(blob, key or b"")
        except Damaged as error:
            if waiting.filter(pk=pk).exists():  # not sealed or erased meanwhile
                yield f"Events of execution {execution}: {error} {PUT_BACK}"


def _other_file_problems(workspace: Workspace) -> Iterator[str]:
    for model in BLOB_MODELS:
        if model in (Log, Delivery):
            continue
        for owned in blobs_of(model.objects.of(workspace)):
            if owned.is_lost():
                yield f"The stored copy of {owned.description} is lost or changed. {GIVE_UP}"
    for name in ledger.lost_entries(workspace):
        yield f"Ledger entry {name} is lost or changed, so a restore could bring deleted logs back. {GIVE_UP}"


def _lost_envelopes(workspace: Workspace) -> Iterator[tuple[str, list[Checkpoint]]]:
    """Envelopes that a sync once read and the portal no longer has. No sync fetches them again, so this does."""
    for connection in Connection.objects.of(workspace):
        lost = connection.copies.filter(refusal="", path__contains=F("digest")).filter(path__contains=EVIDENCE)
        for model in (Envelope, Log):
            lost = lost.filter(~Exists(model.objects.of(workspace).filter(digest=OuterRef("digest"))))
        for path, digest in lost.exclude(digest="").values_list("path", "digest"):
            try:
                envelope = parse_envelope(connection.open().fetch(path))
            except Invalid:
                continue  # a file of several envelopes, each of which is stored under its own digest
            except Refusal:
                envelope = None
            if envelope and Statement.objects.of(workspace).filter(digest=envelope.statement_digest).exists():
                continue
            problem = (
                f"Envelope {digest}, which was read from registry {connection.name}, was removed. Upload it again."
            )
            yield problem, list(read_checkpoints(workspace, [envelope] if envelope else []))


def problems(
    workspace: Workspace, checkpoints: Iterable[Checkpoint] = (), progress: Progress = lambda checked: None
) -> Iterator[str]:
    """Runs every check, and yields each problem in words.

    `checkpoints` are those kept outside the portal. `progress` gets the size of each batch that was checked.
    """
    for problem in chain_problems(workspace):
        yield f"{problem} {RESTORE}"
    outside = list(checkpoints)
    for problem, published in _lost_envelopes(workspace):
        outside += published
        yield problem
    for problem in checkpoint_problems(workspace, outside):
        yield f"{problem} If a restore did this, run `apeportal trail accept-break --workspace {workspace}`."
    yield from _key_problems(workspace)
    yield from _evidence_problems(workspace, progress)
    yield from _removed_evidence(workspace)
    yield from _sign_off_problems(workspace)
    yield from _stored_log_problems(workspace, progress)
    yield from _log_row_problems(workspace)
    yield from _session_problems(workspace)
    yield from _repository_problems(workspace)
    yield from _subject_problems(workspace)
    yield from (f"{found} {_run_reindex(workspace)}" for found in release_differences(workspace))
    yield from _event_problems(workspace)
    yield from (f"{found} {_run_reindex(workspace)}" for found in activity_differences(workspace))
    yield from _other_file_problems(workspace)


@dataclass
class Audit:
    # At most LISTED_PROBLEMS of them.
    problems: list[str]
    count: int
    checked: dict[str, int]


def audit(actor: Actor, checkpoints: Iterable[Checkpoint] = (), progress: Progress = lambda checked: None) -> Audit:
    """Checks the workspace, and records the outcome in the trail."""
    actor.require(*TRAIL_READERS)
    workspace = actor.workspace
    checked = {
        "envelopes": Envelope.objects.of(workspace).count(),
        "logs": Log.objects.of(workspace).filter(state=Log.State.PRESENT).count(),
        "trail_entries": Entry.objects.of(workspace).count(),
    }
    found = problems(workspace, checkpoints, progress)
    listed = list(itertools.islice(found, LISTED_PROBLEMS))
    count = len(listed) + sum(1 for _ in found)
    record(actor, "audit.run", problems=count, **checked)
    return Audit(listed, count, checked)


def mend_index(actor: Actor, progress: Callable[[reindex.Reindexed], object]) -> reindex.Reindexed:
    """Derives the index again. Findings and verdicts follow as they are needed."""
    done = reindex.reindex(actor, progress, after_rereading=queue_again)
    rebuild_activity(actor.workspace)
    with actor.acting():
        asked = GateRequest.objects.of(actor.workspace).values_list("repository", flat=True).distinct()
        note_repositories(actor.workspace, asked, at_gate=True)
        rebuild_releases(actor.workspace)
        discard_verdicts(actor.workspace)
    record(actor, "reindex", logs=done.logs, statements=done.statements, damaged=len(done.damaged))
    return done


def audit_job(job: Job) -> Json:
    found = audit(job.actor, progress=lambda checked: job.progress(job.done + checked))
    return {"problems": found.problems[:KEPT_PROBLEMS], "count": found.count}


def latest_audit_job(workspace: Workspace) -> Job | None:
    return jobs_of(workspace, audit_job).order_by("pk").last()


def start_audit(actor: Actor) -> Job:
    with actor.acting(*TRAIL_READERS):
        job = latest_audit_job(actor.workspace)
        return job if job and not job.is_finished else start_job(actor, "Audit of the stored record", audit_job)
