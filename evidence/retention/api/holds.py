from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.workspaces.actors import Role
from evidence.records.logs import find_log
from evidence.retention.api.shapes import Reasoned, paged, texts
from evidence.retention.holds import HOLDERS, place_hold, release_hold
from evidence.retention.models import Hold
from evidence.retention.restrictions import lift, restrict


class NewHold(Reasoned):
    logs, subjects, repositories = texts(), texts(), texts()
    first_day = serializers.DateField(required=False, allow_null=True)
    last_day = serializers.DateField(required=False, allow_null=True)
    due_on = serializers.DateField(required=False, allow_null=True)


class HoldAnswer(serializers.ModelSerializer):
    state = serializers.CharField()
    reason = serializers.CharField(source="reason.text")

    class Meta:
        model = Hold
        exclude = ("workspace", "release_reason")


class Holds(Endpoint):
    write_roles = HOLDERS

    @extend_schema(operation_id="holds_list", responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """Every hold, newest first, as `results` and `next`."""
        return paged(request, Hold.objects.of(self.actor.workspace).select_related("reason"), HoldAnswer)

    @extend_schema(request=NewHold, responses={201: HoldAnswer})
    def post(self, request: Request) -> Response:
        """Keep logs from deletion, including those that arrive later. A period narrows the repositories."""
        return Response(HoldAnswer(place_hold(self.actor, **self.read(NewHold))).data, 201)


class OneHold(Endpoint):
    @extend_schema(responses=HoldAnswer)
    def get(self, request: Request, pk: int) -> Response:
        """One hold."""
        return Response(HoldAnswer(Hold.objects.of(self.actor.workspace).find(pk=pk)).data)


class Release(Endpoint):
    roles = HOLDERS

    @extend_schema(request=Reasoned, responses=HoldAnswer)
    def post(self, request: Request, pk: int) -> Response:
        """End a hold; 409 if it has ended."""
        hold = Hold.objects.of(self.actor.workspace).find(pk=pk)
        release_hold(self.actor, hold, **self.read(Reasoned))
        return Response(HoldAnswer(hold).data)


class LogRestriction(Endpoint):
    roles = (Role.COMPLIANCE,)

    @extend_schema(request=None, responses=OpenApiTypes.OBJECT)
    def put(self, request: Request, digest: str) -> Response:
        """Restrict a log from reading, at once. `restricted` stays false for a log that is not held."""
        restrict(self.actor, [find_log(self.actor.workspace, digest)])
        return Response({"restricted": find_log(self.actor.workspace, digest).restricted})

    @extend_schema(responses={200: OpenApiTypes.OBJECT})
    def delete(self, request: Request, digest: str) -> Response:
        """Let it be read again."""
        lift(self.actor, [find_log(self.actor.workspace, digest)])
        return Response({"restricted": False})


urlpatterns = [
    path("holds/", Holds.as_view()),
    path("holds/<int:pk>/", OneHold.as_view()),
    path("holds/<int:pk>/release/", Release.as_view()),
    path("logs/<str:digest>/restriction/", LogRestriction.as_view()),
]
