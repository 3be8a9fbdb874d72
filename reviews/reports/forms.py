import re
from typing import Any

from django import forms

from apeportal.text import printable
from apeportal.workspaces.models import Workspace
from evidence.impact.models import Incident
from evidence.retention.forms import day
from reviews.reports.commit_lists import DATE_ORDERS
from reviews.reports.exports import LARGEST_SAMPLE, LONGEST_TEXT
from reviews.reports.models import Schedule, System
from reviews.reports.systems import LONGEST_NAME


class LinesField(forms.CharField):
    widget = forms.Textarea(attrs={"rows": 3})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return re.split("[\n,;]", super().clean(value))


class SystemForm(forms.Form):
    name = forms.CharField(max_length=LONGEST_NAME)
    purpose = forms.CharField(widget=forms.Textarea(attrs={"rows": 2}), help_text="What it is intended to do.")
    role = forms.ChoiceField(label="Your organisation's role", choices=[("", "Choose"), *System.Role.choices])
    risk = forms.ChoiceField(label="Risk class", choices=System.Risk.choices, initial=System.Risk.UNDECIDED)
    overseers = LinesField(
        label="Assigned overseers",
        required=False,
        help_text="Logins or e-mail addresses, one on each line. A report marks decisions by anyone else.",
    )
    repositories = LinesField(required=False, help_text="One on each line. A * stands for anything: github.com/acme/*")
    agents = LinesField(required=False, help_text="Names of agents or harnesses as evidence gives them: claude-code")
    process_types = LinesField(
        required=False,
        help_text="Such as code-development. A process must match each of these three lists that is filled.",
    )


class InWorkspace(forms.Form):
    def __init__(self, workspace: Workspace, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if isinstance(system := self.fields.get("system"), forms.ModelChoiceField):
            system.queryset = System.objects.of(workspace).order_by("name")
        if isinstance(incident := self.fields.get("incident"), forms.ChoiceField):
            incidents = Incident.objects.of(workspace).order_by("-pk").values_list("pk", "title")
            incident.choices = [(pk, f"{pk}: {printable(title)}") for pk, title in incidents]


class ForSystem(InWorkspace):
    system = forms.ModelChoiceField(
        System.objects.none(), label="AI system", required=False, empty_label="The whole workspace"
    )


class ScheduleForm(ForSystem):
    every = forms.ChoiceField(label="After each", choices=Schedule.Every.choices, initial=Schedule.Every.MONTH)
    recipient = forms.CharField(required=False, max_length=LONGEST_TEXT)


class Delivery(InWorkspace):
    recipient = forms.CharField(max_length=LONGEST_TEXT, help_text="Who it is for. The trail records this.")
    with_logs = forms.BooleanField(
        label="Include the session logs",
        required=False,
        help_text="They can hold personal data and secrets. Deleted and restricted logs are never included.",
    )


class PeriodForm(ForSystem, Delivery):
    first_day = day("From", required=True)
    last_day = day("To", "UTC days, both included.", required=True)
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
    field_order = ["system", "first_day", "last_day", "sample_size", "seed", "commit_list", "date_order"]

    def clean_commit_list(self) -> bytes | None:
        return (file := self.cleaned_data["commit_list"]) and file.read()


class SampleForm(PeriodForm):
    sample_size = forms.IntegerField(label="Changes to draw", min_value=1, max_value=LARGEST_SAMPLE, initial=25)
    seed = forms.CharField(
        required=False,
        max_length=LONGEST_TEXT,
        help_text="Let the auditor choose it. The same seed draws the same sample. Left empty, it is random.",
    )


class SubjectForm(Delivery):
    subject = forms.CharField(help_text="The full commit id or other digest.")
    field_order = ["subject"]


class IncidentForm(Delivery):
    incident = forms.TypedChoiceField(coerce=int)
    field_order = ["incident"]
