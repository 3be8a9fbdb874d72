"""The pages for reports, schedules and AI systems."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from apeportal.trail.models import Entry
from apeportal.web.charts import start_of
from apeportal.web.edits import edited
from apeportal.web.lists import filtered, listing
from apeportal.web.pages import page, streamed_download, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.statements import EvidenceKind
from evidence.records.models import Statement
from reviews.reports import actions, forms, systems
from reviews.reports.actions import EXPORTERS, hand_out
from reviews.reports.models import Export, Schedule, System
from reviews.reports.recipients import handouts
from reviews.retention.models import Erasure


def zip_response(actor: Actor, export: Export, recipient: str) -> StreamingHttpResponse:
    response = streamed_download(hand_out(actor, export, recipient), export.filename, "application/zip")
    response["Content-Length"] = export.size
    return response


class Tab(NamedTuple):
    """One kind of report, on the page that starts one."""

    label: str
    form: type[forms.ExportForm]
    start: Callable[..., Export]


TABS = {
    "ai-act": Tab("AI Act report", forms.PeriodForm, actions.export_period),
    "sample": Tab("Random sample", forms.SampleForm, actions.export_period),
    "subject": Tab("One commit", forms.SubjectForm, actions.export_subject),
    "incident": Tab("One incident", forms.IncidentForm, actions.export_incident),
}
RECENT = timedelta(days=90)
MOST_DOWNLOADS = 200
# A system's page tries its lists on this many processes.
MATCHED = 1000


@page(*EXPORTERS)
def reports(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = forms.ScheduleForm(actor.workspace, request.POST or None)
    if submitted(form, partial(actions.add_schedule, actor)):
        messages.success(request, "The schedule is set.")
        return redirect("reports")
    made = filtered(forms.ExportFilter(request.GET, Export.objects.of(actor.workspace).defer("totals", "attention")))
    found = listing(request, actions.with_state(made), {"made": "created_at", "recipient": "recipient"}, "-made")
    planned = Schedule.objects.of(actor.workspace).select_related("system").order_by("pk")
    context = {
        "page": found,
        "kinds": Export.Kind.values,
        "schedules": [(schedule, actions.due_day(schedule)) for schedule in planned],
        "form": form,
    }
    return render(request, "reports/list.html", context)


@page(*EXPORTERS)
def export(request: HttpRequest, actor: Actor) -> HttpResponse:
    kind = next((name for name in TABS if name in request.GET or name == request.GET.get("kind")), "ai-act")
    tab = TABS[kind]
    today = timezone.now().date()
    initial = {"first_day": start_of("quarter", today - RECENT), "last_day": today} | request.GET.dict()
    form = tab.form(actor.workspace, request.POST or None, request.FILES or None, initial=initial)
    if made := submitted(form, partial(tab.start, actor)):
        return redirect(made)
    if form.is_bound and isinstance(form, forms.PeriodForm):
        form.keep_list()
    tabs = [(name, TABS[name].label) for name in TABS]
    return render(request, "reports/export.html", {"form": form, "kind": kind, "tabs": tabs})


@page(*EXPORTERS)
def report(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    made = actions.find_export(actor.workspace, pk)
    if request.method == "POST":
        actions.remove_zip(actor, made)
        messages.success(request, "The portal's copy of the zip is removed.")
        return redirect(made)
    taken = Entry.objects.of(actor.workspace).filter(target=str(pk), action="export.download").order_by("-sequence")
    return render(
        request, "reports/report.html", {"export": made, "job": made.job, "downloads": taken[:MOST_DOWNLOADS]}
    )


@page(Role.COMPLIANCE)
def recipients(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """The part of an erasure's page that lists who was handed the person's data."""
    erasure = Erasure.objects.of(actor.workspace).exclude(ran_at=None).find(pk=pk)
    return render(request, "reports/recipients.html", {"handouts": handouts(erasure)})


@require_POST
@page(*EXPORTERS)
def download(request: HttpRequest, actor: Actor, pk: int) -> HttpResponseBase:
    return zip_response(actor, actions.find_export(actor.workspace, pk), request.POST.get("recipient", ""))


@require_POST
@page(*EXPORTERS)
def unschedule(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    actions.remove_schedule(actor, Schedule.objects.of(actor.workspace).find(pk=pk))
    messages.success(request, "The schedule is stopped.")
    return redirect("reports")


@page(*READERS)
def system_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    found = listing(request, System.objects.of(actor.workspace), {"name": "name", "risk": "risk"}, "name")
    context = {"page": found, "may_edit": actor.may_everywhere(Role.COMPLIANCE), "may_export": actor.may(*EXPORTERS)}
    return render(request, "reports/systems.html", context)


@page(*READERS)
def system(request: HttpRequest, actor: Actor, pk: int | None = None) -> HttpResponse:
    known = System.objects.of(actor.workspace).find(pk=pk) if pk is not None else None
    if known is None:
        actor.require(Role.COMPLIANCE)
    elif "remove" in request.POST:
        systems.remove_system(actor, known)
        messages.success(request, "The AI system is removed. Its reports stay.")
        return redirect("systems")

    def stored() -> dict[str, object]:
        return systems.described(System.objects.of(actor.workspace).find(pk=pk)) if known else {}

    form = forms.SystemForm(request.POST or None)
    if saved := edited(actor, form, stored, partial(systems.save_system, actor, known)):
        messages.success(request, "The AI system is saved.")
        return redirect(saved)
    verified = Statement.objects.of(actor.workspace).filter(kind=EvidenceKind.PROCESS, trust=Statement.Trust.VERIFIED)
    latest = list(verified.exclude(ended_at=None).order_by("-ended_at").values_list("pk", flat=True)[:MATCHED])
    context = {
        "system": known,
        "form": form,
        "processes": known and systems.statements_of(known, verified.filter(pk__in=latest)).count(),
        "latest": len(latest),
        "may_edit": actor.may_everywhere(Role.COMPLIANCE),
        "may_export": actor.may(*EXPORTERS),
    }
    return render(request, "reports/system.html", context)
