"""The filters of the lists of findings and assessments. Pages, the API and commands share them."""

import re

from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet

from apeportal.errors import Invalid, NotFound
from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import RULES
from evidence.formats.addresses import read_digest
from evidence.records.models import Log
from reviews.assessments.actions import rule_effects
from reviews.assessments.evaluators import Result
from reviews.assessments.findings import screen
from reviews.assessments.models import Assessment, Finding
from reviews.policies.case import Effect


class FindingFilter(FilterSet):
    rule = CharFilter(method="by_rule", help_text="A built-in rule's name.")
    effect = CharFilter(method="by_effect", help_text=f"One of: {', '.join(Effect)}.")
    log = CharFilter(method="by_log", help_text="A log's digest, or at least its first 8 hex digits.")

    class Meta:
        model = Finding
        fields: list[str] = []

    def findings(self, workspace: Workspace) -> QuerySet[Finding]:
        """Newest first."""
        if not self.is_valid():
            raise Invalid(f"The value of {', '.join(self.errors)} cannot be searched for.")
        self.workspace = workspace
        return self.filter_queryset(Finding.objects.of(workspace).select_related("log").order_by("-dated_at", "-pk"))

    def by_rule(self, findings: QuerySet[Finding], name: str, rule: str) -> QuerySet[Finding]:
        if rule not in RULES:
            raise Invalid(f"There is no rule {rule[:100]!r}.")
        return findings.filter(rule=rule)

    def by_effect(self, findings: QuerySet[Finding], name: str, effect: str) -> QuerySet[Finding]:
        if effect not in list(Effect):
            raise Invalid(f"An effect is one of {', '.join(Effect)}.")
        effects = rule_effects(self.workspace)
        return findings.filter(rule__in=[rule for rule in effects if effects[rule] == effect])

    def by_log(self, findings: QuerySet[Finding], name: str, digest: str) -> QuerySet[Finding]:
        """Asking about a log also finishes its findings."""
        start = read_digest(digest)
        if not re.fullmatch("[0-9a-f]{8,64}", start):
            raise Invalid("Name a log by its digest, or by at least the first 8 hex digits of it.")
        ids = list(Log.objects.of(self.workspace).filter(digest__startswith=start).values_list("pk", flat=True))
        if not ids:
            raise NotFound("This workspace has no such log.")
        screen(self.workspace, ids)
        return findings.filter(log__in=ids)


class AssessmentFilter(FilterSet):
    result = ChoiceFilter(choices=[(result.value, result.value) for result in Result])

    class Meta:
        model = Assessment
        fields: list[str] = []

    def assessments(self, workspace: Workspace) -> QuerySet[Assessment]:
        if not self.is_valid():
            raise Invalid(f"A result is one of {', '.join(Result)}.")
        return self.filter_queryset(Assessment.objects.of(workspace))
