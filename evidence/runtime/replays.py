"""Controlled replay: an auditor asks, a second person approves, and a job calls the runtime's adapter."""

from datetime import timedelta

import httpx
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.accounts.credentials import PasskeyAnswer, confirm
from apeportal.core.retry import retry_request
from apeportal.errors import Conflict, Forbidden, Invalid
from apeportal.jobs.models import Job
from apeportal.jobs.runner import start_job
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.findings.scanner import scan_for_secrets
from evidence.formats.addresses import is_digest, read_digest
from evidence.formats.statements import Resource, statement
from evidence.formats.values import timestamp
from evidence.records.keys import sign_statement
from evidence.records.logs import require_readable
from evidence.records.models import Log
from evidence.records.remote_keys import SignerAway
from evidence.runtime.boundary import screen
from evidence.runtime.events import EventType, plain
from evidence.runtime.executions import sealed_events
from evidence.runtime.models import Adapter, Execution, Replay
from evidence.runtime.replay_requests import REPLAY_REQUEST, ReplayRequest

TRIES = 3
CALL_SECONDS = 30
LONGEST_TEXT = 1000
LONGEST_COST_BEARER = 200
# The type of event at which each intervention is made.
TARGETS: dict[str, EventType] = {
    Replay.Intervention.WITHHOLD_RESULT: EventType.TOOL_CALL,
    Replay.Intervention.REPLACE_RESULT: EventType.TOOL_CALL,
    Replay.Intervention.REPLACE_MODEL: EventType.MODEL_CALL,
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


def _check_proposal(actor: Actor, replay: Replay) -> None:
    if max(len(replay.replacement), len(replay.reason)) > LONGEST_TEXT:
        raise Invalid(f"The replacement and the reason can each have up to {LONGEST_TEXT:,} characters.")
    if len(replay.cost_bearer) > LONGEST_COST_BEARER:
        raise Invalid(f"The cost bearer can have up to {LONGEST_COST_BEARER} characters.")
    target = TARGETS[replay.intervention]
    if not any((e.sequence, e.type) == (replay.sequence, target) for e in sealed_events(actor, replay.source)):
        raise Invalid(f"Event {replay.sequence} of this execution is not a {target.replace('_', ' ')}.")
    if replay.intervention == Replay.Intervention.WITHHOLD_RESULT:
        if replay.replacement or replay.replacement_digest:
            raise Invalid("A withheld result has no replacement.")
    elif not replay.replacement or len(replay.replacement.split()) > 1:
        raise Invalid("Name the replacement, without spaces: a reference that the runtime resolves, or a model.")
    if replay.replacement_digest and not is_digest(replay.replacement_digest, "sha256"):
        raise Invalid("The replacement's digest is a sha256: 64 hex digits.")
    screen({"replacement": replay.replacement})
    if scan_for_secrets(replay.reason) or scan_for_secrets(replay.cost_bearer):
        raise Invalid("The reason or the cost bearer holds a secret. Leave it out: every reader can see them.")


def propose_replay(
    actor: Actor,
    source: Execution,
    *,
    intervention: str,
    sequence: int,
    reason: str,
    cost_bearer: str,
    replacement: str = "",
    replacement_digest: str = "",
    adapter: str = "",
) -> Replay:
    """Asks for a replay with one intervention. Nothing runs until a second person approves."""
    actor.require(Role.AUDITOR)
    if hindrance := why_not_replayable(source):
        raise Conflict(hindrance)
    adapters = adapters_for(source)
    chosen = adapters.filter(name=adapter) if adapter else adapters
    if len(chosen) != 1:
        raise Invalid(f"Name one of these adapters: {', '.join(map(str, adapters))}.")
    replay = Replay(
        workspace=actor.workspace,
        source=source,
        adapter=chosen[0],
        requester=actor.person,
        intervention=intervention,
        sequence=sequence,
        replacement=replacement,
        replacement_digest=read_digest(replacement_digest),
        reason=reason,
        cost_bearer=cost_bearer,
    )
    _check_proposal(actor, replay)
    with actor.acting(Role.AUDITOR):
        replay.save()
        record(actor, "replay.propose", replay.pk, source=source.pk, intervention=replay.intervention)
        title = f"Replay {replay.pk} needs a second person's approval"
        notify(actor.workspace, Topic.REVIEWS, title, f"{actor.name} asked for it.", replay.get_absolute_url())
    return replay


def _require_state(replay: Replay, *states: str) -> None:
    replay.refresh_from_db()
    if replay.state not in states:
        raise Conflict(f"This replay is {replay.state}, not {' or '.join(states)}.")


def _start_attempt(actor: Actor, replay: Replay, action: str) -> None:
    if replay.adapter.removed_at:
        raise Conflict(f"The adapter {replay.adapter} was removed. Ask for a new replay.")
    if replay.arrived and not replay.arrived.is_running:
        raise Conflict(f"This replay's variant has ended as {replay.arrived.status}. Ask for a new replay.")
    if hindrance := why_not_replayable(replay.source):
        raise Conflict(hindrance)
    if replay.source.log:
        require_readable(actor, replay.source.log)
    replay.state = Replay.State.CALLING
    replay.error = ""
    replay.attempts += 1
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
        _require_state(replay, Replay.State.PROPOSED)
        replay.decider = approver
        _start_attempt(actor, replay, "replay.approve")


def decline_replay(actor: Actor, replay: Replay) -> None:
    """Declines a proposed replay. Its requester may withdraw it this way too."""
    with actor.acting(*READERS):
        _require_state(replay, Replay.State.PROPOSED)
        replay.state = Replay.State.DECLINED
        replay.decider = actor.person
        replay.save()
        record(actor, "replay.decline", replay.pk)


def retry_replay(actor: Actor, replay: Replay) -> None:
    """Calls the adapter again, with the same intervention and key, so the approval still covers it."""
    with actor.acting(Role.AUDITOR):
        _require_state(replay, *Replay.RETRYABLE)
        _start_attempt(actor, replay, "replay.retry")


def _signed_request(replay: Replay) -> bytes:
    source = replay.source
    assert source.log and replay.decider and replay.deadline  # approval checked them
    request = ReplayRequest(
        key=str(replay.key),
        audience=replay.adapter.url,
        source=str(source.pk),
        external_id=source.external_id,
        agent=source.agent_name,
        agent_version=source.agent_version,
        intervention=replay.intervention,
        sequence=replay.sequence,
        replacement=replay.replacement,
        replacement_digest=replay.replacement_digest,
        requested_by=replay.requester.username,
        approved_by=replay.decider.username,
        cost_bearer=replay.cost_bearer,
        attempt=replay.attempts,
        issued_at=timestamp(timezone.now()),
        expires_at=timestamp(replay.deadline),
    )
    subject = Resource(f"urn:uuid:{source.pk}", {"sha256": source.log.digest})
    return sign_statement(replay.workspace, statement(REPLAY_REQUEST, [subject], plain(request)))


def end_attempt(actor: Actor, replay: Replay, state: str, error: str = "") -> None:
    """Records how an attempt ended, unless the variant has come or another attempt began since `replay` was read."""
    with actor.acting():
        current = Replay.objects.filter(pk=replay.pk, attempts=replay.attempts, state__in=Replay.UNDER_WAY)
        if current.update(state=state, error=error):
            record(actor, "replay.attempt", replay.pk, attempt=replay.attempts, state=state)


def call_adapter(job: Job) -> None:
    """Sends the signed request to the adapter.

    No redirect is followed, and the answer's body, which could hold anything, is never read.
    """
    calling = Replay.objects.of(job.workspace).filter(state=Replay.State.CALLING, attempts=job.arguments["attempt"])
    replay = calling.filter(pk=job.arguments["replay"]).first()
    if replay is None:
        return
    try:
        body = _signed_request(replay)
    except SignerAway as outage:
        end_attempt(job.actor, replay, Replay.State.FAILED, str(outage))
        return
    headers = {"Idempotency-Key": str(replay.key), "Content-Type": "application/json"}
    seconds = min(CALL_SECONDS, replay.adapter.timeout)

    def call() -> httpx.Response:
        with httpx.stream("POST", replay.adapter.url, content=body, headers=headers, timeout=seconds) as answer:
            return answer

    try:
        answer = retry_request(call, TRIES)
    except httpx.TimeoutException:
        end_attempt(job.actor, replay, Replay.State.TIMED_OUT, f"The adapter did not answer within {seconds} seconds.")
    except httpx.TransportError as error:
        end_attempt(
            job.actor, replay, Replay.State.FAILED, f"The adapter could not be reached ({type(error).__name__})."
        )
    else:
        if answer.is_success:
            end_attempt(job.actor, replay, Replay.State.RUNNING)
        else:
            cause = f"The adapter did not take the request: it answered HTTP {answer.status_code}."
            end_attempt(job.actor, replay, Replay.State.FAILED, cause)


def time_out_overdue(workspace: Workspace) -> None:
    """Ends each attempt whose variant was not completed in time."""
    for replay in Replay.objects.of(workspace).filter(state__in=Replay.UNDER_WAY, deadline__lt=timezone.now()):
        error = f"No completed variant arrived within {replay.adapter.timeout:,} seconds."
        end_attempt(Actor.portal(workspace), replay, Replay.State.TIMED_OUT, error)
