"""Placing and releasing legal holds, and setting and ending retention rules."""

from collections.abc import Sequence
from datetime import date, timedelta

import msgspec
from django.utils import timezone

from apeportal.accounts.credentials import PasskeyAnswer, confirm
from apeportal.core.text import storable
from apeportal.db.sight import seeing, whole
from apeportal.errors import Conflict, Forbidden, Invalid, NotFound
from apeportal.jobs.models import Job
from apeportal.jobs.runner import start_job
from apeportal.trail.chain import record
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.patterns import read_pattern, read_patterns
from evidence.formats.values import Json, sha256
from evidence.records.process_types import check_process_type
from reviews.retention.erasure.search import start_returning
from reviews.retention.expiry import due, rules_in_force
from reviews.retention.holds import FLOOR_MONTHS, covered, kept_for_long
from reviews.retention.inputs import LONGEST_NAME, read_digests, write_reason
from reviews.retention.keeping_ledger import note_hold, note_rules
from reviews.retention.models import Hold, Rule
from reviews.retention.registry_copies import count_erasable_copies

# Who may place and release holds.
HOLDERS = (Role.AUDITOR, Role.COMPLIANCE)
# Who may see the rules, and the lists of deleted and restricted logs.
OVERSEERS = (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)
MOST_MONTHS = 1200
LISTED = 100
SOON = timedelta(days=30)
PREVIEW_LASTS = timedelta(days=1)
PENDING = (Rule.State.DRAFT, Rule.State.ENDING)


def _placed_with(actor: Actor, key: str, terms: Json) -> Hold | None:
    placings = Entry.objects.of(actor.workspace).filter(action="hold.place", actor=actor.name)
    if (entry := placings.filter(details__key=key).first()) is None:
        return None
    hold = Hold.objects.of(actor.workspace).filter(pk=int(entry.target), released_at=None, **terms).first()
    if hold is None:
        raise Conflict(f"That Idempotency-Key placed hold {entry.target}, which differs or has been released.")
    return hold


def place_hold(
    actor: Actor,
    reason: str,
    logs: Sequence[str] = (),
    subjects: Sequence[str] = (),
    repositories: Sequence[str] = (),
    first_day: date | None = None,
    last_day: date | None = None,
    due_on: date | None = None,
    idempotency_key: str = "",
) -> Hold:
    """Keeps the sessions of these logs and commits, and of these repositories within the period, from deletion.

    Only its key marks a retry: the same words may be about another case, whose hold must outlast the first.
    """
    actor.require(*HOLDERS)
    scope = {
        "logs": read_digests(logs, "log", "sha256"),
        "subjects": read_digests(subjects, "subject"),
        "repositories": sorted(read_patterns(filter(str.strip, repositories))),
        "first_day": first_day,
        "last_day": last_day,
    }
    if not any(scope.values()):
        raise Invalid("Say what the hold covers: logs, commits, repositories or a period.")
    if first_day and last_day and last_day < first_day:
        raise Invalid("The period ends before it starts.")
    with actor.acting(*HOLDERS, on=()):
        key = sha256(idempotency_key.encode()) if idempotency_key else ""
        if key and (first_try := _placed_with(actor, key, scope | {"due_on": due_on})):
            return first_try
        note = write_reason(actor.workspace, reason)
        hold = Hold.objects.create(workspace=actor.workspace, reason=note, placed_by=actor.name, due_on=due_on, **scope)
        if not actor.may_on([hold], *HOLDERS):
            note.destroy()
            raise NotFound("A hold of yours can cover only your repositories, and the logs and commits that you see.")
        record(actor, "hold.place", hold.pk, **{name: value for name, value in (scope | {"key": key}).items() if value})
        note_hold(actor.workspace, hold)
    return hold


def _require_all_seen(actor: Actor, hold: Hold) -> None:
    """A limited person cannot undo what somebody else did to keep a session that they cannot read."""
    if hold.placed_by == actor.name or (sight := actor.sight(*HOLDERS)) is None:
        return
    with seeing(sight):
        seen = covered(actor.workspace, [hold]).count()
    with whole():
        if covered(actor.workspace, [hold]).count() > seen:
            raise Forbidden("It also keeps a session beyond your limit. Ask whoever placed it to release it.")


def release_hold(actor: Actor, hold: Hold, reason: str, credential: str | PasskeyAnswer) -> None:
    """Ends a hold. The next sweep may delete what it kept, so this takes the person's credential."""
    actor.require(*HOLDERS)
    confirm(actor, credential)
    _require_all_seen(actor, hold)
    with actor.acting(*HOLDERS, on=[hold]):
        hold.refresh_from_db()
        if hold.released_at:
            raise Conflict("This hold has already been released.")
        hold.release_reason = write_reason(actor.workspace, reason)
        hold.released_by = actor.name
        hold.released_at = timezone.now()
        hold.save()
        record(actor, "hold.release", hold.pk)
        note_hold(actor.workspace, hold)
        start_returning(actor)


class RulePreview(msgspec.Struct):
    """What a change to a rule would do. Its job stores this as its result."""

    # The logs that the next sweep would delete, their size, and their copies in registries.
    logs: int = 0
    bytes: int = 0
    copies: int = 0
    # The logs that holds and requests keep, and those that fall due soon.
    held: int = 0
    soon: int = 0
    # The ids of the rules that were in force.
    basis: list[int] = []
    # The digests of the first logs that would be deleted.
    listed: list[str] = []

    @classmethod
    def from_result(cls, result: Json) -> "RulePreview":
        return msgspec.convert(result, cls)


def preview(job: Job) -> Json:
    """The job that counts what the next sweep would delete after a change to a rule, under all the rules together."""
    workspace = job.workspace
    now = timezone.now()
    rule = Rule.objects.of(workspace).find(pk=job.arguments["rule"])
    in_force = rules_in_force(workspace)
    after = [other for other in in_force if other != rule]
    if rule.state == Rule.State.DRAFT:
        after.append(rule)
    found = RulePreview(basis=[other.pk for other in in_force])
    for batch in due(workspace, after, now + SOON):
        kept = kept_for_long(workspace, list(batch))
        going = [log for log, expiry in batch.items() if expiry.at <= now and log not in kept]
        found.logs += len(going)
        found.bytes += sum(log.size for log in going)
        found.copies += count_erasable_copies(workspace, [log for log in going if batch[log].removes_copies])
        found.held += len(kept)
        found.soon += len(batch) - len(going) - len(kept)
        found.listed += [log.digest for log in going[: LISTED - len(found.listed)]]
        job.progress(found.logs)
    return msgspec.to_builtins(found)


def _start_preview(actor: Actor, rule: Rule) -> None:
    rule.preview = start_job(actor, f"Preview of retention rule {rule.pk}", preview, rule=rule.pk)
    rule.save()


def draft_rule(
    actor: Actor, months: int, repository: str = "", process_type: str = "", removes_copies: bool = False
) -> Rule:
    """Saves a rule as a draft, and starts its preview. Deletes nothing."""
    with actor.acting(Role.COMPLIANCE):
        if not FLOOR_MONTHS <= months <= MOST_MONTHS:
            raise Invalid(f"A rule keeps logs for {FLOOR_MONTHS} to {MOST_MONTHS:,} calendar months.")
        if len(process_type) > LONGEST_NAME:
            raise Invalid(f"A process type has up to {LONGEST_NAME} characters.")
        if process_type.strip():
            check_process_type(actor.workspace, storable(process_type))
        rule = Rule.objects.create(
            workspace=actor.workspace,
            months=months,
            removes_copies=removes_copies,
            repository=read_pattern(repository) if repository.strip() else "",
            process_type=storable(process_type).strip().lower(),
            set_by=actor.name,
        )
        _start_preview(actor, rule)
        record(actor, "retention.draft", rule.pk)
    return rule


def preview_change(actor: Actor, rule: Rule) -> None:
    """Previews a draft again, or what ending a rule in force would do."""
    with actor.acting(Role.COMPLIANCE):
        rule.refresh_from_db()
        if rule.state == Rule.State.ENDED:
            raise Conflict("This rule has ended.")
        if rule.state == Rule.State.ACTIVE:
            rule.state = Rule.State.ENDING
        _start_preview(actor, rule)
        record(actor, "retention.preview", rule.pk, state=rule.state)


def _require_pending(rule: Rule) -> None:
    rule.refresh_from_db()
    if rule.state not in PENDING:
        raise Conflict(f"This rule is {rule.state}, and no change to it is waiting.")


def confirm_change(actor: Actor, rule: Rule) -> None:
    """Puts a draft in force, or ends a rule, once its preview has finished and is still true."""
    with actor.acting(Role.COMPLIANCE):
        _require_pending(rule)
        job = rule.preview
        now = timezone.now()
        if job is None or job.state != Job.State.DONE:
            raise Conflict("A change takes effect only once its preview has finished.")
        in_force = [other.pk for other in rules_in_force(actor.workspace)]
        previewed = RulePreview.from_result(job.result)
        if previewed.basis != in_force or job.created_at < now - PREVIEW_LASTS:
            raise Conflict("The preview is over a day old, or other rules have changed since. Preview it again.")
        starting = rule.state == Rule.State.DRAFT
        if starting:
            rule.state = Rule.State.ACTIVE
            rule.started_at = now
            rule.set_by = actor.name
        else:
            rule.state = Rule.State.ENDED
            rule.ended_at = now
        rule.save()
        scope = {"months": rule.months, "repository": rule.repository, "process_type": rule.process_type}
        if rule.removes_copies:
            scope["removes_copies"] = True
        record(actor, "retention.start" if starting else "retention.end", rule.pk, due=previewed.logs, **scope)
        note_rules(actor.workspace, now)


def abandon_change(actor: Actor, rule: Rule) -> None:
    """Deletes a draft, or leaves in force a rule that was to end."""
    with actor.acting(Role.COMPLIANCE):
        _require_pending(rule)
        record(actor, "retention.abandon", rule.pk)
        if rule.state == Rule.State.DRAFT:
            rule.delete()
        else:
            Rule.objects.filter(pk=rule.pk).update(state=Rule.State.ACTIVE)
