"""The filters of the lists of findings and assessments. Pages, the API and commands share them."""

import re
from typing import Any

from django.db.models import QuerySet
from django_filters import CharFilter, FilterSet

from apeportal.errors import Invalid, NotFound
from apeportal.web.filters import ListFilter
from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import RULES
from evidence.formats.addresses import read_digest
from evidence.records.models import Log
from reviews.assessments.actions import rule_effects
from reviews.assessments.findings import screen
from reviews.assessments.models import Finding
from reviews.policies.case import Effect


class FindingFilter(ListFilter):
    rule = CharFilter(method="by_rule", help_text="A built-in rule's name.")
    effect = CharFilter(method="by_effect", help_text=f"One of: {', '.join(Effect)}.")
    log = CharFilter(method="by_log", help_text="A log's digest, or at least its first 8 hex digits.")

    def __init__(self, workspace: Workspace, parameters: Any) -> None:
        newest_first = Finding.objects.of(workspace).select_related("log").order_by("-dated_at", "-pk")
        super().__init__(workspace, parameters, newest_first)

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
    result = CharFilter()
