from django.http import StreamingHttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.web.lists import filtered
from apeportal.web.pagination import OffsetQuery, Paginator
from apeportal.workspaces.actors import Role
from reviews.reports import actions, systems
from reviews.reports.forms import ExportFilter
from reviews.reports.models import Export, System
from reviews.reports.serializers import (
    ReportPageSerializer,
    ReportRequestSerializer,
    ReportSerializer,
    SystemPageSerializer,
    SystemSerializer,
)
from reviews.reports.views import zip_response


class Reports(Endpoint):
    roles = actions.EXPORTERS

    @extend_schema(
        operation_id="reports_list",
        parameters=[OffsetQuery, OpenApiParameter("kind"), OpenApiParameter("q")],
        responses=ReportPageSerializer,
    )
    def get(self, request: Request) -> Response:
        """The reports and bundles, newest first."""
        made = filtered(ExportFilter(request.query_params, Export.objects.of(self.actor.workspace)))
        page = Paginator(request).by_offset(actions.with_state(made).order_by("-pk"))
        return Response(ReportPageSerializer(page).data)

    @extend_schema(request=ReportRequestSerializer, responses={202: ReportSerializer})
    def post(self, request: Request) -> Response:
        """Start a report or bundle."""
        asked = self.read(ReportRequestSerializer)
        kind = asked.pop("kind")
        if kind == Export.Kind.SUBJECT:
            export = actions.export_subject(self.actor, **asked)
        elif kind == Export.Kind.INCIDENT:
            export = actions.export_incident(self.actor, **asked)
        else:
            if "system" in asked:
                asked["system"] = systems.system_named(self.actor.workspace, asked["system"])
            export = actions.export_period(self.actor, asked.pop("from"), asked.pop("to"), **asked)
        return Response(ReportSerializer(export).data, 202)


class Report(Endpoint):
    roles = actions.EXPORTERS

    @extend_schema(responses=ReportSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """A report's state and, once it is ready, its totals and what needs attention."""
        return Response(ReportSerializer(actions.find_export(self.actor.workspace, pk)).data)


class ReportZip(Endpoint):
    roles = actions.EXPORTERS

    @extend_schema(
        parameters=[OpenApiParameter("recipient")], responses={(200, "application/zip"): OpenApiTypes.BINARY}
    )
    def get(self, request: Request, pk: int) -> StreamingHttpResponse:
        """The zip; 409 until it is ready, 410 once it is removed. The trail records the download."""
        export = actions.find_export(self.actor.workspace, pk)
        return zip_response(self.actor, export, request.query_params.get("recipient", ""))


class Systems(Endpoint):
    write_roles = (Role.COMPLIANCE,)

    @extend_schema(parameters=[OffsetQuery], responses=SystemPageSerializer)
    def get(self, request: Request) -> Response:
        """The registered AI systems, by name."""
        page = Paginator(request).by_offset(System.objects.of(self.actor.workspace).order_by("name"))
        return Response(SystemPageSerializer(page).data)

    @extend_schema(request=SystemSerializer, responses={201: SystemSerializer})
    def post(self, request: Request) -> Response:
        """Register an AI system."""
        system = systems.save_system(self.actor, **self.read(SystemSerializer))
        return Response(SystemSerializer(system).data, 201)


class SystemDetail(Endpoint):
    roles = (Role.COMPLIANCE,)

    @extend_schema(request=SystemSerializer, responses=SystemSerializer)
    def put(self, request: Request, pk: int) -> Response:
        """Replace what is registered of an AI system."""
        system = System.objects.of(self.actor.workspace).find(pk=pk)
        system = systems.save_system(self.actor, system, **self.read(SystemSerializer))
        return Response(SystemSerializer(system).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, pk: int) -> Response:
        """Remove an AI system and its schedules. Its reports stay."""
        systems.remove_system(self.actor, System.objects.of(self.actor.workspace).find(pk=pk))
        return Response(status=204)


urlpatterns = [
    path("reports/", Reports.as_view()),
    path("reports/<int:pk>/", Report.as_view()),
    path("reports/<int:pk>/zip/", ReportZip.as_view()),
    path("systems/", Systems.as_view()),
    path("systems/<int:pk>/", SystemDetail.as_view()),
]
