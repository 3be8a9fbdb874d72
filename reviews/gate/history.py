"""What rules would have done, and what they did."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from django.db.models import Count, QuerySet
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.records.models import Subject
from reviews.gate.cases import load_cases, load_directory
from reviews.gate.models import Review, Verdict
from reviews.gate.policies import check_process_types
from reviews.policies.approvals import current_approvals
from reviews.policies.evaluate import rule_reasons
from reviews.policies.policy import Rule
from reviews.policies.reasons import Reason

# How many of the latest subjects a rule is tried on, and how many its record counts.
TRIED = 1000
COUNTED = 10_000
BATCH = 250
PERIOD = timedelta(days=30)
PAST_TENSES = {"block": "blocked", "escalate": "escalated", "alert": "alerted on"}


@dataclass
class Trial:
    """What a rule would have done to the latest subjects."""

    rule: Rule
    tried: int
    hits: list[tuple[Subject, Reason]] = field(default_factory=list)

    def __str__(self) -> str:
        return f"would have {PAST_TENSES[str(self.rule.effect)]} {len(self.hits):,} of the last {self.tried:,}"


def _latest(workspace: Workspace) -> QuerySet[Subject]:
    return Subject.objects.of(workspace).filter(listed=True).order_by("-ended_at", "-pk")


def try_rules(actor: Actor, rules: Sequence[Rule], last: int = TRIED) -> list[Trial]:
    """Runs these rules on the latest subjects, each in the repository that it claims. Stores nothing."""
    actor.require(*READERS)
    check_process_types(actor.workspace, rules)
    subjects = list(_latest(actor.workspace).defer("components")[:last])
    trials = {rule.name: Trial(rule, len(subjects)) for rule in rules}
    for batch in batches(subjects, BATCH):
        cases = load_cases(actor.workspace, batch, None)
        directory = load_directory(actor.workspace, cases, rules)
        for subject, case in zip(batch, cases, strict=True):
            for reason in rule_reasons(case, rules, directory, current_approvals(case)):
                trials[reason.rule].hits.append((subject, reason))
    return list(trials.values())


@dataclass
class RuleRecord:
    """How often a rule fired lately, and its reviews by state."""

    name: str
    fired: int
    reviews: Counter[str]

    @property
    def escalated(self) -> int:
        return self.reviews.total()

    @property
    def approved(self) -> int:
        return self.reviews[Review.State.APPROVED]

    @property
    def decided(self) -> int:
        return self.approved + self.reviews[Review.State.REJECTED]

    @property
    def noisy(self) -> bool:
        """Whether reviewers approve nearly all that it escalates."""
        return self.decided >= 10 and self.approved >= 0.95 * self.decided


def rule_records(workspace: Workspace, names: Sequence[str] = ()) -> tuple[int, list[RuleRecord]]:
    """How many of the period's latest subjects are counted, and a record for these rules and every other that fired."""
    since = timezone.now() - PERIOD
    latest = _latest(workspace).filter(ended_at__gt=since).values("pk")[:COUNTED]
    judged = Verdict.objects.filter(subject__in=latest, current=True, shown=True)
    total = 0
    fired: Counter[str] = Counter()
    reviews: dict[str, Counter[str]] = defaultdict(Counter)
    for rules, count in judged.values_list("rules").annotate(Count("pk")):
        total += count
        fired.update(dict.fromkeys(rules, count))
    opened = Review.objects.of(workspace).filter(opened_at__gt=since)
    for rules, state, count in opened.values_list("rules", "state").annotate(Count("pk")):
        for name in rules:
            reviews[name][state] += count
    records = [RuleRecord(name, fired[name], reviews[name]) for name in {*names, *fired, *reviews}]
    return total, sorted(records, key=lambda record: (-record.escalated, -record.fired, record.name))
