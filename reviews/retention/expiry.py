"""When retention rules let a session go, and the sweep that deletes it then.

A session expires as one: not before its last log is due, by the longest rule that any of its logs could fall under.
Any citation or label can lengthen that. Only verified evidence can rule a longer period out.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from apeportal.core.batching import in_batches
from apeportal.jobs.models import Job
from apeportal.jobs.runner import jobs_of, start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import COMMIT_ALGORITHMS
from evidence.formats.patterns import EVERYTHING, in_scope, matches
from evidence.records.models import Log, TrustedKey
from evidence.records.sessions import whole_sessions
from reviews.retention import ledger
from reviews.retention.deletion import destroy, finish_reading, reapply_ledger, remove_bodies
from reviews.retention.deletion_records import sign_deletions
from reviews.retention.holds import cited_as, counted_from, kept_from_expiry, months_after, process_citations
from reviews.retention.models import Deletion, Rule
from reviews.retention.registry_copies import NEVER_ASKED, REFUSED, delete_copies

BATCH = 500


@dataclass(frozen=True)
class Use:
    """What a log is said to have been for."""

    repository: str = ""
    process_type: str = ""
    verified: bool = False
    # False for a subject such as a support case, which has no repository to name.
    is_commit: bool = True


@dataclass(frozen=True)
class Expiry:
    at: datetime
    months: int
    removes_copies: bool


def rules_in_force(workspace: Workspace) -> list[Rule]:
    return list(Rule.objects.of(workspace).filter(state__in=Rule.IN_FORCE).order_by("pk"))


def _uses(workspace: Workspace, logs: Collection[Log]) -> dict[int, set[Use]]:
    """By log id, what process evidence says of it. A key's word counts only within its repositories."""
    limits = dict(TrustedKey.objects.of(workspace).values_list("pk", "repositories"))
    rows = process_citations(workspace, logs).values_list(
        "log",
        "statement__about__repository",
        "statement__about__algorithm",
        "statement__process_type",
        "statement__valid_signers",
    )
    uses = defaultdict(set)
    for log_id, repository, algorithm, process_type, valid_signers in rows:
        verified = any(in_scope(repository or "", limits[key]) for key in valid_signers)
        uses[log_id].add(Use(repository or "", process_type.lower(), verified, algorithm in COMMIT_ALGORITHMS))
    return uses


def _covers_repository(rule: Rule, repository: str) -> bool:
    return matches(repository, [rule.repository or EVERYTHING])


def _applying(rules: Sequence[Rule], repository: str, process_type: str) -> list[Rule]:
    return [rule for rule in rules if rule.process_type in ("", process_type) and _covers_repository(rule, repository)]


def _could_apply(rule: Rule, log: Log, use: Use) -> bool:
    """Whether verified evidence leaves room for this rule."""
    if use.process_type and rule.process_type not in ("", use.process_type):
        return False
    if use.is_commit and not use.repository:
        return True
    return _covers_repository(rule, use.repository) or _covers_repository(rule, log.repository)


def _rules_by_use(rules: Sequence[Rule], log: Log, own: set[Use], session_uses: set[Use]) -> list[list[Rule]]:
    """The rules for each use that the log has or could have. An empty list stands for one that no rule covers.

    `session_uses` are the verified uses of its session, which stand in if no evidence cites the log itself.
    """
    found = [_applying(rules, use.repository or log.repository, use.process_type) for use in own]
    if log.state != Log.State.PRESENT:
        return found
    if not own:
        found = [
            _applying(rules, log.repository or use.repository, use.process_type) for use in session_uses or [Use()]
        ]
    verified = [use for use in own if use.verified]
    if not verified:
        return [*found, list(rules)]
    return found + [[rule for rule in rules if _could_apply(rule, log, use)] for use in verified]


def _deciding_rules(rules: Sequence[Rule], uses: dict[Log, set[Use]]) -> list[Rule]:
    """For one session's logs, the longest rules of each use. There are none if any use has no rule."""
    verified = {use for use in set().union(*uses.values()) if use.verified}
    deciding = []
    for log, own in uses.items():
        for candidates in _rules_by_use(rules, log, own, verified):
            if not candidates:
                return []
            longest = max(rule.months for rule in candidates)
            deciding += [rule for rule in candidates if rule.months == longest]
    return deciding


def expiries(workspace: Workspace, logs: Collection[Log], rules: Sequence[Rule]) -> dict[Log, Expiry]:
    """When the stored logs of these logs' sessions expire. Those that never do are left out."""
    if not rules:
        return {}
    members = list(whole_sessions(workspace, logs).order_by("pk"))
    originals = cited_as(workspace, members)
    uses = _uses(workspace, set(originals.values()))
    starts = counted_from(workspace, members, unverified_too=True)
    sessions = defaultdict(list)
    for log in members:
        sessions[log.session_id].append(log)

    found = {}
    for session in sessions.values():
        deciding = _deciding_rules(rules, {log: uses[originals[log].pk] for log in session})
        if not deciding:
            continue
        months = max(rule.months for rule in deciding)
        at = months_after(max(starts[log] for log in session), months)
        expiry = Expiry(at, months, all(rule.removes_copies for rule in deciding))
        found.update({log: expiry for log in session if log.state == Log.State.PRESENT})
    return found


def due(workspace: Workspace, rules: Sequence[Rule], by: datetime) -> Iterator[dict[Log, Expiry]]:
    """Yields the logs that will have expired by then, in batches of whole sessions, some empty. Ignores holds."""
    if not rules:
        return
    # The extra day: on 31 August, six months back is some hour of 28 February, and all of that day is due.
    cutoff = by - relativedelta(months=min(rule.months for rule in rules)) + timedelta(days=1)
    stored = Log.objects.of(workspace).filter(state=Log.State.PRESENT)
    # A session is looked at once, by its first stored log.
    firsts = stored.filter(~Exists(stored.filter(session=OuterRef("session"), pk__lt=OuterRef("pk"))))
    # A log with no times of its own is dated by its arrival, but counted from the end of its process.
    for batch in in_batches(firsts.exclude(ended_at__gt=cutoff), BATCH):
        yield {log: expiry for log, expiry in expiries(workspace, batch, rules).items() if expiry.at <= by}


def _expire(actor: Actor, candidates: Sequence[Log]) -> int:
    """Deletes those of the candidates that are still due, and returns how many.

    Sessions, rules and holds may have changed since the batch was read, so all are read again under the lock.
    """
    workspace = actor.workspace
    finish_reading(actor.workspace, candidates)
    with actor.acting():
        found = expiries(workspace, candidates, rules_in_force(workspace))
        now = timezone.now()
        kept = kept_from_expiry(workspace, list(found))
        going = {log: expiry for log, expiry in found.items() if expiry.at <= now and log not in kept}
        deleted = [_as_deleted(log, expiry) for log, expiry in going.items()]
        if deleted:
            destroy(actor, ledger.Entry(logs=deleted))
            record(actor, "retention.expire", logs=[log.digest for log in deleted])
    remove_bodies(workspace, Log.objects.filter(pk__in=[log.pk for log in going]))
    _delete_copies_and_sign(actor)
    return len(deleted)


def _delete_copies_and_sign(actor: Actor, *, retry: bool = False) -> None:
    """Removes the registry copies that are to go, and signs. `retry` also asks again for those that were refused."""
    expired = Deletion.objects.of(actor.workspace).filter(cause=Deletion.Cause.RETENTION)
    waiting = NEVER_ASKED | REFUSED if retry else NEVER_ASKED & Q(record=None)
    delete_copies(actor, expired.filter(waiting, removes_copies=True, erasure=None))
    sign_deletions(actor, expired)


def _as_deleted(log: Log, expiry: Expiry) -> ledger.DeletedLog:
    ground = f"Retention period of {expiry.months} months"
    cause = Deletion.Cause.RETENTION.value
    return ledger.DeletedLog(log.digest, Log.State.EXPIRED.value, cause, ground, removes_copies=expiry.removes_copies)


def sweep(job: Job) -> dict[str, int]:
    """The job that deletes every expired log."""
    actor = job.actor
    workspace = job.workspace
    expired = 0
    reapply_ledger(workspace)
    remove_bodies(workspace, Log.objects.of(workspace))  # what a killed sweep left undone
    _delete_copies_and_sign(actor, retry=True)
    for batch in due(workspace, rules_in_force(workspace), timezone.now()):
        job.progress(expired)
        if batch:
            expired += _expire(actor, list(batch))
    job.progress(expired)
    return {"expired": expired}


def start_sweep(actor: Actor) -> Job:
    return start_job(actor, "Retention sweep", sweep)


def sweep_if_due(workspace: Workspace) -> None:
    """Starts a sweep if a log has expired. Otherwise only retries the copies that registries refused to delete."""
    running = jobs_of(workspace, sweep).filter(state__in=Job.UNFINISHED)
    if running.exists():
        return
    actor = Actor.portal(workspace)
    batches = due(workspace, rules_in_force(workspace), timezone.now())
    if any(batch.keys() - kept_from_expiry(workspace, list(batch)) for batch in batches):
        start_sweep(actor)
    else:
        _delete_copies_and_sign(actor, retry=True)
