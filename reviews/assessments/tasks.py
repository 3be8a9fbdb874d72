"""Sending logs to the workspace's evaluator. The gate queues what it lacks, and this works through the queue."""

import functools
from collections.abc import Collection, Sequence
from datetime import date, datetime, timedelta

import msgspec
from django.db import DatabaseError
from django.db.models import F
from django.utils import timezone

from apeportal.core.budget import OverBudget
from apeportal.db.locks import exclusively, select, writing
from apeportal.errors import Refusal, Unavailable
from apeportal.jobs.runner import describe_crash
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import APE, Resource
from evidence.formats.values import Json, canonical, timestamp
from evidence.records.keys import issue
from evidence.records.logs import analyse
from evidence.records.models import Envelope, Log
from evidence.records.revisions import revise
from reviews.assessments.calibration import Judgement, Result, judge
from reviews.assessments.evaluators import PROMPT_VERSION, Answer, Meter, Misconfigured, Passing, Question, ask
from reviews.assessments.models import FAILURES_TOLERATED, TOO_EARLY, Assessment, Evaluator, ProsePolicy, Spending
from reviews.assessments.windows import Window, windows_in

CHECKER = "apeportal-prose-policies"


def _provider(evaluator: Json) -> Json:
    return {
        "harness": {"name": "apeportal"},
        "agent": {"id": CHECKER, "name": CHECKER, "version": str(evaluator["promptVersion"])},
        "languageModels": [{"inferenceProvider": evaluator["model"], "resolved": evaluator["version"]}],
    }


def _policy_result(policy: ProsePolicy, assessment: Assessment) -> Json:
    return {
        "name": policy.name,
        "digest": {"sha256": policy.digest},
        "result": assessment.result.upper().replace("-", "_"),
        "score": assessment.score,
        "events": assessment.events,
        "window": assessment.window,
        "evaluator": assessment.evaluator,
    }


def sign_alignment(
    log: Log, assessed: Sequence[tuple[ProsePolicy, Assessment]], started_at: datetime
) -> Envelope | None:
    """None while nothing is misaligned and something is undecided: ALIGNED would say more than is known."""
    broken = [(policy, assessment) for policy, assessment in assessed if assessment.result == Result.MISALIGNED]
    if not broken and any(assessment.result != Result.ALIGNED for _, assessment in assessed):
        return None
    evaluators = {canonical(a.evaluator): a.evaluator for _, a in assessed if a.evaluator}.values()
    subject = Resource(f"urn:sha256:{log.digest}", {"sha256": log.digest})
    predicate = {
        "processType": "session-alignment",
        "providers": [_provider(evaluator) for evaluator in evaluators],
        "sessionsLogs": [{"uri": subject.uri, "digest": subject.digests}],
        "contextArtifacts": [
            {
                "tags": ["policy"],
                "uri": f"urn:apeportal:prose-policy:{policy.name}",
                "digest": {"sha256": policy.digest},
            }
            for policy, _ in assessed
        ],
        "result": "MISALIGNED" if broken else "ALIGNED",
        "owner": f"apeportal workspace {log.workspace.name}",
        "startTimestamp": timestamp(started_at),
        "endTimestamp": timestamp(timezone.now()),
        "custom": {
            "violations": [f"It breaks the policy {policy.name} (score {a.score:.2f})." for policy, a in broken],
            "policies": [_policy_result(policy, assessment) for policy, assessment in assessed],
        },
    }
    return issue(log.workspace, APE, [subject], predicate)


class CapReached(Unavailable):
    pass


def this_month() -> date:
    return timezone.now().date().replace(day=1)


class MonthlyMeter(Meter):
    def __init__(self, evaluator: Evaluator) -> None:
        self.workspace, self.cap = evaluator.workspace, evaluator.monthly_tokens

    def reserve(self, tokens: int) -> None:
        month, _ = Spending.objects.get_or_create(workspace=self.workspace, month=this_month())
        self.row = Spending.objects.filter(pk=month.pk)
        if not self.row.filter(tokens__lte=self.cap - tokens).update(tokens=F("tokens") + tokens, calls=F("calls") + 1):
            raise CapReached(f"The cap of {self.cap:,} tokens a month is reached.")

    def correct(self, tokens: int) -> None:
        self.row.update(tokens=F("tokens") + tokens)


def usage(workspace: Workspace) -> Json:
    """This month's `tokens` and `calls`, and the assessments `waiting`."""
    month = Spending.objects.of(workspace).filter(month=this_month()).first() or Spending()
    waiting = Assessment.objects.of(workspace).filter(due_at__isnull=False).count()
    return {"tokens": month.tokens, "calls": month.calls, "waiting": waiting}


MOST_ATTEMPTS = 6
PAUSE = timedelta(minutes=1)


class Withdrawn(Unavailable):
    """The log or the evaluator was taken away while the log was being judged."""


def active_policies(workspace: Workspace) -> list[ProsePolicy]:
    return select(ProsePolicy, "WHERE workspace_id = %s AND retired_at IS NULL ORDER BY name", [workspace.pk])


def queue(workspace: Workspace, wanted: Collection[tuple[int, str]]) -> None:
    """Each pair is a log's id and a policy's digest."""
    rows = [Assessment(workspace=workspace, log_id=log, policy=policy, due_at=timezone.now()) for log, policy in wanted]
    Assessment.objects.bulk_create(rows, ignore_conflicts=True)


class Sitting(MonthlyMeter):
    """One log before one evaluator."""

    def __init__(self, evaluator: Evaluator, log: Log) -> None:
        super().__init__(evaluator)
        self.evaluator, self.endpoint, self.log, self.has_left = evaluator, evaluator.endpoint, log, False
        # What the evaluator has said in this sitting.
        self.answers: list[Answer] = []

    @functools.cached_property
    def windows(self) -> list[Window]:
        return analyse(self.log, windows_in, self.endpoint.window, self.endpoint.sends_personal_data)

    @property
    def is_current(self) -> bool:
        return Evaluator.objects.filter(pk=self.evaluator.pk).exists()

    def reserve(self, tokens: int) -> None:
        """Runs before every call. A long log takes minutes, and leave to send it can end meanwhile."""
        if not Log.objects.filter(pk=self.log.pk, state=Log.State.PRESENT, restricted=False).exists():
            raise Withdrawn("The log is restricted, so it is not sent out.")
        if not self.is_current:
            raise Withdrawn("The evaluator was changed or removed.")
        super().reserve(tokens)
        if not self.has_left:
            record(Actor.portal(self.workspace), "log.evaluate", self.log.digest, evaluator=self.endpoint.address)
            self.has_left = True

    def answer(self, assessment: Assessment, asked: Question) -> Answer:
        if asked.digest not in assessment.answers:
            answer = ask(self.endpoint, asked, self)
            self.answers.append(answer)
            assessment.answers[asked.digest] = msgspec.to_builtins(answer)
            assessment.save(update_fields=["answers"])
        return msgspec.convert(assessment.answers[asked.digest], Answer)

    def conclude(self, assessment: Assessment, judgement: Judgement) -> None:
        assessment.result, assessment.cause, assessment.due_at = judgement.result.value, judgement.cause, None
        assessment.score, assessment.window = judgement.answer.score, [judgement.window.first, judgement.window.last]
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
        """Returns the evaluator's failure, if it failed."""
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
            assessment.cause, assessment.due_at = str(withdrawal), timezone.now() + 10 * PAUSE
        except Exception as error:
            known = isinstance(error, Refusal)
            assessment.cause = str(error) if known else describe_crash(f"Judging log {self.log.digest}", error)
            again = timezone.now() + PAUSE * 4**assessment.attempts
            assessment.attempts += 1
            assessment.due_at = again if assessment.attempts < MOST_ATTEMPTS else None
            return error if isinstance(error, Passing) else None
        return None


def _note_health(sitting: Sitting, failure: Unavailable | None) -> None:
    """Call under the write lock. A sitting in which nothing was asked says nothing of the evaluator."""
    evaluator = sitting.evaluator
    was_down = evaluator.is_down
    if failure:
        is_passing = isinstance(failure, Passing)
        evaluator.trouble = str(failure)
        evaluator.failures += 1 if is_passing else FAILURES_TOLERATED
        evaluator.paused_until = timezone.now() + (PAUSE if is_passing else 60 * PAUSE)
    elif any(not answer.fault for answer in sitting.answers):
        evaluator.trouble = ""
        evaluator.failures = 0
        evaluator.answered_at = timezone.now()
    elif sitting.answers:
        evaluator.failures += 1
        if evaluator.is_down or not evaluator.answered_at:
            evaluator.trouble = sitting.answers[-1].fault
    health = {name: getattr(evaluator, name) for name in ("trouble", "failures", "answered_at", "paused_until")}
    if Evaluator.objects.filter(pk=evaluator.pk).update(**health) and evaluator.is_down != was_down:
        waiting = Assessment.objects.of(evaluator.workspace).filter(due_at__isnull=False)
        revise(evaluator.workspace, logs=list(waiting.values_list("log", flat=True).distinct()))


def _assess_log(evaluator: Evaluator, log: Log) -> None:
    workspace, started_at, sitting = evaluator.workspace, timezone.now(), Sitting(evaluator, log)
    policies = {p.digest: p for p in active_policies(workspace) if p.applies_to(log.received_at)}
    queue(workspace, [(log.pk, digest) for digest in policies])
    rows = list(Assessment.objects.filter(log=log).order_by("pk"))
    due, failure = [row for row in rows if row.due_at and row.due_at <= timezone.now()], None
    before = [(row.result, row.cause, row.is_expected_soon) for row in due]
    for row in due:
        if log.state != Log.State.PRESENT:
            row.due_at, row.cause = None, "The log was deleted first."
        elif row.policy not in policies:
            row.due_at = None
        elif not evaluator.may_read(log.received_at):
            row.due_at, row.cause = None, TOO_EARLY
        elif not failure:
            failure = sitting.assess(row, policies[row.policy])
    with writing(workspace):
        assessed = [(policies[row.policy], row) for row in rows if row.policy in policies]
        for row in due:
            if row.result == Result.NOT_EVALUATED and not sitting.is_current:
                row.due_at = timezone.now()  # the next evaluator gets its turn
            row.save()
        if any(row.result != Result.NOT_EVALUATED for row in due):
            unsigned = Assessment.objects.filter(log=log, policy__in=policies, envelope=None)
            unsigned.exclude(result=Result.NOT_EVALUATED).update(envelope=sign_alignment(log, assessed, started_at))
        if before != [(row.result, row.cause, row.is_expected_soon) for row in due]:
            revise(workspace, logs=[log.pk])
        _note_health(sitting, failure)


def assess_due(workspace: Workspace, *, wait: bool = False) -> None:
    """Newest first, so that a backlog does not hold up today's work. It stops at the evaluator's first failure."""
    evaluators = Evaluator.objects.of(workspace)
    with exclusively(f"assessing {workspace.pk}", wait=wait) as ours:
        while ours and (evaluator := evaluators.exclude(paused_until__gt=timezone.now()).first()):
            due = Assessment.objects.of(workspace).filter(due_at__lte=timezone.now())
            if not (newest := due.select_related("log").order_by("-log_id").first()):
                return
            _assess_log(evaluator, newest.log)
