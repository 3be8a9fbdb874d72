"""The subject list and the subject page."""

from typing import Any

from django.db.models import Expression, F, prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.web.listing import long_listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.explorer.finding import subjects_matching
from evidence.formats.components import Kind
from evidence.formats.statements import EvidenceKind
from evidence.records.components import components_by_id, grouped
from evidence.records.dossiers import Dossier, dossiers, find_subject
from evidence.records.models import BY_OWNER, BY_REPOSITORY, Statement, Subject
from evidence.records.repositories import filter_patterns, subjects_in
from evidence.records.standing import Keyring
from reviews.gate.models import Inquiry, Outcome, Review
from reviews.gate.verdicts import review_of, verdict_of, verdicts_at_hand
from reviews.overview.judged import is_being_judged, stored_verdicts

SORTS: dict[str, F | Expression] = {"ended": F("ended_at"), "repository": BY_REPOSITORY, "owner": BY_OWNER}


@page(*READERS)
def subjects(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace, query, outcome = actor.workspace, request.GET.get("q", "").strip(), request.GET.get("verdict")
    rows = subjects_matching(workspace, query) if query else Subject.objects.of(workspace).filter(listed=True)
    if patterns := filter_patterns(request.GET.get("repository", "")):
        rows &= subjects_in(workspace, patterns)
    if outcome:
        rows = rows.filter(pk__in=stored_verdicts(workspace).filter(outcome=outcome).values("subject"))
    found = long_listing(request, workspace, rows.defer("components"), SORTS, "-ended")
    judged = verdicts_at_hand(workspace, found.rows)
    # A pipeline that names its repository can get another verdict, as keys and rules can be limited to one.
    asked = list(Inquiry.objects.of(workspace).filter(value__in=[row.value for row in found.rows]))
    context = {
        "page": found,
        "rows": [
            (row, judged.get(row.pk), [answer for answer in asked if answer.value == row.value]) for row in found.rows
        ],
        "outcomes": Outcome.values,
        "is_behind": outcome and is_being_judged(workspace),
    }
    return render(request, "overview/subjects.html", context)


def _repository_asked(subject: Subject, review: Review | None) -> str:
    """The page shows the verdict that people and pipelines are waiting on."""
    if review:
        return review.repository
    asked = Inquiry.objects.of(subject.workspace).filter(value=subject.value).order_by("-asked_at")
    return asked.values_list("repository", flat=True).first() or ""


def _evidence_rows(workspace: Workspace, statements: list[Statement]) -> list[dict[str, Any]]:
    prefetch_related_objects(statements, "envelopes")
    keyring = Keyring(workspace)
    return [
        {
            "statement": statement,
            "signers": [key for key in keyring.keys if key.pk in statement.signers],
            "envelopes": [(envelope, keyring.judge_alone(envelope).standing) for envelope in statement.envelopes.all()],
        }
        for statement in statements
    ]


def _vouched_components(dossier: Dossier) -> set[int]:
    vouched: set[int] = set()
    for statement, logs in dossier.citations.items():
        if statement.verified:
            vouched.update(statement.components, *(log.components for log in logs))
    return vouched


@page(*READERS)
def subject(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    workspace = actor.workspace
    subject = find_subject(workspace, digest)
    subject.workspace = workspace
    (dossier,) = dossiers(workspace, [subject])
    own_review, vouched = Review.objects.of(workspace).filter(subject=subject).first(), _vouched_components(dossier)
    verdict = verdict_of(workspace, subject, _repository_asked(subject, own_review))
    review = review_of(workspace, verdict)
    components = [c for c in components_by_id(workspace, subject.components).values() if c.kind != Kind.CONTEXT]
    context = {
        "subject": subject,
        "verdict": verdict,
        "review": review if review and review.state != Review.State.CLOSED else None,
        "evidence": _evidence_rows(workspace, dossier.evidence),
        "processes": [statement for statement in dossier.statements if statement.kind == EvidenceKind.PROCESS],
        "logs": dossier.logs,
        "components": grouped(c for c in components if c.pk in vouched),
        "unverified_components": grouped(c for c in components if c.pk not in vouched),
    }
    return render(request, "overview/subject.html", context)
