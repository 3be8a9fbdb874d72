"""Controlled replay: an auditor asks, a second person approves, and a job calls the runtime's adapter."""

from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.accounts.credentials import PasskeyAnswer, confirm
from apeportal.errors import Conflict, Forbidden, Invalid
from apeportal.jobs.running import start_job
from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.findings.detection import detect_secrets
from evidence.formats.addresses import is_digest, read_digest
from evidence.records.logs import require_readable
from evidence.records.models import Log
from evidence.runtime.boundary import screen
from evidence.runtime.calling import call_adapter, end_attempt
from evidence.runtime.events import EventType
from evidence.runtime.models import Adapter, Execution, Replay
from evidence.runtime.waiting import sealed_events

Intervention, State = Replay.Intervention, Replay.State
TARGETS: dict[str, EventType] = {
    Intervention.WITHHOLD_RESULT: EventType.TOOL_CALL,
    Intervention.REPLACE_RESULT: EventType.TOOL_CALL,
    Intervention.REPLACE_MODEL: EventType.MODEL_CALL,
}


def adapters_for(source: Execution) -> QuerySet[Adapter]:
    return Adapter.objects.of(source.workspace).filter(reporter=source.reporter_id, removed_at=None).order_by("name")


def why_not_replayable(source: Execution) -> str:
    if source.within_replay:
        return "A variant cannot be replayed. Replay its source."
    if source.log is None:
        return "Only a finished, sealed execution can be replayed."
    if source.log.state != Log.State.PRESENT:
        return f"This execution's log was {source.log.state}, so there is nothing to compare a variant with."
    if not adapters_for(source).exists():
        return f"No replay adapter is registered for {source.reporter.username}. An admin can register one."
    return ""


def _check_intervention(actor: Actor, replay: Replay) -> None:
    target = TARGETS[replay.intervention]
    if not any((e.sequence, e.type) == (replay.sequence, target) for e in sealed_events(actor, replay.source)):
        raise Invalid(f"Event {replay.sequence} of this execution is not a {target.replace('_', ' ')}.")
    if replay.intervention == Intervention.WITHHOLD_RESULT:
        if replay.replacement or replay.replacement_digest:
            raise Invalid("A withheld result has no replacement.")
    elif not replay.replacement or len(replay.replacement.split()) > 1:
        raise Invalid("Name the replacement, without spaces: a reference that the runtime resolves, or a model.")
    if replay.replacement_digest and not is_digest(replay.replacement_digest, "sha256"):
        raise Invalid("The replacement's digest is a sha256: 64 hex digits.")
    screen({"replacement": replay.replacement})
    if detect_secrets(replay.reason) or detect_secrets(replay.cost_bearer):
        raise Invalid("The reason or the cost bearer holds a secret. Leave it out: every reader can see them.")


def propose_replay(
    actor: Actor, source: Execution, adapter: str = "", replacement_digest: str = "", **asked: str | int
) -> Replay:
    """`asked`: `intervention`, `sequence`, `replacement`, `reason` and `cost_bearer`. Nothing runs yet."""
    actor.require(Role.AUDITOR)
    if hindrance := why_not_replayable(source):
        raise Conflict(hindrance)
    adapters = adapters_for(source)
    if len(chosen := adapters.filter(name=adapter) if adapter else adapters) != 1:
        raise Invalid(f"Name one of these adapters: {', '.join(map(str, adapters))}.")
    replay = Replay(
        workspace=actor.workspace,
        source=source,
        adapter=chosen[0],
        requester=actor.person,
        replacement_digest=read_digest(replacement_digest),
        **asked,
    )
    _check_intervention(actor, replay)
    with actor.acting(Role.AUDITOR):
        replay.save()
        record(actor, "replay.propose", replay.pk, source=source.pk, intervention=replay.intervention)
        title = f"Replay {replay.pk} needs a second person's approval"
        notify(actor.workspace, Topic.REVIEWS, title, f"{actor.name} asked for it.", replay.get_absolute_url())
    return replay


def _expect(replay: Replay, *states: str) -> None:
    replay.refresh_from_db()
    if replay.state not in states:
        raise Conflict(f"This replay is {replay.state}, not {' or '.join(states)}.")


def _attempt(actor: Actor, replay: Replay, action: str) -> None:
    if replay.adapter.removed_at:
        raise Conflict(f"The adapter {replay.adapter} was removed. Ask for a new replay.")
    if replay.arrived and not replay.arrived.is_running:
        raise Conflict(f"This replay's variant has ended as {replay.arrived.status}. Ask for a new replay.")
    if hindrance := why_not_replayable(replay.source):
        raise Conflict(hindrance)
    if replay.source.log:
        require_readable(actor, replay.source.log)
    replay.state, replay.error, replay.attempts = State.CALLING, "", replay.attempts + 1
    replay.deadline = timezone.now() + timedelta(seconds=replay.adapter.timeout)
    replay.save()
    record(actor, action, replay.pk, attempt=replay.attempts, cost_bearer=replay.cost_bearer)
    start_job(actor, f"Replay {replay.pk}", call_adapter, cancellable=False, replay=replay.pk, attempt=replay.attempts)


def approve_replay(actor: Actor, replay: Replay, credential: str | PasskeyAnswer) -> None:
    actor.require(*READERS)
    if actor.person == replay.requester:
        raise Forbidden("A second person must approve your replay.")
    approver = confirm(actor, credential)
    with actor.acting(*READERS):
        _expect(replay, State.PROPOSED)
        replay.decider = approver
        _attempt(actor, replay, "replay.approve")


def decline_replay(actor: Actor, replay: Replay) -> None:
    """Its requester may withdraw it this way too."""
    with actor.acting(*READERS):
        _expect(replay, State.PROPOSED)
        replay.state, replay.decider = State.DECLINED, actor.person
        replay.save()
        record(actor, "replay.decline", replay.pk)


def retry_replay(actor: Actor, replay: Replay) -> None:
    """The same intervention under the same key, so the approval still covers it."""
    with actor.acting(Role.AUDITOR):
        _expect(replay, *Replay.RETRYABLE)
        _attempt(actor, replay, "replay.retry")


def time_out_overdue(workspace: Workspace) -> None:
    for replay in Replay.objects.of(workspace).filter(state__in=Replay.UNDER_WAY, deadline__lt=timezone.now()):
        error = f"No completed variant arrived within {replay.adapter.timeout:,} seconds."
        end_attempt(Actor.portal(workspace), replay, State.TIMED_OUT, error)
