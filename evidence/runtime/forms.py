"""The forms for replays and runtimes, and the filters of their lists."""

from typing import Any

from django import forms
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django_filters import CharFilter, FilterSet

from apeportal.core.text import printable
from evidence.records.forms import PatternInput
from evidence.runtime.actions import DEFAULT_TIMEOUT
from evidence.runtime.events import Event
from evidence.runtime.findings import keyed_hash
from evidence.runtime.models import STALLED_AFTER, Adapter, Execution, Replay
from evidence.runtime.replays import TARGETS

LONGEST_MENU = 500
# Spelled so that the index of unsealed executions serves it.
RUNNING = Q(status=Execution.Status.RUNNING, log=None, erased_at=None)


class ExecutionFilter(FilterSet):
    q = CharFilter(method="by_id_or_agent")
    status = CharFilter(method="by_status", strip=False)
    findings = CharFilter(method="with_findings", strip=False)

    def by_id_or_agent(self, executions: QuerySet[Execution], name: str, typed: str) -> QuerySet[Execution]:
        return executions.filter(Q(external_hash=keyed_hash(typed)) | Q(agent_name__istartswith=typed))

    def by_status(self, executions: QuerySet[Execution], name: str, status: str) -> QuerySet[Execution]:
        return executions.filter(RUNNING if status == Execution.Status.RUNNING else Q(status=status))

    def with_findings(self, executions: QuerySet[Execution], name: str, ticked: str) -> QuerySet[Execution]:
        stalled = RUNNING & Q(heard_at__lt=timezone.now() - STALLED_AFTER)
        return executions.filter(Q(has_findings=True) | stalled)


class ReplayFilter(FilterSet):
    state = CharFilter(strip=False)


class ProposalForm(forms.Form):
    intervention = forms.ChoiceField(
        choices=Replay.Intervention.choices, widget=forms.RadioSelect, initial=Replay.Intervention.WITHHOLD_RESULT
    )
    sequence = forms.IntegerField(label="At event")
    replacement = forms.CharField(
        required=False,
        help_text="For a result, a reference that the runtime resolves, never the result itself. Or a model's name.",
    )
    replacement_digest = forms.CharField(label="The replacement's sha256", required=False)
    reason = forms.CharField(help_text="What the replay is to find out. The approver reads this.")
    cost_bearer = forms.CharField(label="Who bears the cost", help_text="A team or a cost centre.")
    adapter = forms.CharField()

    def __init__(self, data: Any, events: list[Event], adapters: list[Adapter]) -> None:
        super().__init__(data)
        self.fields["adapter"].widget = forms.Select(choices=[(adapter.name, adapter.name) for adapter in adapters])
        calls = [(e.sequence, printable(f"{e.sequence} · {e.summary}")) for e in events if e.type in TARGETS.values()]
        if len(calls) <= LONGEST_MENU:
            self.fields["sequence"].widget = forms.Select(choices=[("", "Choose a call"), *calls])


class ReporterForm(forms.Form):
    reporter = forms.CharField(help_text="The user whose tokens the runtime holds.")

    def __init__(self, request: HttpRequest, prefix: str, collectors: list[str]) -> None:
        data: Any = request.POST if request.POST.get("act") == prefix else None
        super().__init__(data, prefix=prefix)
        self.fields["reporter"].widget = forms.Select(choices=[("", "Choose…"), *((name, name) for name in collectors)])


class AllowanceForm(ReporterForm):
    repository = forms.CharField(
        widget=PatternInput, help_text="Such as git.example.com/shop/*. A lone * is every gate, for cases too."
    )


class AdapterForm(ReporterForm):
    name = forms.CharField()
    url = forms.CharField(label="Address", help_text="The portal posts its signed requests here.")
    timeout = forms.IntegerField(label="Seconds until the variant is due", initial=DEFAULT_TIMEOUT)
