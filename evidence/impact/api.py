"""The API of impact search, advisories, saved searches, incidents and text searches."""

from typing import Any

from django.http import HttpResponseBase
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.db.locks import is_long_write_on
from apeportal.errors import Invalid
from apeportal.jobs.runner import cancel_job, wait_for
from apeportal.web.endpoints import Endpoint
from apeportal.web.pages import download, streamed_download
from apeportal.web.pagination import LimitQuery, OffsetQuery, Page, Paginator
from evidence.formats.addresses import read_digest
from evidence.impact import serializers, text_search
from evidence.impact.advisories import add_advisories, decide_label
from evidence.impact.exports import TYPES, ImpactExport, find_export, read_export, start_export
from evidence.impact.filters import InventoryFilter
from evidence.impact.frozen import freeze
from evidence.impact.incidents import open_incident
from evidence.impact.models import Incident, Label, SavedSearch, Snapshot
from evidence.impact.saved_searches import RESPONDERS, rerun, save_search
from evidence.impact.search import inventory
from evidence.impact.search.candidates import Position
from evidence.impact.search.coverage import coverage
from evidence.impact.search.details import as_results
from evidence.impact.search.hits import Search
from evidence.impact.search.query import FILTERS, SELECTORS, Query, Scope
from evidence.impact.secret_scan import start_secret_scan
from evidence.impact.triage import triage_by_digest
from evidence.records.models import Component

QUERY = (*SELECTORS, *FILTERS, "status")


def _text_parameters(*names: str) -> list[OpenApiParameter]:
    return [OpenApiParameter(name, str, description=SELECTORS.get(name, "")) for name in names]


def _refuse_others(given: Any, *names: str) -> None:
    """Refuses any parameter but these. A misspelt filter would otherwise change the answer in silence."""
    if unknown := sorted(set(given) - set(names)):
        raise Invalid(f"There is no parameter {unknown[0][:40]!r}. There are: {', '.join(names)}.")


def _limit(paginator: Paginator) -> int:
    """A search refuses every parameter in the same way, with a `detail`."""
    try:
        return paginator.limit
    except ValidationError:
        raise Invalid("limit is a whole number from 1 to 1,000.") from None


class Impact(Endpoint):
    @extend_schema(
        parameters=[*_text_parameters(*QUERY, "cursor", "details"), LimitQuery], responses=serializers.HitPageSerializer
    )
    def get(self, request: Request) -> Response:
        """The commits and sessions that a component touched. Give one selector.

        With `details=true`, each result also has its `title`, `relatives` and `sign_offs`.
        """
        workspace = self.actor.workspace
        given = request.query_params
        _refuse_others(given, *QUERY, "limit", "cursor", "details")
        details = given.get("details", "").lower()
        if details not in ("", "true", "false"):
            raise Invalid("details is true or false.")
        search = Search.for_request(workspace, Query.read(given))
        paginator = Paginator(request)
        hits, rest = search.page(_limit(paginator), Position.read(given.get("cursor", "")), given.get("status", ""))
        results = as_results(workspace, hits, details=details == "true")
        following = paginator.url("cursor", rest.cursor) if rest else None
        return Response({"results": results, "next": following, "coverage": coverage(search).as_json()})


class Exports(Endpoint):
    @extend_schema(request=serializers.NewImpactExportSerializer, responses={202: serializers.StartedSearchSerializer})
    def post(self, request: Request) -> Response:
        """Start an export of every hit."""
        given = self.read(serializers.NewImpactExportSerializer)
        _refuse_others(given["query"], *QUERY)
        search = Search(self.actor.workspace, Query.read(given["query"]))
        job = start_export(self.actor, ImpactExport(search, given["format"], given["query"].get("status", "")))
        return Response(serializers.StartedSearchSerializer(job).data, 202)


class ExportDetail(Endpoint):
    @extend_schema(responses=serializers.ImpactExportSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """An export's progress and, once it is done, the addresses of its files."""
        job = find_export(self.actor, pk)
        return Response(serializers.ImpactExportSerializer(job, context={"request": request}).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, pk: int) -> Response:
        """Cancel it."""
        cancel_job(self.actor, find_export(self.actor, pk))
        return Response(status=204)


class ExportFile(Endpoint):
    @extend_schema(responses={(200, "*/*"): OpenApiTypes.BINARY}, operation_id="impact_exports_file")
    def get(self, request: Request, pk: int, name: str) -> HttpResponseBase:
        """One of its files."""
        job = find_export(self.actor, pk)
        return streamed_download(read_export(job, name), name, TYPES[job.arguments["kind"]])


class Components(Endpoint):
    @extend_schema(
        parameters=[*_text_parameters(*InventoryFilter.base_filters), OffsetQuery],
        responses=serializers.InventoryPageSerializer,
    )
    def get(self, request: Request) -> Response:
        """Everything that was seen, by version, with its first and last use."""
        _refuse_others(request.query_params, *InventoryFilter.base_filters, *OffsetQuery().fields)
        workspace = self.actor.workspace
        components = InventoryFilter(workspace, request.query_params, Component.objects.of(workspace)).qs
        page = Paginator(request).by_offset(inventory.group(components).order_by("kind", "entry_key"))
        return Response(serializers.InventoryPageSerializer(Page(inventory.entries(page.results), page.next)).data)


class Advisories(Endpoint):
    roles = RESPONDERS

    @extend_schema(
        request={"application/json": OpenApiTypes.OBJECT, "application/zip": OpenApiTypes.BINARY},
        responses={200: serializers.AddedAdvisoriesSerializer, 201: serializers.AddedAdvisoriesSerializer},
    )
    def post(self, request: Request) -> Response:
        """Add an OSV record, a list of them or a zip. Then search with `impact/?advisory=ID`."""
        added = add_advisories(self.actor, request.body)
        return Response(serializers.AddedAdvisoriesSerializer(added).data, 201 if added.new or added.revised else 200)


class Labels(Endpoint):
    write_roles = RESPONDERS

    @extend_schema(responses=serializers.LabelListSerializer)
    def get(self, request: Request) -> Response:
        """The table from packages to the labels under which logs know them."""
        labels = Label.objects.of(self.actor.workspace).order_by("package", "label")
        return Response(serializers.LabelListSerializer({"results": labels}).data)

    @extend_schema(request=serializers.LabelDecisionSerializer, responses=serializers.LabelDecisionSerializer)
    def post(self, request: Request) -> Response:
        """Confirm or reject that a label means a package."""
        given = self.read(serializers.LabelDecisionSerializer)
        decide_label(self.actor, given["package"], given["name"], given["confirmed"])
        return Response(serializers.LabelDecisionSerializer(given).data)


class SavedSearches(Endpoint):
    @extend_schema(parameters=[OffsetQuery], responses=serializers.SavedSearchPageSerializer)
    def get(self, request: Request) -> Response:
        """Saved searches, with their counts when they last ran."""
        page = Paginator(request).by_offset(SavedSearch.objects.of(self.actor.workspace).order_by("-pk"))
        return Response(serializers.SavedSearchPageSerializer(page).data)

    @extend_schema(request=serializers.NewSearchSerializer, responses={201: serializers.SavedSearchSerializer})
    def post(self, request: Request) -> Response:
        """Save a search. It runs again as evidence and advisories change."""
        given = self.read(serializers.NewSearchSerializer)
        _refuse_others(given["query"], *SELECTORS, *FILTERS)
        saved = save_search(self.actor, Query.read(given["query"]), given["name"])
        return Response(serializers.SavedSearchSerializer(saved).data, 201)


class Freeze(Endpoint):
    roles = RESPONDERS

    @extend_schema(request=None, responses={201: serializers.FrozenResultSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Sign the result as it is now. `evidence` is the envelope's digest; `frozen-results/ID/` is its subject."""
        snapshot = freeze(self.actor, SavedSearch.objects.of(self.actor.workspace).find(pk=pk))
        return Response(serializers.FrozenResultSerializer(snapshot).data, 201)


class FrozenResult(Endpoint):
    @extend_schema(responses={(200, "application/json"): OpenApiTypes.ANY})
    def get(self, request: Request, pk: int) -> HttpResponseBase:
        """The bytes whose digest was signed."""
        snapshot = Snapshot.objects.of(self.actor.workspace).find(pk=pk)
        return download(bytes(snapshot.result), "impact-result.json", "application/json")


class Incidents(Endpoint):
    write_roles = RESPONDERS

    @extend_schema(
        parameters=[OffsetQuery], responses=serializers.IncidentPageSerializer, operation_id="incidents_list"
    )
    def get(self, request: Request) -> Response:
        """Incidents, newest first."""
        incidents = Incident.objects.of(self.actor.workspace).select_related("search").order_by("-pk")
        page = Paginator(request).by_offset(incidents)
        return Response(serializers.IncidentPageSerializer(page, context={"actor": self.actor}).data)

    @extend_schema(request=serializers.NewIncidentSerializer, responses={201: serializers.IncidentSerializer})
    def post(self, request: Request) -> Response:
        """Open an incident. From now on the search's hits are stopped at the gate, and their logs are held."""
        given = self.read(serializers.NewIncidentSerializer)
        saved = SavedSearch.objects.of(self.actor.workspace).find(pk=given["search"])
        incident = open_incident(self.actor, saved, given["title"], given["aware_at"])
        start_secret_scan(self.actor, incident)
        return Response(serializers.IncidentSerializer(incident, context={"actor": self.actor}).data, 201)


class IncidentDetail(Endpoint):
    @extend_schema(responses=serializers.IncidentDetailSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """An incident's counts, triage, reporting clocks and kinds of secrets."""
        incident = Incident.objects.of(self.actor.workspace).find(pk=pk)
        if not incident.search.is_current and not is_long_write_on(incident.workspace):
            incident.search = rerun(incident.search)
        return Response(serializers.IncidentDetailSerializer(incident, context={"actor": self.actor}).data)


class IncidentTriage(Endpoint):
    roles = RESPONDERS

    @extend_schema(request=serializers.TriageDecisionSerializer, responses=serializers.TriagedSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Mark commits as `investigating` or `compromised`. Clearing one takes a person, on the incident's page."""
        given = self.read(serializers.TriageDecisionSerializer)
        incident = Incident.objects.of(self.actor.workspace).find(pk=pk)
        digests = set(map(read_digest, given["subjects"]))
        count = triage_by_digest(self.actor, incident, digests, given["state"], given["note"])
        return Response(serializers.TriagedSerializer({"triaged": count}).data)


class TextSearches(Endpoint):
    @extend_schema(request=serializers.NewTextSearchSerializer, responses={202: serializers.StartedSearchSerializer})
    def post(self, request: Request) -> Response:
        """Start a search for text inside logs."""
        given = self.read(serializers.NewTextSearchSerializer)
        _refuse_others(given["filters"], "from", "to", "repository")
        search = text_search.start_text_search(self.actor, given["text"], Scope.read(given["filters"]))
        return Response(serializers.StartedSearchSerializer(search).data, 202)


class TextSearchDetail(Endpoint):
    @extend_schema(parameters=[OffsetQuery, serializers.TextSearchQuery], responses=serializers.TextSearchSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`, its progress, the `logs` found so far and, once it is done, its `coverage`.

        With `wait`, the answer waits for up to that many seconds, until the search has finished.
        """
        search = text_search.find_text_search(self.actor, pk)
        wait_for(search.job, self.read(serializers.TextSearchQuery, request.query_params)["wait"])
        digests = text_search.readable_hits(search).order_by("pk").values_list("log__digest", flat=True)
        page = Paginator(request).by_offset(digests)
        answer = {"job": search.job, "logs": page.results, "next": page.next, "coverage": search.job.result or None}
        answer["executions"] = search.job.result.get("executions", [])
        return Response(serializers.TextSearchSerializer(answer).data)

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
