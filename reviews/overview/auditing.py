"""Checking again everything that is stored: envelopes, log bodies, executions' events and the trail."""

from collections.abc import Callable, Iterable, Iterator

from django.db.models import Case, Exists, F, OuterRef, TextField, When
from django.db.models.fields.json import KT
from django.db.models.functions import Collate

from apeportal.batching import in_batches
from apeportal.errors import Invalid, Refusal
from apeportal.jobs.models import Job
from apeportal.jobs.running import start_job
from apeportal.text import storable
from apeportal.trail.chain import TRAIL_READERS, chain_problems, record
from apeportal.trail.models import Entry
from apeportal.vault import store
from apeportal.vault.cipher import Damaged
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.locks import writing
from apeportal.workspaces.models import Workspace
from evidence.formats.dsse import parse_envelope
from evidence.formats.values import Json, sha256
from evidence.records.logs import body
from evidence.records.models import About, Citation, Envelope, Log, Statement
from evidence.records.standing import Keyring
from evidence.records.statements import SUMMED_UP, judge_afresh, with_envelopes
from evidence.registries.protocol import EVIDENCE
from evidence.retention.models import Deletion
from evidence.runtime.models import Delivery
from evidence.sync.models import Connection
from reviews.reports.checkpoints import Checkpoint, checkpoint_problems, read_checkpoints

KEPT_PROBLEMS = 200
LOGS_A_STEP = 500
KEY_CHANGED = "Its key was changed."
# The acts whose target is an envelope. Others name one in their details.
ON_AN_ENVELOPE = ("evidence.upload", "deletion.sign")

Progress = Callable[[int], None]


def _statement_problems(statement: Statement, keyring: Keyring) -> list[str]:
    found = [] if statement.envelopes.all() else [f"The envelope of statement {statement.digest} was removed."]
    for stored in statement.envelopes.all():
        try:
            envelope = parse_envelope(bytes(stored.body))
        except Invalid:
            envelope = None
        if envelope is None or envelope.digest != stored.digest:
            found.append(f"Envelope {stored.digest} was changed.")
        elif (envelope.statement_digest, envelope.payload) != (statement.digest, bytes(statement.payload)):
            found.append(f"The statement stored for envelope {stored.digest} is not the one that it carries.")
    if found:
        return found
    claims, standing = statement.claims, statement.standing
    said: Json = {name: storable(getattr(claims, name)) for name in SUMMED_UP}
    said |= {"kind": claims.kind, "started_at": claims.started_at, "ended_at": claims.ended_at}
    if any(getattr(statement, name) != value for name, value in said.items()):
        found.append(f"The index of statement {statement.digest} differs from what it says.")
    judge_afresh(keyring, statement)
    if statement.standing != standing:
        found.append(
            f"Statement {statement.digest} is held as {standing}, but its signatures say {statement.standing}."
        )
    return found


def _evidence_problems(workspace: Workspace, progress: Progress) -> Iterator[str]:
    statements, keyring = Statement.objects.of(workspace), Keyring(workspace)
    for batch in with_envelopes(statements):
        if suspects := [statement.pk for statement in batch if _statement_problems(statement, keyring)]:
            with writing(workspace):  # a key may have been added or revoked since the audit began
                keyring = Keyring(workspace)
                again = statements.filter(pk__in=suspects).order_by("pk").prefetch_related("envelopes")
                found = [problem for statement in again for problem in _statement_problems(statement, keyring)]
            yield from found
        progress(len(batch))
    orphans = Envelope.objects.of(workspace).filter(~Exists(statements.filter(pk=OuterRef("statement_id"))))
    for digest in orphans.values_list("digest", flat=True):
        yield f"The statement of envelope {digest} was removed."
    unfounded = About.objects.of(workspace).filter(~Exists(statements.filter(pk=OuterRef("statement_id"))))
    for subject in unfounded.values_list("subject__value", flat=True).distinct():
        yield f"A statement about {subject} was removed."
    name = Case(
        When(action__in=ON_AN_ENVELOPE, then="target"), default=KT("details__evidence"), output_field=TextField()
    )
    named = Entry.objects.of(workspace).annotate(digest=Collate(name, "C"))
    held = Envelope.objects.of(workspace).filter(digest=OuterRef("digest"))
    lost = named.filter(digest__regex="^[0-9a-f]{64}$").filter(~Exists(held))
    for sequence, digest in lost.values_list("sequence", "digest"):
        yield f"Envelope {digest}, which trail entry {sequence} names, was removed."


def _log_problem(log: Log) -> str:
    if log.key is None:
        return "Its key is lost from the database."
    try:
        return "" if sha256(body(log)) == log.digest else "The stored copy has another digest."
    except Damaged as error:
        return str(error)
    except ValueError:
        return KEY_CHANGED


def _log_problems(workspace: Workspace, progress: Progress) -> Iterator[str]:
    logs = Log.objects.of(workspace)
    present = logs.filter(state=Log.State.PRESENT).only("digest", "state", "blob", "key")
    for batch in in_batches(present, LOGS_A_STEP):
        for log in batch:
            if (problem := _log_problem(log)) and present.filter(pk=log.pk).exists():  # not deleted meanwhile
                yield f"Log {log.digest}: {problem}"
        progress(len(batch))
    for digest, state in logs.filter(state__in=Log.DELETED, key__isnull=False).values_list("digest", "state"):
        yield f"Log {digest} was {state}, but its key is still in the database."
    for digest in logs.filter(state__in=Log.ABSENT, received_at__isnull=False).values_list("digest", flat=True):
        yield f"Log {digest} was held once, and is gone without a deletion."
    unexplained = logs.filter(
        ~Exists(Deletion.objects.filter(log=OuterRef("pk"))), state__in=Log.DELETED, deletion=None
    )
    for digest, state in unexplained.values_list("digest", "state"):
        yield f"Log {digest} is marked {state}, but there is no record of its deletion."
    dangling = Citation.objects.of(workspace).filter(~Exists(logs.filter(pk=OuterRef("log_id"))))
    for digest in dangling.values_list("statement__digest", flat=True).distinct():
        yield f"A log that statement {digest} cites was removed from the database."


def _event_problems(workspace: Workspace) -> Iterator[str]:
    """Events that are in no log: those of an unsealed execution, and late ones."""
    waiting = Delivery.objects.of(workspace).exclude(blob="").exclude(key=None)
    for pk, execution, blob, key in waiting.order_by("pk").values_list("pk", "execution", "blob", "key").iterator():
        try:
            store.get(blob, key or b"")
        except (Damaged, ValueError) as error:
            if waiting.filter(pk=pk).exists():  # not sealed or erased meanwhile
                yield f"Events of execution {execution}: {error if isinstance(error, Damaged) else KEY_CHANGED}"


def _lost_envelopes(workspace: Workspace) -> Iterator[tuple[str, list[Checkpoint]]]:
    """Envelopes that a sync once read and the portal no longer holds. No sync fetches them again, so this does."""
    for connection in Connection.objects.of(workspace):
        lost = connection.copies.filter(refusal="", path__contains=F("digest")).filter(path__contains=EVIDENCE)
        for model in (Envelope, Log):
            lost = lost.filter(~Exists(model.objects.of(workspace).filter(digest=OuterRef("digest"))))
        for path, digest in lost.exclude(digest="").values_list("path", "digest"):
            try:
                envelope = parse_envelope(connection.open().fetch(path))
            except Invalid:
                continue  # a file of several envelopes, each of which is held under its own digest
            except Refusal:
                envelope = None
            if envelope and Statement.objects.of(workspace).filter(digest=envelope.statement_digest).exists():
                continue
            problem = f"Envelope {digest}, which was read from registry {connection.name}, was removed."
            yield problem, list(read_checkpoints(workspace, [envelope] if envelope else []))


def problems(
    workspace: Workspace, checkpoints: Iterable[Checkpoint] = (), progress: Progress = lambda checked: None
) -> Iterator[str]:
    """`checkpoints` are those kept outside the portal. `progress` hears of each further batch that was checked."""
    yield from chain_problems(workspace)
    outside = list(checkpoints)
    for problem, published in _lost_envelopes(workspace):
        outside += published
        yield problem
    yield from checkpoint_problems(workspace, outside)
    yield from _evidence_problems(workspace, progress)
    yield from _log_problems(workspace, progress)
    yield from _event_problems(workspace)


def audit(actor: Actor, checkpoints: Iterable[Checkpoint] = (), progress: Progress = lambda checked: None) -> Json:
    actor.require(*TRAIL_READERS)
    workspace = actor.workspace
    checked = {
        "envelopes": Envelope.objects.of(workspace).count(),
        "logs": Log.objects.of(workspace).filter(state=Log.State.PRESENT).count(),
        "trail_entries": Entry.objects.of(workspace).count(),
    }
    found = list(problems(workspace, checkpoints, progress))
    record(actor, "audit.run", problems=len(found), **checked)
    return {"problems": found, "checked": checked}


def audit_job(job: Job) -> Json:
    found = audit(job.actor, progress=lambda checked: job.progress(job.done + checked))
    return {"problems": found["problems"][:KEPT_PROBLEMS], "count": len(found["problems"])}


def latest_audit_job(workspace: Workspace) -> Job | None:
    return Job.objects.of(workspace).filter(function=f"{__name__}.{audit_job.__name__}").order_by("pk").last()


def start_audit(actor: Actor) -> Job:
    with actor.acting(*TRAIL_READERS):
        job = latest_audit_job(actor.workspace)
        return job if job and not job.is_finished else start_job(actor, "Audit of the stored record", audit_job)
