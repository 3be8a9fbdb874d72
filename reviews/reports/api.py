import base64
from typing import Any

from django.http import StreamingHttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.errors import Invalid
from apeportal.web.endpoints import Endpoint
from apeportal.workspaces.actors import Role
from reviews.reports import actions, systems
from reviews.reports.commit_lists import DATE_ORDERS
from reviews.reports.models import Export, System
from reviews.reports.views import zip_response

OBJECT = OpenApiTypes.OBJECT
NEWEST = 100
# By kind: the fields that it needs, and those that it may also have.
PERIOD_OPTIONS = {"system", "commit_list", "commit_list_base64", "date_order", "date_column"}
TAKES = {
    Export.Kind.AI_ACT: ({"from", "to"}, PERIOD_OPTIONS),
    Export.Kind.SAMPLE: ({"from", "to", "sample_size"}, {"seed", *PERIOD_OPTIONS}),
    Export.Kind.SUBJECT: ({"subject"}, set()),
    Export.Kind.INCIDENT: ({"incident"}, set()),
}


class ReportRequest(serializers.Serializer):
    kind = serializers.ChoiceField(Export.Kind.values, default=Export.Kind.AI_ACT)
    to = serializers.DateField(required=False)
    system = serializers.CharField(required=False, help_text="The name of an AI system.")
    commit_list = serializers.CharField(required=False, trim_whitespace=False, help_text="git log output or CSV.")
    commit_list_base64 = serializers.CharField(required=False, help_text="The same, or an XLSX file, in base64.")
    date_order = serializers.ChoiceField(DATE_ORDERS, required=False)
    date_column = serializers.CharField(required=False, help_text="Of several columns of dates: a heading or a number.")
    sample_size = serializers.IntegerField(required=False)
    seed = serializers.CharField(required=False)
    subject = serializers.CharField(required=False)
    incident = serializers.IntegerField(required=False)
    recipient = serializers.CharField(default="", allow_blank=True)
    with_logs = serializers.BooleanField(default=False)

    def get_fields(self) -> dict[str, serializers.Field]:
        return {"from": serializers.DateField(required=False)} | super().get_fields()

    def validate(self, asked: dict[str, Any]) -> dict[str, Any]:
        needed, optional = TAKES[asked["kind"]]
        if missing := needed - asked.keys():
            raise Invalid(f"Kind {asked['kind']} needs {', '.join(sorted(missing))}.")
        if unused := self.initial_data.keys() - needed - optional - {"kind", "recipient", "with_logs"}:
            raise Invalid(f"Kind {asked['kind']} takes no {', '.join(sorted(unused))}.")
        if "commit_list" in asked:
            asked["commit_list"] = asked["commit_list"].encode()
        if "commit_list_base64" in asked:
            try:
                asked["commit_list"] = base64.b64decode(asked.pop("commit_list_base64"))
            except ValueError:
                raise Invalid("commit_list_base64 is not base64.") from None
        return asked


class Reports(Endpoint):
    roles = actions.EXPORTERS

    @extend_schema(operation_id="reports_list", responses=OBJECT)
    def get(self, request: Request) -> Response:
        """The newest hundred reports and bundles, as `results`."""
        made = actions.with_state(Export.objects.of(self.actor.workspace)).order_by("-pk")
        return Response({"results": [actions.summary(export) for export in made[:NEWEST]]})

    @extend_schema(request=ReportRequest, responses={202: OBJECT})
    def post(self, request: Request) -> Response:
        """Start a report or bundle. Answers its `id` and `state`."""
        asked = self.read(ReportRequest)
        if (kind := asked.pop("kind")) == Export.Kind.SUBJECT:
            export = actions.export_subject(self.actor, **asked)
        elif kind == Export.Kind.INCIDENT:
            export = actions.export_incident(self.actor, **asked)
        else:
            if "system" in asked:
                asked["system"] = systems.system_named(self.actor.workspace, asked["system"])
            export = actions.export_period(self.actor, asked.pop("from"), asked.pop("to"), **asked)
        return Response(actions.summary(export), 202)


class Report(Endpoint):
    roles = actions.EXPORTERS

    @extend_schema(responses=OBJECT)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`: waiting, running, ready, failed, cancelled or removed. Once ready, `totals` and `attention`."""
        return Response(actions.summary(actions.find_export(self.actor.workspace, pk)))


class ReportZip(Endpoint):
    roles = actions.EXPORTERS

    @extend_schema(
        parameters=[OpenApiParameter("recipient")], responses={(200, "application/zip"): OpenApiTypes.BINARY}
    )
    def get(self, request: Request, pk: int) -> StreamingHttpResponse:
        """The zip; 409 until it is ready, 410 once it is removed. The trail records the download."""
        export = actions.find_export(self.actor.workspace, pk)
        return zip_response(self.actor, export, request.query_params.get("recipient", ""))


def _names() -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), default=list)


class SystemFields(serializers.Serializer):
    name = serializers.CharField()
    purpose = serializers.CharField()
    role = serializers.ChoiceField(System.Role.values)
    risk = serializers.ChoiceField(System.Risk.values, default=System.Risk.UNDECIDED)
    overseers, repositories, agents, process_types = _names(), _names(), _names(), _names()


def _shown(system: System) -> dict[str, Any]:
    return {"id": system.pk} | systems.described(system)


class Systems(Endpoint):
    write_roles = (Role.COMPLIANCE,)

    @extend_schema(responses=OBJECT)
    def get(self, request: Request) -> Response:
        """The registered AI systems, as `results`."""
        return Response({"results": [_shown(row) for row in System.objects.of(self.actor.workspace).order_by("name")]})

    @extend_schema(request=SystemFields, responses={201: OBJECT})
    def post(self, request: Request) -> Response:
        """Register an AI system."""
        return Response(_shown(systems.save_system(self.actor, **self.read(SystemFields))), 201)


class SystemDetail(Endpoint):
    roles = (Role.COMPLIANCE,)

    @extend_schema(request=SystemFields, responses=OBJECT)
    def put(self, request: Request, pk: int) -> Response:
        """Replace what is registered of an AI system."""
        system = System.objects.of(self.actor.workspace).find(pk=pk)
        return Response(_shown(systems.save_system(self.actor, system, **self.read(SystemFields))))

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
