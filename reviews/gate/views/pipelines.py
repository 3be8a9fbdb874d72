"""What pipelines asked the gate, and the forges that get its answers as commit statuses."""

from functools import partial

from django import forms
from django.contrib import messages
from django.db.models import Count, F, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apeportal.web.listing import long_listing
from apeportal.web.pages import download, page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.addresses import repository_name
from evidence.records.models import Subject
from evidence.records.repositories import filter_patterns, within
from evidence.records.widgets import PatternInput
from reviews.gate.forges import connect_forge, disconnect_forge
from reviews.gate.models import Forge, Inquiry, Outcome
from reviews.gate.policies import RECENT, current_policy
from reviews.gate.summaries import signed_summary


class ForgeForm(forms.Form):
    kind = forms.ChoiceField(label="Forge", choices=Forge.Kind)
    repositories = forms.CharField(widget=PatternInput, help_text="A host or an organisation, such as github.com/acme.")
    token = forms.CharField(
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="GitHub: write commit statuses, and read contents. GitLab: the api scope. It is stored encrypted.",
    )
    api_url = forms.CharField(label="API address", required=False, help_text="Only if it is not the host's usual one.")


@page(*READERS)
def inquiries(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace, (_, policy) = actor.workspace, current_policy(actor.workspace)
    rows = Inquiry.objects.of(workspace)
    if words := request.GET.get("q", "").strip().lower():
        rows = rows.filter(Q(repository__contains=repository_name(words)) | Q(value__startswith=words))
    if patterns := filter_patterns(request.GET.get("repository", "")):
        rows = rows.filter(within("repository", patterns))
    counts = dict(rows.filter(asked_at__gt=timezone.now() - RECENT).values_list("outcome").annotate(Count("pk")))
    if outcome := request.GET.get("verdict"):
        rows = rows.filter(outcome=outcome)
    found = long_listing(request, workspace, rows, {"asked": F("asked_at")}, "-asked")
    known = Subject.objects.of(workspace).filter(value__in=[row.value for row in found.rows])
    titles = dict(known.values_list("value", "title"))
    context = {
        "page": found,
        "rows": [(row, titles.get(row.value), policy.observes(row.repository)) for row in found.rows],
        "counts": [(outcome, counts.get(outcome, 0)) for outcome in Outcome.values],
        "outcomes": Outcome.values,
        "observed": policy.observe,
    }
    return render(request, "gate/inquiries.html", context)


@page(*READERS)
def summary(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    signed = signed_summary(actor, digest, request.GET.get("repository", ""))
    return download(signed, f"{digest[:10]}.vsa.json", "application/json")


@page(Role.ADMIN)
def forges(request: HttpRequest, actor: Actor) -> HttpResponse:
    if prefix := request.POST.get("disconnect", "").replace("\x00", ""):
        disconnect_forge(actor, prefix)
        return redirect("forges")
    form = ForgeForm(request.POST or None)
    if submitted(form, partial(connect_forge, actor)):
        messages.success(request, "The forge is connected. The Gate page shows each status as it is posted.")
        return redirect("forges")
    failing = Inquiry.objects.of(actor.workspace).filter(post_at__isnull=False).exclude(error="").order_by("-post_at")
    rows = Forge.objects.of(actor.workspace).order_by("prefix")
    context = {"forges": [(row, failing.filter(within("repository", [row.prefix])).first()) for row in rows]}
    return render(request, "gate/forges.html", context | {"form": form})
