"""The signed call to a replay adapter."""

import httpx
from django.utils import timezone

from apeportal.jobs.models import Job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.statements import Resource, statement
from evidence.formats.values import timestamp
from evidence.records.issuing import sign_statement
from evidence.runtime.events import plain
from evidence.runtime.models import Replay
from evidence.runtime.replay_requests import REPLAY_REQUEST, ReplayRequest
from evidence.runtime.retrying import with_retries

TRIES, CALL_SECONDS = 3, 30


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
    """Does nothing if the variant has come in, or another attempt has begun, since `replay` was read."""
    with actor.acting():
        current = Replay.objects.filter(pk=replay.pk, attempts=replay.attempts, state__in=Replay.UNDER_WAY)
        if current.update(state=state, error=error):
            record(actor, "replay.attempt", replay.pk, attempt=replay.attempts, state=state)


def call_adapter(job: Job) -> None:
    """No redirect is followed, and the answer's body, which could hold anything, is never read."""
    calling = Replay.objects.of(job.workspace).filter(state=Replay.State.CALLING, attempts=job.arguments["attempt"])
    if (replay := calling.filter(pk=job.arguments["replay"]).first()) is None:
        return
    body, headers = _signed_request(replay), {"Idempotency-Key": str(replay.key), "Content-Type": "application/json"}
    seconds = min(CALL_SECONDS, replay.adapter.timeout)

    def call() -> httpx.Response:
        with httpx.stream("POST", replay.adapter.url, content=body, headers=headers, timeout=seconds) as answer:
            return answer

    try:
        answer = with_retries(call, TRIES)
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
