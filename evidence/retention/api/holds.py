from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.workspaces.actors import Actor, Role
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


class HoldOutline(serializers.ModelSerializer):
    state = serializers.CharField()

    class Meta:
        model = Hold
        exclude: tuple[str, ...] = ("workspace", "reason", "release_reason")


class HoldAnswer(HoldOutline):
    reason = serializers.CharField(source="reason.text", required=False, help_text="For auditors and officers only.")

    class Meta(HoldOutline.Meta):
        exclude = ("workspace", "release_reason")


class HoldRelease(Reasoned):
    password = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)


def answer_for(actor: Actor) -> type[HoldOutline]:
    """A reason can name a person, so only those who place holds read it."""
    return HoldAnswer if actor.may(*HOLDERS) else HoldOutline


class Holds(Endpoint):
    write_roles = HOLDERS

    @extend_schema(operation_id="holds_list", responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """Every hold, newest first, as `results` and `next`."""
        return paged(request, Hold.objects.of(self.actor.workspace).select_related("reason"), answer_for(self.actor))

    @extend_schema(request=NewHold, responses={201: HoldAnswer})
    def post(self, request: Request) -> Response:
        """Keep whole sessions from deletion, including logs that arrive later. A period narrows the repositories."""
        return Response(HoldAnswer(place_hold(self.actor, **self.read(NewHold))).data, 201)


class OneHold(Endpoint):
    @extend_schema(responses=HoldAnswer)
    def get(self, request: Request, pk: int) -> Response:
        """One hold."""
        return Response(answer_for(self.actor)(Hold.objects.of(self.actor.workspace).find(pk=pk)).data)


class Release(Endpoint):
    roles = HOLDERS

    @extend_schema(request=HoldRelease, responses=HoldAnswer)
    def post(self, request: Request, pk: int) -> Response:
        """End a hold, with the password of the token's user. 403 without it; 409 if the hold has ended."""
        hold = Hold.objects.of(self.actor.workspace).find(pk=pk)
        given = self.read(HoldRelease)
        release_hold(self.actor, hold, given["reason"], given["password"])
        return Response(HoldAnswer(hold).data)


class LogRestriction(Endpoint):
    roles = (Role.COMPLIANCE,)

    @extend_schema(request=None, responses=OpenApiTypes.OBJECT)
    def put(self, request: Request, digest: str) -> Response:
        """Restrict a log from reading, at once. `restricted` stays false for a log that is not stored."""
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
