from uuid import UUID

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.workspaces.actors import Role
from evidence.runtime.models import Execution, Replay
from evidence.runtime.replays import approve_replay, decline_replay, propose_replay, retry_replay

OBJECT = OpenApiTypes.OBJECT


class ReplayProposal(serializers.Serializer):
    intervention = serializers.ChoiceField(Replay.Intervention.choices)
    sequence = serializers.IntegerField(min_value=0)
    replacement = serializers.CharField(required=False, allow_blank=True, max_length=1000)
    replacement_digest = serializers.CharField(required=False, allow_blank=True)
    reason = serializers.CharField(max_length=1000)
    cost_bearer = serializers.CharField(max_length=200)
    adapter = serializers.CharField(required=False)


class ReplayApproval(serializers.Serializer):
    password = serializers.CharField(trim_whitespace=False)


def _answer(replay: Replay, status: int = 200) -> Response:
    replay.refresh_from_db()
    names = ("id", "state", "error", "attempts", "intervention", "sequence", "replacement", "reason", "cost_bearer")
    links = {"source": replay.source_id, "variant": replay.arrived and replay.arrived.pk}
    return Response({name: getattr(replay, name) for name in names} | links, status)


class Proposals(Endpoint):
    roles = (Role.AUDITOR,)

    @extend_schema(request=ReplayProposal, responses={201: OBJECT})
    def post(self, request: Request, pk: UUID) -> Response:
        """Ask for a replay with one intervention. Nothing runs until a second person approves."""
        source = Execution.objects.of(self.actor.workspace).find(pk=pk)
        return _answer(propose_replay(self.actor, source, **self.read(ReplayProposal)), 201)


class OnReplay(Endpoint):
    @property
    def replay(self) -> Replay:
        return Replay.objects.of(self.actor.workspace).find(pk=self.kwargs["pk"])


class ReplayDetail(OnReplay):
    @extend_schema(responses=OBJECT)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`, `error` and `variant`."""
        return _answer(self.replay)


class Approve(OnReplay):
    @extend_schema(request=ReplayApproval, responses={202: OBJECT})
    def post(self, request: Request, pk: int) -> Response:
        """Approve someone else's replay, and have the adapter called."""
        approve_replay(self.actor, replay := self.replay, self.read(ReplayApproval)["password"])
        return _answer(replay, 202)


class Decline(OnReplay):
    @extend_schema(request=None, responses=OBJECT)
    def post(self, request: Request, pk: int) -> Response:
        """Decline a proposed replay, or withdraw your own."""
        decline_replay(self.actor, replay := self.replay)
        return _answer(replay)


class Retry(OnReplay):
    @extend_schema(request=None, responses={202: OBJECT})
    def post(self, request: Request, pk: int) -> Response:
        """Call the adapter again for a failed or timed-out replay, under the same idempotency key."""
        retry_replay(self.actor, replay := self.replay)
        return _answer(replay, 202)
