from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.errors import Refusal
from apeportal.web.listing import listing
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import Actor
from evidence.records.models import Log
from evidence.retention.forms import NewRule
from evidence.retention.models import Residue, Rule
from evidence.retention.rules import OVERSEERS, PENDING, abandon_change, confirm_change, draft_rule, preview_change
from evidence.retention.views.tables import log_table

ACTS = {"preview": preview_change, "confirm": confirm_change, "abandon": abandon_change}


@page(*OVERSEERS)
def rules(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = NewRule(request.POST or None)
    if rule := submitted(form, partial(draft_rule, actor)):
        return redirect(rule)
    sorts = {"state": "state", "repository": "repository", "months": "months"}
    found = listing(request, Rule.objects.of(actor.workspace), sorts, "state")
    context = {
        "form": form,
        "page": found,
        "awaits_rewrite": Residue.objects.of(actor.workspace).filter(vacuumed=True).exists(),
    }
    return render(request, "retention/rules.html", context)


@page(*OVERSEERS)
def one_rule(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    rule = Rule.objects.of(actor.workspace).find(pk=pk)
    if act := ACTS.get(request.POST.get("act", "")):
        try:
            act(actor, rule)
        except Refusal as refusal:
            messages.error(request, str(refusal))
        return redirect(rule) if rule.pk else redirect("retention")
    job = rule.preview if rule.state in PENDING else None
    listed = Log.objects.of(actor.workspace).filter(digest__in=job.result.get("listed", []) if job else [])
    return render(request, "retention/rule.html", {"rule": rule, "job": job, **log_table(request, actor, listed)})
