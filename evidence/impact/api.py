import dataclasses
from typing import Any

from django.http import HttpResponseBase
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.db.locks import is_long_write_on
from apeportal.errors import Invalid
from apeportal.jobs.runner import cancel_job, wait_for
from apeportal.web.endpoints import Endpoint
from apeportal.web.pages import download, streamed_download
from evidence.formats.addresses import read_digest
from evidence.impact import text_search
from evidence.impact.advisories import add_advisories, decide_label
from evidence.impact.exports import TYPES, ImpactExport, find_export, read_export, start_export
from evidence.impact.incidents import MOST_TRIAGED, open_incident, triage
from evidence.impact.models import Incident, Label, SavedSearch, Snapshot, Triage
from evidence.impact.saved_searches import RESPONDERS, freeze, rerun, save_search
from evidence.impact.search import inventory
from evidence.impact.search.coverage import coverage
from evidence.impact.search.hits import Search, with_details
from evidence.impact.search.query import FILTERS, SELECTORS, Query, Scope
from evidence.impact.search.sql import Position
from evidence.impact.secret_scan import start_secret_scan
from evidence.impact.serializers import incident_answer, incident_summary, saved_answer

OBJECT, BYTES = OpenApiTypes.OBJECT, OpenApiTypes.BINARY
DEFAULT_LIMIT, LARGEST_LIMIT = 100, 1000
QUERY = (*SELECTORS, *FILTERS, "status")
PAGING = ("limit", "cursor")
LONGEST_WAIT = 5


def _parameters(*names: str) -> list[OpenApiParameter]:
    return [
        OpenApiParameter(name, int if name == "limit" else str, description=SELECTORS.get(name, "")) for name in names
    ]


def _only(given: Any, *names: str) -> Any:
    """A misspelt filter would otherwise change the answer in silence."""
    if unknown := sorted(set(given) - set(names)):
        raise Invalid(f"There is no parameter {unknown[0][:40]!r}. There are: {', '.join(names)}.")
    return given


def _number(request: Request, name: str, default: int, largest: int) -> int:
    given = request.query_params.get(name) or str(default)
    if not (given.isdecimal() and len(given) < 19 and bool(default) <= int(given) <= largest):
        raise Invalid(f"{name} is a whole number from {int(bool(default))} to {largest:,}.")
    return int(given)


def _limit(request: Request) -> int:
    return _number(request, "limit", DEFAULT_LIMIT, LARGEST_LIMIT)


def _next(request: Request, cursor: object) -> str | None:
    if cursor is None:
        return None
    query = request.query_params.copy()
    query["cursor"] = str(cursor)
    return request.build_absolute_uri(f"{request.path}?{query.urlencode()}")


def _page(request: Request, rows: Any) -> tuple[list[Any], str | None]:
    start, limit = _number(request, "cursor", 0, 10**9), _limit(request)
    found = list(rows[start : start + limit + 1])
    return found[:limit], _next(request, start + limit if len(found) > limit else None)


class Impact(Endpoint):
    @extend_schema(parameters=_parameters(*QUERY, *PAGING, "details"), responses=OBJECT)
    def get(self, request: Request) -> Response:
        """The subjects and sessions that a component touched: `results`, `next` and `coverage`. Give one selector.

        With `details=true`, each result also has its `title`, `relatives` and `sign_offs`.
        """
        workspace, given = self.actor.workspace, _only(request.query_params, *QUERY, *PAGING, "details")
        if (details := given.get("details", "").lower()) not in ("", "true", "false"):
            raise Invalid("details is true or false.")
        search = Search.for_request(workspace, Query.read(given))
        hits, rest = search.page(_limit(request), Position.read(given.get("cursor", "")), given.get("status", ""))
        results = [entry.as_json() for entry in with_details(workspace, hits)] if details == "true" else hits
        return Response(
            {"results": results, "next": _next(request, rest and rest.cursor), "coverage": coverage(search)}
        )


class NewImpactExport(serializers.Serializer):
    query = serializers.DictField(child=serializers.CharField(), help_text="The parameters of `GET impact/`.")
    format = serializers.ChoiceField(list(TYPES))


class Exports(Endpoint):
    @extend_schema(request=NewImpactExport, responses={202: OBJECT})
    def post(self, request: Request) -> Response:
        """Start an export of every hit."""
        given = self.read(NewImpactExport)
        search = Search(self.actor.workspace, Query.read(_only(given["query"], *QUERY)))
        export = ImpactExport(search, given["format"], given["query"].get("status", ""))
        return Response({"id": start_export(self.actor, export).pk}, 202)


class ExportDetail(Endpoint):
    @extend_schema(responses=OBJECT)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`, the hits `done` so far and, once it is done, the addresses of its `files`."""
        job = find_export(self.actor, pk)
        files = [request.build_absolute_uri(f"{name}/") for name in job.result.get("files", ())]
        return Response({"state": job.state, "done": job.done, "error": job.error, "files": files})

    @extend_schema(responses={204: None})
    def delete(self, request: Request, pk: int) -> Response:
        """Cancel it."""
        cancel_job(self.actor, find_export(self.actor, pk))
        return Response(status=204)


class ExportFile(Endpoint):
    @extend_schema(responses={(200, "*/*"): BYTES}, operation_id="impact_exports_file")
    def get(self, request: Request, pk: int, name: str) -> HttpResponseBase:
        """One of its files."""
        job = find_export(self.actor, pk)
        return streamed_download(read_export(job, name), name, TYPES[job.arguments["kind"]])


class Components(Endpoint):
    @extend_schema(parameters=_parameters("kind", "q", *PAGING), responses=OBJECT)
    def get(self, request: Request) -> Response:
        """Everything that was seen, by version, with its first and last use."""
        given = _only(request.query_params, "kind", "q", *PAGING)
        things = inventory.things(self.actor.workspace, given.get("q", ""), given.get("kind", ""))
        rows, following = _page(request, things.order_by("kind", "thing"))
        return Response({"results": inventory.described(rows), "next": following})


class Advisories(Endpoint):
    roles = RESPONDERS

    @extend_schema(request={"application/json": OBJECT, "application/zip": BYTES}, responses={200: OBJECT, 201: OBJECT})
    def post(self, request: Request) -> Response:
        """Add an OSV record, a list of them or a zip. Then search with `impact/?advisory=ID`."""
        added = add_advisories(self.actor, request.body)
        return Response(dataclasses.asdict(added), 201 if added.new or added.revised else 200)


class LabelDecision(serializers.Serializer):
    package = serializers.CharField(help_text="Such as npm:postmark-mcp.")
    name = serializers.CharField(help_text="The label, as logs have it.")
    confirmed = serializers.BooleanField(allow_null=True, help_text="Null takes the decision back.")


class Labels(Endpoint):
    write_roles = RESPONDERS

    @extend_schema(responses=OBJECT)
    def get(self, request: Request) -> Response:
        """The table from packages to the labels under which logs know them."""
        rows = Label.objects.of(self.actor.workspace).order_by("package", "label")
        results = [{"package": row.name, "name": row.label, "confirmed": row.confirmed} for row in rows]
        return Response({"results": results})

    @extend_schema(request=LabelDecision, responses=OBJECT)
    def post(self, request: Request) -> Response:
        """Confirm or reject that a label means a package."""
        given = self.read(LabelDecision)
        decide_label(self.actor, given["package"], given["name"], given["confirmed"])
        return Response(given)


class NewSearch(serializers.Serializer):
    query = serializers.DictField(child=serializers.CharField(), help_text="The parameters of `GET impact/`.")
    name = serializers.CharField(default="", max_length=200)


class SavedSearches(Endpoint):
    @extend_schema(parameters=_parameters(*PAGING), responses=OBJECT)
    def get(self, request: Request) -> Response:
        """Saved searches, with their counts when they last ran."""
        rows, following = _page(request, SavedSearch.objects.of(self.actor.workspace).order_by("-pk"))
        return Response({"results": list(map(saved_answer, rows)), "next": following})

    @extend_schema(request=NewSearch, responses={201: OBJECT})
    def post(self, request: Request) -> Response:
        """Save a search. It runs again as evidence and advisories change."""
        given = self.read(NewSearch)
        query = Query.read(_only(given["query"], *SELECTORS, *FILTERS))
        return Response(saved_answer(save_search(self.actor, query, given["name"])), 201)


class Freeze(Endpoint):
    roles = RESPONDERS

    @extend_schema(request=None, responses={201: OBJECT})
    def post(self, request: Request, pk: int) -> Response:
        """Sign the result as it is now. `evidence` is the envelope's digest; `frozen-results/ID/` is its subject."""
        snapshot = freeze(self.actor, SavedSearch.objects.of(self.actor.workspace).find(pk=pk))
        return Response({"id": snapshot.pk, "evidence": snapshot.envelope.digest, "hits": snapshot.hits}, 201)


class FrozenResult(Endpoint):
    @extend_schema(responses={(200, "application/json"): BYTES})
    def get(self, request: Request, pk: int) -> HttpResponseBase:
        """The bytes whose digest was signed."""
        snapshot = Snapshot.objects.of(self.actor.workspace).find(pk=pk)
        return download(bytes(snapshot.result), "impact-result.json", "application/json")


class NewIncident(serializers.Serializer):
    search = serializers.IntegerField(min_value=1, max_value=2**62, help_text="A saved search's id.")
    title = serializers.CharField(max_length=200)
    aware_at = serializers.DateTimeField()


class Incidents(Endpoint):
    write_roles = RESPONDERS

    @extend_schema(parameters=_parameters(*PAGING), responses=OBJECT, operation_id="incidents_list")
    def get(self, request: Request) -> Response:
        """Incidents, newest first."""
        rows, following = _page(
            request, Incident.objects.of(self.actor.workspace).select_related("search").order_by("-pk")
        )
        return Response({"results": [incident_summary(self.actor, row) for row in rows], "next": following})

    @extend_schema(request=NewIncident, responses={201: OBJECT})
    def post(self, request: Request) -> Response:
        """Open an incident. From now on the search's hits are stopped at the gate, and their logs are held."""
        given = self.read(NewIncident)
        saved = SavedSearch.objects.of(self.actor.workspace).find(pk=given.pop("search"))
        incident = open_incident(self.actor, saved, **given)
        start_secret_scan(self.actor, incident)
        return Response(incident_answer(self.actor, incident), 201)


class IncidentDetail(Endpoint):
    @extend_schema(responses=OBJECT)
    def get(self, request: Request, pk: int) -> Response:
        """An incident's counts, triage, reporting clocks and kinds of secrets."""
        incident = Incident.objects.of(self.actor.workspace).find(pk=pk)
        if not incident.search.is_current and not is_long_write_on(incident.workspace):
            incident.search = rerun(incident.search)
        return Response(incident_answer(self.actor, incident) | {"current": incident.search.is_current})


class TriageDecision(serializers.Serializer):
    subjects = serializers.ListField(child=serializers.CharField(), min_length=1, max_length=MOST_TRIAGED)
    state = serializers.ChoiceField(Triage.State.values)
    note = serializers.CharField(default="")


class IncidentTriage(Endpoint):
    roles = RESPONDERS

    @extend_schema(request=TriageDecision, responses=OBJECT)
    def post(self, request: Request, pk: int) -> Response:
        """Mark subjects as `investigating` or `compromised`. Clearing one takes a person, on the incident's page."""
        given, incident = self.read(TriageDecision), Incident.objects.of(self.actor.workspace).find(pk=pk)
        values = set(map(read_digest, given["subjects"]))
        matches = rerun(incident.search).matches.filter(subject__value__in=values)
        if strangers := values - set(matches.values_list("subject__value", flat=True)):
            raise Invalid(f"{min(strangers)[:128]} is not among this incident's hits.")
        return Response({"triaged": triage(self.actor, incident, matches, given["state"], given["note"])})


class NewTextSearch(serializers.Serializer):
    text = serializers.CharField()
    filters = serializers.DictField(child=serializers.CharField(), default=dict, help_text="from, to and repository.")


class TextSearches(Endpoint):
    @extend_schema(request=NewTextSearch, responses={202: OBJECT})
    def post(self, request: Request) -> Response:
        """Start a search for text inside logs."""
        given = self.read(NewTextSearch)
        scope = Scope.read(_only(given["filters"], "from", "to", "repository"))
        return Response({"id": text_search.start_text_search(self.actor, given["text"], scope).pk}, 202)


class TextSearchDetail(Endpoint):
    @extend_schema(parameters=_parameters(*PAGING, "wait"), responses=OBJECT)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`, its progress, the `logs` found so far and, once it is done, its `coverage`.

        With `wait`, the answer is held back for up to that many seconds, until the search has finished.
        """
        search = text_search.find_text_search(self.actor, pk)
        wait_for(search.job, _number(request, "wait", 0, LONGEST_WAIT))
        logs, following = _page(
            request, text_search.readable_hits(search).order_by("pk").values_list("log__digest", flat=True)
        )
        progress = {name: getattr(search.job, name) for name in ("state", "done", "total", "error")}
        return Response(progress | {"logs": logs, "next": following, "coverage": search.job.result or None})

    @extend_schema(responses={204: None})
    def delete(self, request: Request, pk: int) -> Response:
        """Stop it, and destroy its term and its results."""
        text_search.forget_text_search(text_search.find_text_search(self.actor, pk))
        return Response(status=204)


urlpatterns = [
    path("impact/", Impact.as_view()),
    path("impact/exports/", Exports.as_view()),
    path("impact/exports/<int:pk>/", ExportDetail.as_view()),
    path("impact/exports/<int:pk>/<str:name>/", ExportFile.as_view()),
    path("components/", Components.as_view()),
    path("advisories/", Advisories.as_view()),
    path("labels/", Labels.as_view()),
    path("saved-searches/", SavedSearches.as_view()),
    path("saved-searches/<int:pk>/freeze/", Freeze.as_view()),
    path("frozen-results/<int:pk>/", FrozenResult.as_view()),
    path("incidents/", Incidents.as_view()),
    path("incidents/<int:pk>/", IncidentDetail.as_view()),
    path("incidents/<int:pk>/triage/", IncidentTriage.as_view()),
    path("text-searches/", TextSearches.as_view()),
    path("text-searches/<int:pk>/", TextSearchDetail.as_view()),
]
