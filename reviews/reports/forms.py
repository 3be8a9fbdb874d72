import secrets
from datetime import timedelta
from typing import Any

import django_filters
from django import forms
from django.db.models import Q, QuerySet

from apeportal.core.text import printable
from apeportal.web.fields import DayField, LinesField
from apeportal.web.models import Memo
from apeportal.workspaces.models import Workspace
from evidence.impact.models import Incident
from evidence.records.forms import PatternLines
from reviews.reports.commit_lists import DATE_ORDERS, LARGEST_LIST
from reviews.reports.models import Export, Schedule, System

LIST_KEPT_FOR = timedelta(hours=1)


class ExportFilter(django_filters.FilterSet):
    kind = django_filters.CharFilter()
    q = django_filters.CharFilter(method="search", help_text="Words in the scope or the recipient.")

    def search(self, exports: QuerySet[Export], name: str, words: str) -> QuerySet[Export]:
        return exports.filter(Q(scope__icontains=words) | Q(recipient__icontains=words))


class PeopleField(LinesField):
    """A list of people. A comma separates addresses, but in `Müller, Anna` it is part of the name."""

    def clean(self, value: Any) -> list[str]:
        people = []
        for line in super().clean(value):
            parts = [part for part in line.split(",") if part.strip()]
            people += parts if all("@" in part for part in parts) else [line]
        return people


class SystemForm(forms.Form):
    name = forms.CharField()
    purpose = forms.CharField(widget=forms.Textarea(attrs={"rows": 2}), help_text="What it is intended to do.")
    role = forms.ChoiceField(label="Your organisation's role", choices=[("", "Choose"), *System.Role.choices])
    risk = forms.ChoiceField(label="Risk class", choices=System.Risk.choices, initial=System.Risk.UNDECIDED)
    overseers = PeopleField(
        label="Assigned overseers",
        separators=";",
        required=False,
        help_text="Logins, e-mail addresses or names, one on each line. A report marks decisions by anyone else.",
    )
    repositories = LinesField(
        required=False,
        widget=PatternLines(needs_host=False),
        help_text="One on each line. A * stands for anything: github.com/acme/*",
    )
    agents = LinesField(required=False, help_text="Names of agents or harnesses as evidence gives them: claude-code")
    process_types = LinesField(
        required=False,
        help_text="Such as code-development. A process must match each of these three lists that is filled.",
    )


class WorkspaceForm(forms.Form):
    """Offers the workspace's own AI systems and incidents, in whichever of those fields the form has."""

    def __init__(self, workspace: Workspace, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if isinstance(system := self.fields.get("system"), forms.ModelChoiceField):
            system.queryset = System.objects.of(workspace).order_by("name")
        if isinstance(incident := self.fields.get("incident"), forms.ChoiceField):
            incidents = Incident.objects.of(workspace).order_by("-pk").values_list("pk", "title")
            incident.choices = [(pk, f"{pk}: {printable(title)}") for pk, title in incidents]


class SystemChoiceForm(WorkspaceForm):
    system = forms.ModelChoiceField(
        System.objects.none(), label="AI system", required=False, empty_label="The whole workspace"
    )


class ScheduleForm(SystemChoiceForm):
    every = forms.ChoiceField(label="After each", choices=Schedule.Every.choices, initial=Schedule.Every.MONTH)
    recipient = forms.CharField(required=False)


class ExportForm(WorkspaceForm):
    recipient = forms.CharField(help_text="Who it is for. The trail records this.")
    with_logs = forms.BooleanField(
        label="Include the session logs",
        required=False,
        help_text="They can contain personal data and secrets. Deleted and restricted logs are never included.",
    )


class PeriodForm(SystemChoiceForm, ExportForm):
    first_day = DayField(label="From")
    last_day = DayField(label="To", help_text="UTC days, both included.")
    commit_list = forms.FileField(
        label="Independent list of commits or deployments",
        required=False,
        help_text="Output of git log, or a CSV or XLSX file. The report lists those that have no evidence.",
    )
    date_order = forms.ChoiceField(
        label="Order of dates such as 03/04/2026 in that list",
        required=False,
        choices=[
            ("", "Work it out from the list"),
            *((order, order.replace("-", " ").capitalize()) for order in DATE_ORDERS),
        ],
    )
    date_column = forms.CharField(
        label="Column of dates in that list",
        required=False,
        help_text="Its heading or its number, if the list has several.",
    )
    # Names the list that was sent with a refused form. A browser does not send a file again.
    kept_list = forms.CharField(required=False, widget=forms.HiddenInput)
    field_order = ["system", "first_day", "last_day", "sample_size", "seed", "commit_list", "date_order", "date_column"]

    def clean(self) -> dict[str, Any]:
        ticket = self.cleaned_data.pop("kept_list", "")
        if file := self.cleaned_data.get("commit_list"):
            self.cleaned_data["commit_list"] = file.read()
        elif ticket and "commit_list" in self.cleaned_data:
            self.cleaned_data["commit_list"] = Memo.read(f"commit list {ticket}")
            if self.cleaned_data["commit_list"] is None:
                self.add_error("commit_list", "The list that you sent is no longer kept. Choose the file again.")
        return self.cleaned_data

    def keep_list(self) -> None:
        """Call before a refused form is shown again, so that the next try has the same list."""
        data = self.cleaned_data.get("commit_list")
        if not data or len(data) > LARGEST_LIST:
            return
        if "commit_list" in self.files:
            ticket = secrets.token_urlsafe(24)
            Memo.write(f"commit list {ticket}", data, LIST_KEPT_FOR)
            self.data = {**self.data.dict(), "kept_list": ticket}  # type: ignore[attr-defined]
        self["commit_list"].help_text = "The list that you sent is kept. Choose a file only to replace it."


class SampleForm(PeriodForm):
    sample_size = forms.IntegerField(label="Commits to draw", initial=25)
    seed = forms.CharField(
        required=False,
        help_text="Let the auditor choose it. The same seed draws the same sample. Left empty, it is random.",
    )


class SubjectForm(ExportForm):
    subject = forms.CharField(label="Commit", help_text="The full commit id, or the digest of a support case or log.")
    field_order = ["subject"]


class IncidentForm(ExportForm):
    incident = forms.TypedChoiceField(coerce=int)
    field_order = ["incident"]
