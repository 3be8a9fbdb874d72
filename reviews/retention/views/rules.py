"""The pages for retention rules."""

from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.errors import Refusal
from apeportal.web.lists import listing
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import Actor
from evidence.records.models import Log
from reviews.retention.actions import (
    OVERSEERS,
    PENDING,
    RulePreview,
    abandon_change,
    confirm_change,
    draft_rule,
    preview_change,
)
from reviews.retention.forms import NewRule
from reviews.retention.models import Residue, Rule
from reviews.retention.views.logs import log_table

RULE_ACTS = {"preview": preview_change, "confirm": confirm_change, "abandon": abandon_change}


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
    if act := RULE_ACTS.get(request.POST.get("act", "")):
        try:
            act(actor, rule)
        except Refusal as refusal:
            messages.error(request, str(refusal))
        return redirect(rule) if rule.pk else redirect("retention")
    job = rule.preview if rule.state in PENDING else None
    preview = RulePreview.from_result(job.result if job else {})
    listed = Log.objects.of(actor.workspace).filter(digest__in=preview.listed)
    return render(
        request,
        "retention/rule.html",
        {"rule": rule, "job": job, "preview": preview, **log_table(request, actor, listed)},
    )
