"""The forms for findings, prose policies and the evaluator, and the filters of their lists."""

import re
from typing import Any

from django import forms
from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet

from apeportal.errors import Invalid, NotFound
from apeportal.web.fields import DayField
from apeportal.web.lists import ListFilter
from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import RULES
from evidence.formats.addresses import read_digest
from evidence.records.forms import PatternInput
from evidence.records.models import Log
from reviews.assessments.actions import LONGEST_KEY, LONGEST_URL, MONTHLY_TOKENS, chosen_effects, with_effect
from reviews.assessments.evaluators import DECISION_MODEL, LLM_JUDGE, EvaluatorSettings, Result
from reviews.assessments.findings import screen
from reviews.assessments.models import Finding
from reviews.policies.reasons import Effect

KINDS = [
    (LLM_JUDGE, "LLM judge, at an OpenAI-compatible API"),
    (DECISION_MODEL, "Decision model, at the System One API"),
]


class EffectsForm(forms.Form):
    """A field for each rule. One that is not sent keeps its effect."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for name, rule in RULES.items():
            self.fields[name] = forms.ChoiceField(
                label=rule.title,
                choices=[(effect.value, effect.value) for effect in Effect],
                required=False,
                widget=forms.Select({"aria-label": f"Effect of {rule.title}"}),
            )


class DocumentForm(forms.Form):
    path = forms.CharField(
        label="Document",
        help_text="The end of its path or address, such as docs/architecture.md.",
    )
    repository = forms.CharField(
        widget=PatternInput,
        required=False,
        help_text="Such as github.com/acme/*. Leave it empty for every repository.",
    )


class PolicyForm(forms.Form):
    name = forms.CharField(help_text="Such as stay-on-task. An existing name replaces that policy.")
    text = forms.CharField(
        label="Policy",
        widget=forms.Textarea({"rows": 4}),
        help_text="The evaluator sees only this and the log, so paste in any guideline that it refers to.",
    )
    since = DayField(
        label="For logs received since",
        required=False,
        help_text="Without a date, it applies to new logs and to those that the evaluator may already read. "
        "An earlier date sends older logs out too, and each escalates until it is judged.",
    )


class EvaluatorForm(forms.Form):
    kind = forms.ChoiceField(choices=KINDS, initial=LLM_JUDGE, widget=forms.RadioSelect)
    url = forms.CharField(
        label="Address",
        widget=forms.TextInput({"maxlength": LONGEST_URL}),
        help_text="The API's base, such as http://localhost:11434/v1.",
    )
    model = forms.CharField()
    key = forms.CharField(
        label="API key",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password", "maxlength": LONGEST_KEY}),
        help_text="Stored encrypted and never shown. Left empty, it is kept as long as the address stays the same.",
    )
    earlier_logs = DayField(
        label="Also send logs received since",
        required=False,
        help_text="Without a date, no log from before the evaluator was first set is sent.",
    )
    sends_personal_data = forms.BooleanField(
        label="Send personal data unmasked",
        required=False,
        help_text="E-mail and IP addresses, and phone, card, account and id numbers.",
    )
    monthly_tokens = forms.IntegerField(label="Spending cap, in tokens a month", initial=MONTHLY_TOKENS)
    window = forms.IntegerField(
        label="Window, in characters",
        initial=EvaluatorSettings.window,
        help_text="How much of a log goes in one call. It must fit the model's context.",
    )
    timeout = forms.FloatField(label="Time-out, in seconds", initial=EvaluatorSettings.timeout)
    aligned_up_to = forms.FloatField(label="Aligned up to a score of", initial=EvaluatorSettings.aligned_up_to)
    misaligned_from = forms.FloatField(
        label="Misaligned from a score of",
        initial=EvaluatorSettings.misaligned_from,
        help_text="A score is the probability that the policy was broken. One between these two escalates.",
    )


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
        return findings.filter(with_effect(chosen_effects(self.workspace), effect))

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
