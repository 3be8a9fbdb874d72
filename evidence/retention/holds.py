"""Placing and releasing legal holds. The write lock puts each either before or after every batch of a deletion."""

from collections.abc import Sequence
from datetime import date

from django.utils import timezone

from apeportal.accounts.credentials import PasskeyAnswer, confirm
from apeportal.errors import Conflict, Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.repositories import read_patterns
from evidence.retention.inputs import read_digests, write_reason
from evidence.retention.models import Hold
from evidence.retention.rounds import start_returning

HOLDERS = (Role.AUDITOR, Role.COMPLIANCE)


def place_hold(
    actor: Actor,
    reason: str,
    logs: Sequence[str] = (),
    subjects: Sequence[str] = (),
    repositories: Sequence[str] = (),
    first_day: date | None = None,
    last_day: date | None = None,
    due_on: date | None = None,
) -> Hold:
    actor.require(*HOLDERS)
    scope = {
        "logs": read_digests(logs, "log", "sha256"),
        "subjects": read_digests(subjects, "subject"),
        "repositories": sorted(read_patterns(filter(str.strip, repositories))),
        "first_day": first_day,
        "last_day": last_day,
    }
    if not any(scope.values()):
        raise Invalid("Say what the hold covers: logs, subjects, repositories or a period.")
    if first_day and last_day and last_day < first_day:
        raise Invalid("The period ends before it starts.")
    with actor.acting(*HOLDERS):
        note = write_reason(actor.workspace, reason)
        hold = Hold.objects.create(workspace=actor.workspace, reason=note, placed_by=actor.name, due_on=due_on, **scope)
        record(actor, "hold.place", hold.pk, **{name: value for name, value in scope.items() if value})
    return hold


def release_hold(actor: Actor, hold: Hold, reason: str, credential: str | PasskeyAnswer) -> None:
    """The next sweep may delete what the hold kept, so this is a person's act."""
    actor.require(*HOLDERS)
    confirm(actor, credential)
    with actor.acting(*HOLDERS):
        hold.refresh_from_db()
        if hold.released_at:
            raise Conflict("This hold has already been released.")
        hold.release_reason = write_reason(actor.workspace, reason)
        hold.released_by, hold.released_at = actor.name, timezone.now()
        hold.save()
        record(actor, "hold.release", hold.pk)
        start_returning(actor)
