"""Today, the list of commits, and a commit's page."""

from datetime import UTC, datetime, time
from typing import Any, NamedTuple

from django.db.models import Count, Expression, F, Q, prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apeportal.db.sight import seeing
from apeportal.trail.chain import TRAIL_READERS
from apeportal.web.charts import BarChart, Series
from apeportal.web.lists import long_listing
from apeportal.web.pages import download, page
from apeportal.workspaces.actors import READERS, SUPERVISORS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.attribution.views import change_context
from evidence.explorer.graph import MOST_SHOWN, Graph
from evidence.explorer.layout import Layout
from evidence.formats.addresses import spellings
from evidence.formats.components import UNREAD_LOCK_FILE, Kind, Use
from evidence.formats.statements import EvidenceKind
from evidence.impact.incidents import open_incidents
from evidence.impact.models import Incident
from evidence.impact.reporting import reporting_deadlines
from evidence.records.models import BY_OWNER, BY_REPOSITORY, Statement, Subject
from evidence.records.ownership import names_here
from evidence.records.selectors import components_by_id, dossiers, find_subject, grouped
from evidence.records.verification import Keyring
from evidence.runtime import receipts
from evidence.runtime.models import Replay
from evidence.sync.models import Connection, Drift
from reviews.demo.workspace import tour
from reviews.desk.queue import ITEM, items
from reviews.desk.selectors import view_filters
from reviews.gate.cases import load_signed
from reviews.gate.models import GateRequest, Outcome, Review
from reviews.gate.verdicts import pipeline_repositories, pipeline_verdicts, review_of, verdict_of
from reviews.overview.failures import failures
from reviews.overview.selectors import SubjectFilter, chart_counts, chart_period, is_being_judged
from reviews.policies.approvals import lapses_of
from reviews.reports.actions import EXPORTERS, with_state
from reviews.reports.models import Export
from reviews.reports.report import last_audit
from reviews.retention.models import Erasure

# Today offers a reviewer this many reviews, chosen among the first of the queue.
REVIEWS_SHOWN = 5
REVIEWS_LOOKED_AT = 100
# By the number of days.
CHART_SPANS = {"30": "30 days", "180": "6 months", "365": "Year"}


class Deadline(NamedTuple):
    due_at: datetime
    title: str
    about: str
    url: str

    @property
    def overdue(self) -> bool:
        return self.due_at < timezone.now()


def _reviews(actor: Actor) -> dict[str, Any]:
    views = view_filters(actor)
    waiting = Review.objects.of(actor.workspace).filter(views["open"])
    found = waiting.aggregate(
        **{name: Count(ITEM, distinct=True, filter=views[name]) for name in ("open", "mine", "overdue")}
    )
    if actor.may(Role.REVIEWER):
        free = waiting.filter(Q(assignee=None) | views["mine"])
        names = names_here(actor)
        first = items(actor, free).select_related("subject").order_by(F("urgency"))[:REVIEWS_LOOKED_AT]
        found["next"] = [review for review in first if names.isdisjoint(spellings(review.owner))][:REVIEWS_SHOWN]
        Subject.share_titles(review.subject for review in found["next"])
    return found


def _next_step(actor: Actor, request: Erasure) -> str:
    if request.waiting:
        return "Waits for a hold or the six-month floor to end. The person is due a letter."
    if request.state != Erasure.State.PROPOSED or request.kind != Erasure.Kind.ERASURE:
        return request.state
    step = "Waits for a second officer" if request.author_id == actor.person.pk else "Waits for your approval"
    return f"Can go on. {step}" if request.returned_at else step


def _deadlines(actor: Actor, incidents: list[Incident]) -> list[Deadline]:
    found = []
    for incident in incidents:
        if running := [clock for clock in reporting_deadlines(incident) if not clock.noted_at]:
            first = min(running, key=lambda clock: clock.due_at)
            more = f", then {len(running) - 1} more that may apply" if running[1:] else ""
            about = f"{first.title} ({first.source}){more}"
            found.append(Deadline(first.due_at, incident.title, about, incident.get_absolute_url()))
    if actor.may_everywhere(Role.COMPLIANCE):
        for request in Erasure.objects.of(actor.workspace).exclude(state__in=Erasure.CLOSED):
            if request.waiting and request.due_on < timezone.now().date():  # it is listed again when it can go on
                continue
            about = _next_step(actor, request)
            title = f"{request.kind} request {request.pk}"
            due_at = datetime.combine(request.due_on, time.max, UTC)
            found.append(Deadline(due_at, title, about, request.get_absolute_url()))
    return sorted(found)


@page()
def home(request: HttpRequest, actor: Actor) -> HttpResponse:
    if not actor.may(*READERS):
        return redirect("upload" if actor.may(Role.COLLECTOR) else "my-processes")
    workspace = actor.workspace
    incidents = open_incidents(workspace)
    drifted = Count("drifts", filter=Q(drifts__state=Drift.State.OPEN))
    registries = list(Connection.objects.of(workspace).annotate(drifted=drifted).order_by("name"))
    context: dict[str, Any] = {
        "is_empty": not Subject.objects.of(workspace).filter(listed=True).exists(),
        "tour": workspace.is_demo and actor.may_everywhere(*READERS) and tour(workspace),
        "failures": failures(actor),
        "reviews": _reviews(actor),
        "incidents": incidents,
        "replays": Replay.objects.of(workspace).filter(state=Replay.State.PROPOSED).exclude(requester=actor.person),
        "registries": registries,
        "unwell": sum(registry.tone != "good" or registry.drifted > 0 for registry in registries),
        "audit": last_audit(workspace) if actor.may_everywhere(*TRAIL_READERS) else None,
        "is_reviewer": actor.may(Role.REVIEWER),
        "is_admin": actor.may(Role.ADMIN),
        "is_supervisor": actor.may_everywhere(*SUPERVISORS),
        "is_officer": actor.may(*EXPORTERS),
    }
    if context["is_officer"]:
        deadlines = _deadlines(actor, incidents)
        context |= {"deadlines": deadlines, "overdue": sum(deadline.overdue for deadline in deadlines)}
        with seeing(actor.sight(*EXPORTERS)):
            context["exports"] = list(with_state(Export.objects.of(workspace)).order_by("-pk")[:3])
    return render(request, "overview/dashboard.html", context)


@page(*READERS)
def verdict_chart(request: HttpRequest, actor: Actor) -> HttpResponse:
    """A fragment of Today: the commits that ended in each day, week or month, by their verdict now."""
    asked = request.GET.get("days", "")
    for days in [asked] if asked in CHART_SPANS else CHART_SPANS:  # unless asked, the shortest that has commits
        counts, counted_at = chart_counts(actor.workspace, int(days)).read()
        if any(counts.values()):
            break
    period = chart_period(int(days))
    context = {
        "chart": BarChart(
            period.first_day, period.last_day, *(Series(name, name, by_day) for name, by_day in counts.items())
        ),
        "totals": {name: by_day.total() for name, by_day in counts.items()},
        "counted_at": counted_at,
        "spans": CHART_SPANS,
        "days": days,
    }
    return render(request, "overview/verdict_chart.html", context)


SORTS: dict[str, F | Expression] = {"ended": F("ended_at"), "repository": BY_REPOSITORY, "owner": BY_OWNER}


@page(*READERS)
def subjects(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace = actor.workspace
    filters = SubjectFilter(workspace, request.GET, Subject.objects.of(workspace))
    found = long_listing(request, workspace, filters.qs.defer("components"), SORTS, "-ended")
    Subject.share_titles(found.rows)
    judged = pipeline_verdicts(workspace, found.rows)
    # The gate may have been asked for other repositories too, such as a fork.
    asked = list(GateRequest.objects.of(workspace).filter(value__in=[row.value for row in found.rows]))
    context = {
        "page": found,
        "rows": [
            (row, judged.get(row.pk), [answer for answer in asked if answer.value == row.value]) for row in found.rows
        ],
        "search": filters.search,
        "outcomes": Outcome.values,
        "is_behind": request.GET.get("verdict") and is_being_judged(workspace),
    }
    return render(request, "overview/subjects.html", context)


def _evidence_rows(workspace: Workspace, statements: list[Statement]) -> list[dict[str, Any]]:
    prefetch_related_objects(statements, "envelopes")
    keyring = Keyring(workspace)
    return [
        {
            "statement": statement,
            "signers": [key for key in keyring.keys if key.pk in statement.signers],
            "envelopes": [
                (envelope, keyring.verify_envelope(envelope).trust) for envelope in statement.envelopes.all()
            ],
        }
        for statement in statements
    ]


@page(*READERS)
def subject(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    workspace = actor.workspace
    subject = find_subject(workspace, digest)
    subject.workspace = workspace
    (dossier,) = dossiers(workspace, [subject])
    verified = dossier.verified_components
    verdict = verdict_of(workspace, subject, pipeline_repositories(workspace, [subject])[subject.pk])
    review = review_of(workspace, verdict)
    listed = components_by_id(workspace, subject.components).values()
    # Its change shows what it adds to lock files, which can be thousands of packages.
    components = [c for c in listed if c.kind != Kind.CONTEXT and c.use != Use.LOCKED and c.name != UNREAD_LOCK_FILE]
    context = {
        "subject": subject,
        "verdict": verdict,
        "review": review if review and review.state != Review.State.CLOSED else None,
        "evidence": _evidence_rows(workspace, dossier.evidence),
        "processes": [statement for statement in dossier.statements if statement.kind == EvidenceKind.PROCESS],
        "logs": dossier.logs,
        "components": grouped(c for c in components if c.pk in verified),
        "unverified_components": grouped(c for c in components if c.pk not in verified),
    }
    return render(request, "overview/subject.html", context | change_context(actor, dossier, dossier.logs))


def _graph_context(workspace: Workspace, digest: str, opened: list[str]) -> dict[str, Any]:
    (dossier,) = dossiers(workspace, [find_subject(workspace, digest)])
    lapses = {}
    if any(statement.kind == EvidenceKind.SIGN_OFF for statement in dossier.statements):
        (repository,) = pipeline_repositories(workspace, [dossier.subject]).values()
        lapses = lapses_of(load_signed(workspace, dossier.subject, repository))
    graph = Graph(workspace, dossier, opened, receipts.badges(dossier), lapses)
    return {"subject": dossier.subject, "graph": graph, "layout": Layout(graph.columns)}


@page(*READERS)
def graph(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment: the graph from a commit to its evidence, sessions and components."""
    return render(request, "explorer/graph.html", _graph_context(actor.workspace, digest, request.GET.getlist("open")))


@page(*READERS)
def graph_page(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """The graph on a page of its own. `?export=svg` or `json` gives a file, with nothing folded."""
    export = request.GET.get("export")
    if export not in ("svg", "json"):
        context = _graph_context(actor.workspace, digest, request.GET.getlist("open"))
        return render(request, "explorer/graph_page.html", context | {"whole_page": True})
    context = _graph_context(actor.workspace, digest, opened=list(MOST_SHOWN))
    origin = request.build_absolute_uri("/").removesuffix("/")
    name = f"graph-{context['subject'].value[:10]}.{export}"
    if export == "json":
        return download(context["layout"].as_json(origin), name, "application/json")
    return download(context["layout"].as_svg(origin), name, "image/svg+xml")
