from collections import Counter
from datetime import date
from functools import partial
from typing import Any

from django.contrib import messages
from django.db.models import Exists, OuterRef
from django.forms import model_to_dict
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.errors import Conflict, Refusal
from apeportal.web.edits import edited, unless_changed
from apeportal.web.lists import filtered, listing
from apeportal.web.pages import page, streamed_download, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.findings.catalogue import RULES, UNREAD_DOCUMENT
from evidence.records.selectors import subjects_citing
from reviews.assessments import actions
from reviews.assessments.decisions import export_decisions
from reviews.assessments.evaluators import EvaluatorSettings, Result
from reviews.assessments.findings import mandatory_documents, unscreened
from reviews.assessments.forms import (
    AssessmentFilter,
    DocumentForm,
    EffectsForm,
    EvaluatorForm,
    FindingFilter,
    PolicyForm,
)
from reviews.assessments.models import Assessment, Evaluator, Finding, MandatoryDocument, ProsePolicy
from reviews.assessments.ready_policies import READY_POLICIES
from reviews.assessments.spending import usage
from reviews.assessments.tasks import active_policies
from reviews.policies.reasons import Effect

EFFECT_TONES = {Effect.BLOCK: "bad", Effect.ESCALATE: "warn", Effect.ALERT: "quiet"}


def _tab(request: HttpRequest, actor: Actor, name: str, **context: Any) -> HttpResponse:
    return render(request, f"assessments/{name}.html", {"tab": name, "is_admin": actor.may(Role.ADMIN), **context})


def _badge(effect: str | None) -> dict[str, str] | None:
    return {"word": effect, "tone": EFFECT_TONES[Effect(effect)]} if effect else None


@page(*READERS)
def findings(request: HttpRequest, actor: Actor) -> HttpResponse:
    problem = ""
    try:
        found = FindingFilter(actor.workspace, request.GET).qs
    except Refusal as refusal:
        found = Finding.objects.none()
        problem = str(refusal)
    if not request.GET.get("log"):
        # Each snapshot repeats the findings of the one before it.
        repeats = found.filter(log__prefix=OuterRef("log"), rule=OuterRef("rule"), event=OuterRef("event"))
        found = found.filter(~Exists(repeats))
    shown = listing(request, found, {"date": "dated_at"}, "-date")
    subjects = subjects_citing(actor.workspace, [finding.log for finding in shown.rows])
    chosen = actions.chosen_effects(actor.workspace)
    return _tab(
        request,
        actor,
        "findings",
        page=shown,
        rows=[(one, _badge(actions.listed_effect(chosen, one)), subjects[one.log_id]) for one in shown.rows],
        rules=sorted(RULES.keys() - {UNREAD_DOCUMENT.name}),
        problem=problem,
        effects=list(Effect),
        waiting=unscreened(actor.workspace).count(),
    )


@page(*READERS)
def rules(request: HttpRequest, actor: Actor) -> HttpResponse:
    return _rules_tab(request, actor, DocumentForm(request.POST or None), EffectsForm())


@require_POST
@page(Role.ADMIN)
def set_effects(request: HttpRequest, actor: Actor) -> HttpResponse:
    return _rules_tab(request, actor, DocumentForm(), EffectsForm(request.POST))


def _rules_tab(request: HttpRequest, actor: Actor, form: DocumentForm, effects_form: EffectsForm) -> HttpResponse:
    def save_effects(**effects: str) -> None:
        actions.set_effects(actor, {rule: effect for rule, effect in effects.items() if effect})

    if edited(actor, effects_form, partial(actions.rule_effects, actor.workspace), save_effects):
        messages.success(request, "The effects are saved, and verdicts follow them.")
        return redirect("finding-rules")
    if submitted(form, partial(actions.require_document, actor)):
        messages.success(request, "The document is mandatory.")
        return redirect("finding-rules")
    effects = actions.rule_effects(actor.workspace)
    rows = [(RULES[rule], _badge(effect), effects_form[rule]) for rule, effect in effects.items()]
    documents = mandatory_documents(actor.workspace)
    return _tab(request, actor, "rules", rows=rows, effects_form=effects_form, documents=documents, form=form)


@require_POST
@page(Role.ADMIN)
def release_document(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    document = MandatoryDocument.objects.of(actor.workspace).find(pk=pk)
    actions.release_document(actor, document.path, document.repository)
    return redirect("finding-rules")


def _wordings(actor: Actor, **lookup: str) -> dict[str, str]:
    """The digests of the policies in force, by which a page notices that somebody else has changed one."""
    active = ProsePolicy.objects.of(actor.workspace).filter(retired_at=None, **lookup)
    return {f"the policy {name}": digest for name, digest in active.values_list("name", "digest")}


@page(*READERS)
def policies(request: HttpRequest, actor: Actor) -> HttpResponse:
    def add(name: str, **fields: Any) -> ProsePolicy:
        with unless_changed(request, actor, partial(_wordings, actor, name__iexact=name)):
            return actions.add_policy(actor, name, **fields)

    form = PolicyForm(request.POST or None)
    if submitted(form, add):
        messages.success(request, "The policy is in force.")
        return redirect("prose-policies")
    every = ProsePolicy.objects.of(actor.workspace)
    active = active_policies(actor.workspace)
    assessments = filtered(AssessmentFilter(request.GET, Assessment.objects.of(actor.workspace)))
    assessments = assessments.select_related("log", "envelope").defer("envelope__body")
    shown = listing(request, assessments, {"changed": "changed_at"}, "-changed")
    names = dict(every.order_by("pk").values_list("digest", "name"))
    return _tab(
        request,
        actor,
        "policies",
        form=form,
        policies=active,
        ready=[(name, text) for name, text in READY_POLICIES.items() if not any(p.name == name for p in active)],
        wordings=_wordings(actor),
        retired=every.filter(retired_at__isnull=False).order_by("-retired_at"),
        has_evaluator=Evaluator.objects.of(actor.workspace).exists(),
        page=shown,
        rows=[(assessment, names[assessment.policy]) for assessment in shown.rows],
        results=list(Result),
    )


@require_POST
@page(Role.ADMIN)
def retire_policy(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    try:
        with unless_changed(request, actor, partial(_wordings, actor, name=name)):
            actions.retire_policy(actor, name)
    except Conflict as conflict:
        messages.error(request, str(conflict))
    return redirect("prose-policies")


@page(Role.ADMIN)
def evaluator(request: HttpRequest, actor: Actor) -> HttpResponse:
    if "remove" in request.POST:
        actions.remove_evaluator(actor)
        messages.success(request, "The evaluator is removed. No log leaves the portal.")
        return redirect("evaluator")
    if "again" in request.POST:
        messages.success(request, f"Queued again: {actions.try_again(actor)}.")
        return redirect("evaluator")

    def save(monthly_tokens: int, earlier_logs: date | None, **settings: Any) -> Evaluator:
        return actions.set_evaluator(actor, EvaluatorSettings(**settings), monthly_tokens, earlier_logs)

    def stored() -> dict[str, Any]:
        row = Evaluator.objects.of(actor.workspace).first()
        return model_to_dict(row) if row else {}

    form = EvaluatorForm(request.POST or None)
    if edited(actor, form, stored, save):
        messages.success(request, "The evaluator is set.")
        return redirect("evaluator")
    current = Evaluator.objects.of(actor.workspace).first()
    return _tab(request, actor, "evaluator", form=form, evaluator=current, usage=usage(actor.workspace))


@require_POST
@page(*READERS)
def decisions(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    return streamed_download(export_decisions(actor, Counter()), "decisions.jsonl", "application/jsonl")
