"""Restricting stored logs from being read, and lifting that."""

from collections.abc import Collection

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.trail.chain import record
from apeportal.workspaces import journal
from apeportal.workspaces.actors import Actor, Role
from evidence.records.models import Log
from reviews.retention.models import Erasure, Restriction


class RestrictionEntry(journal.Entry):
    logs: list[str]
    # None if their restrictions were lifted.
    cause: str | None


def _note(actor: Actor, digests: Collection[str], cause: str | None) -> None:
    entry = RestrictionEntry(sorted(digests), cause, workspace=actor.workspace.uuid)
    journal.append(actor.workspace, "restrictions", entry)


def _stored_digests(actor: Actor, logs: Collection[Log], *, restricted: bool) -> dict[int, str]:
    rows = Log.objects.of(actor.workspace).filter(pk__in=[log.pk for log in logs], state=Log.State.PRESENT)
    return dict(rows.filter(restricted=restricted).values_list("pk", "digest"))


def impose(actor: Actor, logs: Collection[Log], cause: Restriction.Cause, request: Erasure | None = None) -> int:
    """Restricts logs from reading, and returns how many were readable. Call under the write lock.

    A log that only other requests restrict gets a row too, so that it stays restricted if those are withdrawn.
    """
    readable = _stored_digests(actor, logs, restricted=False)
    restricted = _stored_digests(actor, logs, restricted=True)
    lasting = Restriction.objects.filter(Q(erasure=None) | Q(erasure=request), log__in=restricted, lifted_at=None)
    lacking = restricted.keys() - set(lasting.values_list("log", flat=True))
    Restriction.objects.bulk_create(
        Restriction(workspace=actor.workspace, log_id=pk, cause=cause, placed_by=actor.name, erasure=request)
        for pk in (*readable, *lacking)
    )
    if readable:
        Log.objects.filter(pk__in=readable).update(restricted=True)
        record(actor, "log.restrict", cause=cause, logs=sorted(readable.values()))
        _note(actor, readable.values(), cause.value)
    return len(readable)


def lift_for_request(actor: Actor, request: Erasure) -> None:
    """Lifts the restrictions that a request placed, and no others. Call under the write lock."""
    in_force = Restriction.objects.of(actor.workspace).filter(lifted_at=None)
    own = in_force.filter(erasure=request)
    only_own = own.filter(~Exists(in_force.filter(log=OuterRef("log")).exclude(erasure=request)))
    for batch in batches(list(only_own.values_list("log", flat=True)), 2000):
        lift(actor, [Log(pk=pk) for pk in batch])
    own.update(lifted_at=timezone.now())


def restrict(actor: Actor, logs: Collection[Log]) -> int:
    """An officer's act: restricts logs from reading. Returns how many were readable."""
    with actor.acting(Role.COMPLIANCE, on=logs):
        return impose(actor, logs, Restriction.Cause.OFFICER)


def lift(actor: Actor, logs: Collection[Log]) -> int:
    """An officer's act: lets logs be read again. Returns how many were restricted."""
    with actor.acting(Role.COMPLIANCE, on=logs):
        if restricted := _stored_digests(actor, logs, restricted=True):
            in_force = Restriction.objects.filter(log__in=restricted, lifted_at=None)
            if in_force.exclude(cause=Restriction.Cause.OFFICER, erasure=None).exists():
                actor.require_everywhere(Role.COMPLIANCE)  # it follows from an erasure
            Log.objects.filter(pk__in=restricted).update(restricted=False)
            in_force.update(lifted_at=timezone.now())
            record(actor, "log.unrestrict", logs=sorted(restricted.values()))
            _note(actor, restricted.values(), None)
    return len(restricted)


def restrict_again(actor: Actor) -> None:
    """Restricts what a restore has made readable. Call under the write lock."""
    entries = journal.read(actor.workspace, "restrictions", RestrictionEntry)
    latest = {digest: entry.cause for entry in entries for digest in entry.logs}
    readable = Log.objects.of(actor.workspace).filter(restricted=False).only("pk")
    for cause in Restriction.Cause:
        impose(actor, list(readable.filter(digest__among=[log for log in latest if latest[log] == cause])), cause)
