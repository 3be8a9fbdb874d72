"""A client for the executions API. No Django.

with Client(url, token) as client, client.execution("order-1042", "refund-agent", "2.1.0") as run:
    run.tool_call("payment.check", duration_ms=84, references=[reference("evidence://checks/9f2a", result)])
"""

import contextlib
import threading
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Self

import httpx
import msgspec

from apeportal.core.retry import TEMPORARY_STATUSES, retry_request
from evidence.formats.values import Json, sha256, timestamp
from evidence.runtime.boundary import screen
from evidence.runtime.events import Appended, Completion, EventType, Reference, Software, Start, Status, Subject, plain

ACTORS = {
    EventType.MODEL_CALL: "model",
    EventType.TOOL_CALL: "tool",
    EventType.DECISION: "governance",
    EventType.EVALUATION: "evaluator",
    EventType.ERROR: "system",
}


class Refused(Exception):
    """The portal's answer, once retries have not helped."""

    def __init__(self, answer: httpx.Response) -> None:
        super().__init__(f"HTTP {answer.status_code}: {answer.text[:1000]}")
        self.status = answer.status_code


def reference(uri: str, content: bytes) -> Reference:
    """Points to content that the runtime keeps. Only its digest leaves the process."""
    return Reference(uri=uri, digest={"sha256": sha256(content)})


def commit(sha: str, repository: str) -> Subject:
    return Subject(uri=f"{repository}/commit/{sha}", digest={"gitCommit": sha})


def case(uri: str) -> Subject:
    """A ticket or an order. The gate knows it by the sha256 of its address."""
    return Subject(uri=uri, digest={"sha256": sha256(uri.encode())})


def _now() -> str:
    return timestamp(datetime.now(UTC))


class Client:
    def __init__(self, url: str, token: str, *, tries: int = 6, transport: httpx.BaseTransport | None = None) -> None:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self.http = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1/", headers=headers, timeout=60, transport=transport
        )
        self.tries = tries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def post(self, path: str, body: Any, key: str = "") -> Json:
        content = msgspec.json.encode(body)
        headers = {"Idempotency-Key": key} if key else {}
        answer = retry_request(lambda: self.http.post(path, content=content, headers=headers), self.tries)
        if not answer.is_success:
            raise Refused(answer)
        return answer.json()

    @contextlib.contextmanager
    def execution(
        self,
        external_id: str,
        agent: str,
        version: str = "",
        *,
        subject: Subject | None = None,
        parent: "Run | None" = None,
        replay: str = "",
        batch: int = 1,
    ) -> Iterator["Run"]:
        """Completes as succeeded, as failed on an exception, or as cancelled on an interrupt.

        Events are sent `batch` at a time. An execution that was started before continues after its last sequence.
        """
        start = Start(
            external_id=external_id,
            agent=Software(name=agent, version=version),
            subject=subject,
            parent=parent.id if parent else None,
            replay=uuid.UUID(replay) if replay else None,
            occurred_at=_now(),
        )
        screen(plain(start))
        run = Run(self, self.post("executions/", start), batch)
        try:
            yield run
        except BaseException as error:
            try:
                run.abort(error)
            except (Refused, httpx.TransportError) as trouble:
                error.add_note(f"The portal was not told of this: {trouble}")
            raise
        run.flush()
        if not run.sealed:
            run.complete("succeeded")


class Run:
    """One execution. Threads may share it."""

    def __init__(self, client: Client, started: Json, batch: int) -> None:
        self.client = client
        self.batch = batch
        self.id = uuid.UUID(started["id"])
        self.url = str(started["url"])
        self.sequence: int = started["last_sequence"] or 0
        # Set it before the end if the subject, such as a commit, is what the execution produces.
        self.subject: Subject | None = None
        # After completion: `evidence`, `log` and `findings`.
        self.sealed: Json = started if started["log"] else {}
        self._waiting: list[Appended] = []
        # How many of them were sent without an answer. They are sent again as the same batch, under the same key.
        self._in_doubt = 0
        self._lock = threading.RLock()

    def event(
        self,
        kind: EventType,
        *,
        actor: str = "",
        references: Sequence[Reference] = (),
        correlation_id: str | None = None,
        causation_id: str | int | None = None,
        **attributes: Any,
    ) -> int:
        """Returns the event's sequence number, which a later event can give as its `causation_id`.

        Content and secrets raise `Unsafe` here, and never leave the process.
        """
        with self._lock:
            event = Appended(
                type=kind,
                sequence=self.sequence + 1,
                actor=actor or ACTORS[kind],
                occurred_at=_now(),
                correlation_id=correlation_id,
                causation_id=causation_id,
                attributes=attributes,
                references=list(references),
            )
            screen(plain(event))
            self._waiting.append(event)
            self.sequence = event.sequence
            if len(self._waiting) >= self.batch:
                self.flush()
            return event.sequence

    def model_call(self, model: str, **details: Any) -> int:
        return self.event(EventType.MODEL_CALL, model=model, **details)

    def tool_call(self, tool: str, **details: Any) -> int:
        return self.event(EventType.TOOL_CALL, tool=tool, **details)

    def decision(self, decision: str, **details: Any) -> int:
        return self.event(EventType.DECISION, decision=decision, **details)

    def evaluation(self, name: str, **details: Any) -> int:
        return self.event(EventType.EVALUATION, name=name, **details)

    def error(self, code: str, **details: Any) -> int:
        return self.event(EventType.ERROR, code=code, **details)

    def flush(self) -> None:
        """Sends the waiting events.

        A batch that did not get through is sent again next time. A refused one is dropped, and leaves a gap.
        """
        with self._lock:
            while events := self._waiting[: self._in_doubt or self.batch]:
                self._in_doubt = len(events)
                try:
                    self.client.post(f"executions/{self.id}/events/", events, f"{events[0].sequence}+{len(events)}")
                except Refused as refusal:
                    if refusal.status not in TEMPORARY_STATUSES:
                        self._drop_sent()
                    raise
                self._drop_sent()

    def _drop_sent(self) -> None:
        del self._waiting[: self._in_doubt]
        self._in_doubt = 0

    def abort(self, error: BaseException) -> None:
        """Ends the execution after an exception. It reports the class, since the message could hold content."""
        if not self.sealed:
            with contextlib.suppress(Refused):  # the completion's sequence number shows what was lost
                self.error(type(error).__name__)
                self.flush()
            self.complete("failed" if isinstance(error, Exception) else "cancelled")

    def complete(self, status: Status, **attributes: Any) -> Json:
        with self._lock:
            self.flush()
            completion = Completion(
                status=status,
                subject=self.subject,
                sequence=self.sequence + 1,
                occurred_at=_now(),
                attributes=attributes,
            )
            screen(plain(completion))
            self.sealed = self.client.post(f"executions/{self.id}/complete/", completion)
            self.sequence += 1
            return self.sealed
