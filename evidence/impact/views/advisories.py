"""The pages for advisories, their feeds, and the labels of packages."""

from django import forms
from django.contrib import messages
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apeportal.errors import Invalid
from apeportal.web.lists import listing
from apeportal.web.pages import download, page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.osv import read_advisories
from evidence.impact.advisories import Added, add_advisories, decide_label, delete_advisory, resembling_inventory
from evidence.impact.feeds import unwatch_feed, watch_feed
from evidence.impact.filters import AdvisoryFilter
from evidence.impact.models import Advisory, Feed, Label
from evidence.impact.saved_searches import RESPONDERS
from evidence.impact.search.query import ADVISORY, Query


class AdvisoryForm(forms.Form):
    pasted = forms.CharField(
        label="Paste an OSV record",
        required=False,
        widget=forms.Textarea(
            {"rows": 5, "spellcheck": "false", "placeholder": '{"id": "MAL-2025-47604", "affected": […]}'}
        ),
    )
    file = forms.FileField(label="Or choose a file", required=False, help_text="One record, a list of them, or a zip.")


def _search_for(query: Query) -> HttpResponse:
    return redirect(f"{reverse('impact')}?{query.encoded}")


@page(*READERS)
def advisories(request: HttpRequest, actor: Actor) -> HttpResponse:
    def add(pasted: str, file: UploadedFile | None) -> Added:
        if bool(pasted) == bool(file):
            raise Invalid("Either paste a record or choose a file.")
        return add_advisories(actor, file.read() if file else pasted.encode(errors="replace"))

    form = AdvisoryForm(request.POST or None, request.FILES or None)
    if added := submitted(form, add):
        messages.success(request, str(added))
        for refusal in added.refusals[:5]:
            messages.error(request, refusal)
        if len(added.advisories) == 1:
            return _search_for(Query(ADVISORY, added.advisories[0]))
        return redirect("advisories")
    workspace = actor.workspace
    familiar = resembling_inventory(workspace)
    rows = AdvisoryFilter(workspace, request.GET, Advisory.objects.of(workspace).defer("record")).qs
    found = listing(request, rows, {"id": "identifier", "received": "received_at"}, "-received")
    context = {
        "tab": "advisories",
        "form": form,
        "page": found,
        "familiar": set(familiar.filter(pk__in=[row.pk for row in found.rows]).values_list("pk", flat=True)),
        "feeds": Feed.objects.of(workspace).order_by("pk"),
        "labels": Label.objects.of(workspace).order_by("package", "label"),
        "may_respond": actor.may_everywhere(*RESPONDERS),
        "is_admin": actor.may(Role.ADMIN),
    }
    return render(request, "impact/advisories.html", context)


@page(*READERS)
def advisory(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    row = Advisory.objects.of(actor.workspace).find(pk=pk)
    if "delete" in request.POST:
        delete_advisory(actor, row)
        messages.success(request, f"{row.identifier} is deleted.")
        return redirect("advisories")
    if "download" in request.GET:
        return download(bytes(row.record), f"advisory-{row.pk}.json", "application/json")
    record = next(read_advisories(bytes(row.record)))
    context = {"advisory": row, "record": record, "may_respond": actor.may_everywhere(*RESPONDERS), "tab": "advisories"}
    return render(request, "impact/advisory.html", context)


@require_POST
@page(*RESPONDERS)
def label(request: HttpRequest, actor: Actor) -> HttpResponse:
    given = request.POST
    confirmed = {"confirm": True, "reject": False}.get(given.get("decision", ""))
    decide_label(actor, given.get("package", ""), given.get("label", ""), confirmed)
    return _search_for(Query.read(request.GET)) if request.GET else redirect("advisories")


@require_POST
@page(Role.ADMIN)
def feeds(request: HttpRequest, actor: Actor, pk: int | None = None) -> HttpResponse:
    if pk is None:
        watch_feed(actor, request.POST.get("url", ""))
    else:
        unwatch_feed(actor, Feed.objects.of(actor.workspace).find(pk=pk))
    return redirect("advisories")
