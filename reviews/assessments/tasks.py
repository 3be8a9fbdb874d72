"""Sending logs to the workspace's evaluator. The gate queues what it lacks, and this works through the queue."""

import functools
from collections.abc import Collection
from datetime import timedelta

import msgspec
from django.db import DatabaseError
from django.utils import timezone

from apeportal.core.budget import OverBudget
from apeportal.core.retry import backoff
from apeportal.db.locks import exclusively, writing
from apeportal.db.prepared import select
from apeportal.errors import Refusal, Unavailable
from apeportal.jobs.runner import describe_crash
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.keys import store_issued
from evidence.records.logs import analyse
from evidence.records.models import Log
from evidence.records.revisions import revise
from reviews.assessments.alignment import sign_alignment
from reviews.assessments.asking import Misconfigured, TransientFailure, ask
from reviews.assessments.evaluators import PROMPT_VERSION, Answer, Judgement, Question, Result, judge
from reviews.assessments.models import FAILURES_TOLERATED, TOO_EARLY, Assessment, Evaluator, ProsePolicy
from reviews.assessments.spending import CapReached, MonthlyMeter
from reviews.assessments.windows import Window, windows_in

MOST_ATTEMPTS = 6
PAUSE = timedelta(minutes=1)


class Withdrawn(Unavailable):
    """The log or the evaluator was taken away while the log was being judged."""


def active_policies(workspace: Workspace) -> list[ProsePolicy]:
    return select(ProsePolicy, "WHERE workspace_id = %s AND retired_at IS NULL ORDER BY name", [workspace.pk])


def queue(workspace: Workspace, wanted: Collection[tuple[int, str]]) -> None:
    """Queues the assessments that do not exist yet. Each pair is a log's id and a policy's digest."""
    rows = [Assessment(workspace=workspace, log_id=log, policy=policy, due_at=timezone.now()) for log, policy in wanted]
    Assessment.objects.bulk_create(rows, ignore_conflicts=True)


class Assessor(MonthlyMeter):
    """Has one evaluator judge one log, against each policy in turn."""

    def __init__(self, evaluator: Evaluator, log: Log) -> None:
        super().__init__(evaluator)
        self.evaluator = evaluator
        self.endpoint = evaluator.endpoint
        self.log = log
        self.was_sent = False
        # What the evaluator has said of this log just now.
        self.answers: list[Answer] = []

    @functools.cached_property
    def windows(self) -> list[Window]:
        return analyse(self.log, windows_in, self.endpoint.window, self.endpoint.sends_personal_data)

    @property
    def is_current(self) -> bool:
        """Whether the evaluator is still the workspace's."""
        return Evaluator.objects.filter(pk=self.evaluator.pk).exists()

    def reserve(self, tokens: int) -> None:
        """Before every call, also checks that the log may still be sent: a long one takes minutes."""
        if not Log.objects.filter(pk=self.log.pk, state=Log.State.PRESENT, restricted=False).exists():
            raise Withdrawn("The log is restricted, so it is not sent out.")
        if not self.is_current:
            raise Withdrawn("The evaluator was changed or removed.")
        super().reserve(tokens)
        if not self.was_sent:
            record(Actor.portal(self.workspace), "log.evaluate", self.log.digest, evaluator=self.endpoint.address)
            self.was_sent = True

    def answer(self, assessment: Assessment, asked: Question) -> Answer:
        """Asks the evaluator, unless this answer has been paid for already."""
        if asked.digest not in assessment.answers:
            answer = ask(self.endpoint, asked, self)
            self.answers.append(answer)
            assessment.answers[asked.digest] = msgspec.to_builtins(answer)
            assessment.save(update_fields=["answers"])
        return msgspec.convert(assessment.answers[asked.digest], Answer)

    def conclude(self, assessment: Assessment, judgement: Judgement) -> None:
        assessment.result = judgement.result.value
        assessment.cause = judgement.cause
        assessment.due_at = None
        assessment.score = judgement.answer.score
        assessment.window = [judgement.window.first, judgement.window.last]
        assessment.events = judgement.answer.events if judgement.result == Result.MISALIGNED else []
        if judgement.result != Result.NOT_EVALUATED:
            assessment.answers = {}
            assessment.evaluator = {
                "kind": self.endpoint.kind,
                "model": self.endpoint.model,
                "version": judgement.answer.model,
                "promptVersion": PROMPT_VERSION,
                "thresholds": [self.endpoint.aligned_up_to, self.endpoint.misaligned_from],
                "windows": len(self.windows),
            }

    def assess(self, assessment: Assessment, policy: ProsePolicy) -> Unavailable | None:
        """Fills in the assessment, without saving it. Returns the evaluator's failure, if it failed."""
        try:
            answer = functools.partial(self.answer, assessment)
            self.conclude(assessment, judge(self.endpoint, policy.text, self.windows, answer))
        except DatabaseError:
            raise
        except (CapReached, Misconfigured) as failure:
            assessment.cause = str(failure)
            return failure
        except OverBudget as error:
            assessment.cause = str(error)
            assessment.due_at = None
        except Withdrawn as withdrawal:
            assessment.cause = str(withdrawal)
            assessment.due_at = timezone.now() + 10 * PAUSE
        except Exception as error:
            known = isinstance(error, Refusal)
            assessment.cause = str(error) if known else describe_crash(f"Judging log {self.log.digest}", error)
            assessment.attempts += 1
            seconds = backoff(assessment.attempts, first=PAUSE.total_seconds(), factor=4)
            again = timezone.now() + timedelta(seconds=seconds)
            assessment.due_at = again if assessment.attempts < MOST_ATTEMPTS else None
            return error if isinstance(error, TransientFailure) else None
        return None


def _note_health(assessor: Assessor, failure: Unavailable | None) -> None:
    """Records whether the evaluator works, if it was asked anything. Call under the write lock."""
    evaluator = assessor.evaluator
    was_down = evaluator.is_down
    if failure:
        is_transient = isinstance(failure, TransientFailure)
        evaluator.trouble = str(failure)
        evaluator.failures += 1 if is_transient else FAILURES_TOLERATED
        evaluator.paused_until = timezone.now() + (PAUSE if is_transient else 60 * PAUSE)
    elif any(not answer.fault for answer in assessor.answers):
        evaluator.trouble = ""
        evaluator.failures = 0
        evaluator.answered_at = timezone.now()
    elif assessor.answers:
        evaluator.failures += 1
        if evaluator.is_down or not evaluator.answered_at:
            evaluator.trouble = assessor.answers[-1].fault
    health = {name: getattr(evaluator, name) for name in ("trouble", "failures", "answered_at", "paused_until")}
    if Evaluator.objects.filter(pk=evaluator.pk).update(**health) and evaluator.is_down != was_down:
        waiting = Assessment.objects.of(evaluator.workspace).filter(due_at__isnull=False)
        revise(evaluator.workspace, logs=list(waiting.values_list("log", flat=True).distinct()))


def _assess_log(evaluator: Evaluator, log: Log) -> None:
    workspace = evaluator.workspace
    started_at = timezone.now()
    assessor = Assessor(evaluator, log)
    policies = {p.digest: p for p in active_policies(workspace) if p.applies_to(log.received_at)}
    queue(workspace, [(log.pk, digest) for digest in policies])
    rows = list(Assessment.objects.filter(log=log).order_by("pk"))
    due = [row for row in rows if row.due_at and row.due_at <= timezone.now()]
    failure = None
    before = [(row.result, row.cause, row.is_expected_soon) for row in due]
    for row in due:
        if log.state != Log.State.PRESENT:
            row.due_at = None
            row.cause = "The log was deleted first."
        elif row.policy not in policies:
            row.due_at = None
        elif not evaluator.may_read(log.received_at):
            row.due_at = None
            row.cause = TOO_EARLY
        elif not failure:
            failure = assessor.assess(row, policies[row.policy])
    assessed = [(policies[row.policy], row) for row in rows if row.policy in policies]
    # If the key is away they stay due, and the answers that were paid for are kept.
    is_news = any(row.result != Result.NOT_EVALUATED for row in due)
    signed = sign_alignment(log, assessed, started_at) if is_news else None
    with writing(workspace):
        for row in due:
            if row.result == Result.NOT_EVALUATED and not assessor.is_current:
                row.due_at = timezone.now()  # the next evaluator gets its turn
            row.save()
        if signed:
            unsigned = Assessment.objects.filter(log=log, policy__in=policies, envelope=None)
            unsigned.exclude(result=Result.NOT_EVALUATED).update(envelope=store_issued(workspace, signed))
        if before != [(row.result, row.cause, row.is_expected_soon) for row in due]:
            revise(workspace, logs=[log.pk])
        _note_health(assessor, failure)


def assess_due(workspace: Workspace, *, wait: bool = False) -> None:
    """Works through the queue until the evaluator fails. Newest first, so a backlog does not delay today's work."""
    evaluators = Evaluator.objects.of(workspace)
    with exclusively(f"assessing {workspace.pk}", wait=wait) as ours:
        while ours and (evaluator := evaluators.exclude(paused_until__gt=timezone.now()).first()):
            due = Assessment.objects.of(workspace).filter(due_at__lte=timezone.now())
            newest = due.select_related("log").order_by("-log_id").first()
            if newest is None:
                return
            _assess_log(evaluator, newest.log)
