"""Carrying out an approved erasure. Start reading at `carry_out`.

Each step commits on its own and is safe to repeat, so a killed run can be resumed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

import msgspec
from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.core.budget import OverBudget
from apeportal.db.locks import exclusively
from apeportal.errors import Invalid, NotFound, Refusal
from apeportal.jobs.models import GIVEN_UP, Job
from apeportal.jobs.parts import spread
from apeportal.jobs.runner import describe_crash
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.storage.cipher import Damaged
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import Resource, portal_predicate
from evidence.formats.values import Json, timestamp
from evidence.records.keys import sign_evidence, store_issued
from evidence.records.logs import analyse, staging, store_logs
from evidence.records.models import Copy, Log
from evidence.records.prepared import prepare_log
from evidence.records.sessions import join
from evidence.runtime.models import Execution
from evidence.sync.models import Drift
from reviews.retention import ledger
from reviews.retention.deletion import destroy, finish_reading, reapply_ledger, remove_bodies
from reviews.retention.deletion_records import lacks_record, sign_deletions, sign_leftovers, sign_without_logs
from reviews.retention.erasure.elsewhere import find_traces
from reviews.retention.erasure.executions import events_rows, list_late_events
from reviews.retention.erasure.grounds import ON_REQUEST
from reviews.retention.erasure.mentions import Closeness, mentions_any
from reviews.retention.erasure.preview import keep_tally
from reviews.retention.erasure.redaction import redact
from reviews.retention.erasure.search import is_unfinished, mentioning, return_waiting
from reviews.retention.erasure.unlisted import other_snapshots
from reviews.retention.holds import cited_as, kept_by
from reviews.retention.models import Deletion, Erasure, Item, Redaction, Restriction
from reviews.retention.registry_copies import NEVER_ASKED, PENDING, REFUSED, delete_copies
from reviews.retention.restrictions import impose
from reviews.retention.successors import Marks, marks_of
from reviews.retention.vacuum import note_residue, purge

REDACTION = portal_predicate("redaction")
State = Erasure.State
# An OCI registry never shows that it has cleaned up, so asking has to end.
CLEAN_UP_WATCHED = timedelta(days=30)
# The logs that are deleted in one transaction, under one check of the holds.
BATCH = 200
Progress = Callable[[int, int], None]


def store_redacted_copy(actor: Actor, erasure: Erasure, log: Log) -> bool:
    """Stores a redacted copy of a log, with a signed link to it. False if it cannot be redacted. Safe to repeat."""
    workspace = actor.workspace
    try:
        data = analyse(log, redact, erasure.mentions, erasure.redacted_kinds)
    except (Invalid, NotFound, Damaged, OverBudget):
        return False
    copy = prepare_log(data)
    redactions = Redaction.objects.of(workspace)
    if Log.objects.of(workspace).filter(digest=copy.digest, state__in=Log.DELETED).exists():
        return False
    if not mentions_any(log.repository, erasure.mentions):
        copy.facts.repository = log.repository
    if redactions.filter(original=log.digest, copy=copy.digest).exists():
        return True
    predicate = {
        "time": timestamp(timezone.now()),
        "request": str(erasure.uuid),
        "approvers": erasure.approvers,
        "original": {"sha256": log.digest},
        "redacted": {"sha256": copy.digest},
    }
    subjects = [Resource("", {"sha256": digest}) for digest in (log.digest, copy.digest)]
    signed = sign_evidence(workspace, REDACTION, subjects, predicate)
    with staging(actor, [copy]) as staged:
        if not redactions.filter(original=log.digest, copy=copy.digest).exists():
            statement = store_issued(workspace, signed)
            first = cited_as(workspace, [log])[log]
            redactions.create(
                workspace=workspace, original=log.digest, copy=copy.digest, first=first.digest, statement=statement
            )
            store_logs(actor, staged)
            join(workspace, [log.digest, copy.digest])  # the copy's session id may have been redacted
            record(actor, "log.redact", log.digest, copy=copy.digest)
    return True


def _why_kept(erasure: Erasure, keeper: str | None) -> str:
    """Why an approved log must stay after all, or "". A legal ground overrides the floor, but never a hold."""
    if keeper == Item.Kept.FLOOR and erasure.cited_ground:
        return ""
    return keeper or ""


def _still_to_delete(erasure: Erasure) -> QuerySet[Item]:
    approved = erasure.items.filter(approved=True, kept="")
    return approved.exclude(log__state__in=Log.DELETED).select_related("log").order_by("log")


def _make_copies(actor: Actor, erasure: Erasure, items: Sequence[Item]) -> None:
    """Stores the redacted copies. Each is committed before its original is deleted, so that no crash loses both."""
    keepers = kept_by(actor.workspace, [item.log for item in items])
    for item in items:
        if not _why_kept(erasure, keepers[item.log]) and not store_redacted_copy(actor, erasure, item.log):
            with actor.acting():
                _still_to_delete(erasure).filter(pk=item.pk).update(kept=Item.Kept.UNREDACTABLE)
                impose(actor, [item.log], Restriction.Cause.REQUEST)


def _named_in_paths(erasure: Erasure, items: Sequence[Item]) -> set[str]:
    """The digests of the logs and altered copies that lie at a path which mentions the person."""
    digests = [digest for item in items for digest in (item.log.digest, *item.strays)]
    paths = Copy.objects.of(erasure.workspace).filter(digest__in=digests).values_list("digest", "path")
    overwritten = Drift.objects.of(erasure.workspace).filter(expected__in=digests).values_list("expected", "path")
    return {digest for digest, path in (*paths, *overwritten) if mentions_any(path, erasure.mentions)}


def _as_deleted(erasure: Erasure, item: Item, marks: Marks, *, under_floor: bool, named: set[str]) -> ledger.DeletedLog:
    state = Log.State.REDACTED if item.choice == Item.Choice.REDACT else Log.State.ERASED
    return ledger.DeletedLog(
        digest=item.log.digest,
        state=state.value,
        cause=Deletion.Cause.ERASURE.value,
        ground=erasure.cited_ground or ON_REQUEST,
        approvers=erasure.approvers,
        under_floor=under_floor,
        strays=item.strays,
        named_in_path=not named.isdisjoint([item.log.digest, *item.strays]),
        session_mark=marks.session,
        opening_mark=marks.opening,
        opening_events=marks.opening_events,
        started_at=marks.started_at,
    )


def _erase_batch(actor: Actor, erasure: Erasure, batch: list[Item]) -> None:
    """Deletes these logs, unless something keeps them now. All reading is done before the write lock is taken."""
    workspace = actor.workspace
    terms = erasure.mentions
    _make_copies(actor, erasure, [item for item in batch if item.choice == Item.Choice.REDACT])
    finish_reading(workspace, [item.log for item in batch])
    marks = {item.pk: marks_of(item.log, terms) for item in batch}
    named = _named_in_paths(erasure, batch)
    with actor.acting():
        items = list(_still_to_delete(erasure).filter(pk__in=[item.pk for item in batch]))
        keepers = kept_by(workspace, [item.log for item in items])
        redactions = Redaction.objects.of(workspace).filter(original__in=[item.log.digest for item in items])
        copied = set(redactions.values_list("original", flat=True))
        staying = defaultdict(list)
        deleted = []
        for item in items:
            keeper = keepers[item.log]
            if why := _why_kept(erasure, keeper):
                staying[why].append(item.pk)
            elif item.choice == Item.Choice.REDACT and item.log.digest not in copied:
                continue  # it was still held when the copies were made, so the next batch copies it
            else:
                deleted.append(_as_deleted(erasure, item, marks[item.pk], under_floor=bool(keeper), named=named))
        for why, ids in staying.items():
            Item.objects.filter(pk__in=ids).update(kept=why, approved=False)
        if deleted:
            if any(mentions_any(item.log.owner, terms) for item in items):
                note_residue(workspace, Log)
            destroy(actor, ledger.Entry(request=erasure.uuid, logs=deleted))
            record(actor, "erasure.delete", erasure.pk, logs=[log.digest for log in deleted])
    remove_bodies(workspace, Log.objects.filter(pk__in=[item.log_id for item in batch]))


def _restrict_latecomers(actor: Actor, erasure: Erasure) -> None:
    """Lists and restricts the logs that arrived after the search, since nobody has approved deleting them."""
    late = dict.fromkeys(other_snapshots(erasure), 0)
    if erasure.mentions:
        arrived = Log.objects.of(actor.workspace).filter(received_at__gt=erasure.searched_at or erasure.created_at)
        found = mentioning(erasure, arrived.filter(erasure.lacks()), [])
        late |= {log: hit.count for log, hit in found if hit.closest == Closeness.WHOLE}
    stays = {"source": Item.Source.LATE, "choice": Item.Choice.KEEP, "kept": Item.Kept.LATE}
    with actor.acting():
        Item.objects.bulk_create(
            Item(workspace=actor.workspace, erasure=erasure, log=log, matches=count, **stays)
            for log, count in late.items()
        )
        impose(actor, late, Restriction.Cause.REQUEST)


def _shares(erasure: Erasure, rows: QuerySet[Item] | QuerySet[Deletion]) -> Iterator[Json]:
    """Cuts the rows into ranges of their logs' ids, one for each worker's turn."""
    for ids in batches(rows.order_by("log").values_list("log", flat=True).iterator(), settings.PART_SIZE):
        yield {"erasure": erasure.pk, "logs": [ids[0], ids[-1]], "count": len(ids)}


def erase_share(actor: Actor, share: Json) -> int:
    """Deletes one share of the request's logs in the portal. Runs on any worker."""
    erasure = Erasure.objects.get(pk=share["erasure"])
    while batch := list(_still_to_delete(erasure).filter(log__id__range=share["logs"])[:BATCH]):
        _erase_batch(actor, erasure, batch)
    return share["count"]


def _worth_asking() -> Q:
    """A condition for deletions whose copies outside the portal are worth asking about."""
    return NEVER_ASKED | REFUSED | (PENDING & Q(erasure__ran_at__gt=timezone.now() - CLEAN_UP_WATCHED))


def erase_share_outside(actor: Actor, share: Json) -> None:
    """Deletes one share of the copies in registries. Runs on any worker."""
    deletions = Deletion.objects.filter(erasure=share["erasure"], log__id__range=share["logs"])
    delete_copies(actor, deletions if share["settled_too"] else deletions.filter(_worth_asking()))


def _erase_events(actor: Actor, erasure: Erasure) -> None:
    """Erases the approved execution events, unless they have changed or something keeps them now."""
    approved = erasure.outstanding_events().filter(approved=True)
    with actor.acting():
        executions = Execution.objects.filter(pk__in=approved.values("execution"))
        list(executions.select_for_update().order_by("pk"))  # so that no event arrives between the check and the end
        going = []
        for row in events_rows(erasure, approved):
            why = Item.Kept.LATE if row.has_changed else _why_kept(erasure, row.kept_by)
            approved.filter(pk=row.item.pk).update(kept=why, approved=not why, erased=not why)
            if not why:
                going.append(row.item.execution_id)
        if going:
            destroy(actor, ledger.Entry(request=erasure.uuid, executions=going))


def _erase_in_portal(actor: Actor, erasure: Erasure, progress: Progress) -> None:
    """Deletes the approved logs and execution events, and then what mentions the person elsewhere."""
    total = erasure.items.count()
    done = total - _still_to_delete(erasure).count()
    for count in spread(actor, erase_share, _shares(erasure, _still_to_delete(erasure))):
        done = min(done + count, total)
        progress(done, total)
    # The request takes over its expired logs, since expiry left their copies in the registries.
    expired = erasure.items.filter(log__state=Log.State.EXPIRED, approved=True)
    Deletion.objects.filter(log__in=expired.values("log"), erasure=None).update(erasure=erasure, record=None)
    entry = ledger.Entry(request=erasure.uuid)
    survey = erasure.survey
    if erasure.mentions:
        _erase_events(actor, erasure)
        list_late_events(erasure)
        entry, survey = find_traces(erasure, survey, approved_only=True)
        survey = msgspec.structs.replace(survey, went=dict(Counter(erasure.went) + Counter(survey.going)))
    _restrict_latecomers(actor, erasure)  # after the executions, one of which may have become a log meanwhile
    entry.ends_as = State.INCOMPLETE.value  # if the entry is reapplied, `follow_up` finishes the request
    with actor.acting():
        destroy(actor, entry)
        Erasure.objects.filter(pk=erasure.pk).update(state=erasure.state, survey_json=msgspec.to_builtins(survey))


def _erase_outside_and_sign(actor: Actor, erasure: Erasure, *, settled_too: bool) -> None:
    """Deletes the copies in registries, vacuums, signs and concludes. `settled_too` asks about every copy again."""
    deletions = erasure.deletions.all()
    remove_bodies(actor.workspace, Log.objects.filter(pk__in=deletions.values("log")))
    shares = _shares(erasure, deletions if settled_too else deletions.filter(_worth_asking()))
    for _ in spread(actor, erase_share_outside, (share | {"settled_too": settled_too} for share in shares)):
        pass
    purged = purge()
    sign_deletions(actor, deletions)
    # A log keeps its file, and so is not signed for, until the logs that begin with it have new ones.
    is_signed = not deletions.filter(record=None).exists()
    keep_tally(erasure)
    revision = erasure.revision

    def is_ours() -> bool:
        erasure.refresh_from_db()
        return erasure.revision == revision and erasure.state in (State.RUNNING, State.INCOMPLETE, State.DONE)

    if is_signed and is_ours() and lacks_record(erasure):
        sign_without_logs(actor, erasure)
    with actor.acting():
        if is_ours():
            _conclude(actor, erasure, is_clean=purged and is_signed and not deletions.filter(REFUSED).exists())


def _conclude(actor: Actor, erasure: Erasure, *, is_clean: bool) -> None:
    """Leaves the request done or incomplete. One that waits keeps its terms. Call under the write lock."""
    waiting = bool(erasure.reason.key) and is_unfinished(erasure)
    if not waiting and erasure.reason.key:
        destroy(actor, ledger.Entry(request=erasure.uuid, blobs=erasure.private_blobs()))
    state = State.DONE if is_clean and not waiting else State.INCOMPLETE
    if (state, waiting) != (erasure.state, erasure.waiting):
        Erasure.objects.filter(pk=erasure.pk).update(state=state, waiting=waiting)
        record(actor, "erasure.finish", erasure.pk, state=state, deleted=erasure.deletions.count())
        text = "Some of it has to be kept for now. It comes back for approval when it can go on." if waiting else ""
        notify(
            actor.workspace,
            Topic.RETENTION,
            f"Erasure request {erasure.pk} is {state}",
            text,
            erasure.get_absolute_url(),
        )


def _run(actor: Actor, pk: int, progress: Progress = lambda done, total: None, *, settled_too: bool = False) -> None:
    with exclusively(f"erasure {pk}", wait=True):
        try:
            reapply_ledger(actor.workspace)
            erasure = Erasure.objects.get(pk=pk)
            if erasure.ran_at is None and erasure.state in (State.RUNNING, State.INCOMPLETE):
                _erase_in_portal(actor, erasure, progress)
            _erase_outside_and_sign(actor, erasure, settled_too=settled_too)
        except Exception:
            Erasure.objects.filter(pk=pk, state=State.RUNNING).update(state=State.INCOMPLETE)
            raise


def carry_out(job: Job) -> None:
    """The job that runs an approved erasure, or retries one."""
    _run(job.actor, job.arguments["erasure"], job.progress, settled_too=True)
    if job.arguments.get("retry"):
        return_waiting(job.workspace)


def follow_up(workspace: Workspace) -> None:
    """Retries what failed, looks again at what awaits a registry's clean-up, and finishes what a restore undid."""
    actor = Actor.portal(workspace)
    reapply_ledger(workspace)
    remove_bodies(
        workspace, Log.objects.filter(pk__in=Deletion.objects.of(workspace).filter(record=None).values("log"))
    )
    erased = Deletion.objects.of(workspace).exclude(cause=Deletion.Cause.RETENTION, erasure=None)
    worth_asking = erased.filter(_worth_asking())
    waiting = Q(state=State.INCOMPLETE) | Q(pk__in=worth_asking.values("erasure")) & ~Q(state=State.RUNNING)
    # One that kept killing its worker would do so here too. It waits for an officer to retry it.
    given_up = Q(job__error=GIVEN_UP)
    for pk in Erasure.objects.of(workspace).filter(waiting).exclude(given_up).values_list("pk", flat=True):
        try:
            _run(actor, pk)
        except (Refusal, OSError) as error:
            describe_crash(f"Erasure request {pk}", error)
    delete_copies(actor, worth_asking.filter(erasure=None))
    purge()
    return_waiting(workspace)
    sign_leftovers(actor)
