from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.errors import Invalid
from apeportal.web.endpoints import Endpoint
from apeportal.web.pages import download
from apeportal.workspaces.actors import Role
from evidence.records.ci_api import TokenOrJob
from evidence.records.ci_jobs import asked_repository
from evidence.records.serializers import SignedEnvelopeSerializer
from reviews.gate.actions import ask, gate_input
from reviews.gate.policies import current_policy, save_policy
from reviews.gate.releases import ask_release
from reviews.gate.serializers import (
    GateAnswerSerializer,
    GateInputSerializer,
    PolicySavedSerializer,
)
from reviews.gate.summaries import signed_summary
from reviews.policies.policy import read_policy, write_policy

YAML = "application/yaml"
REPOSITORY = OpenApiParameter("repository")
RELEASE = OpenApiParameter("release", bool, description="Judge a commit or an artifact by everything in it.")


class Gate(Endpoint):
    authentication_classes = (TokenOrJob,)
    roles = ()

    @extend_schema(parameters=[REPOSITORY, RELEASE], responses=GateAnswerSerializer)
    def get(self, request: Request, digest: str) -> Response:
        """The `verdict` now (pass, block or escalate), its `reasons`, and the id of its `review`."""
        release = request.query_params.get("release", "false").lower()
        if release not in ("", "1", "true", "0", "false"):
            raise Invalid("release is true or false.")
        answer = ask if release in ("0", "false") else ask_release
        repository = asked_repository(self.actor, request.query_params.get("repository", ""))
        return Response(answer(self.actor, digest, repository))


class GateInput(Endpoint):
    @extend_schema(parameters=[REPOSITORY], responses=GateInputSerializer)
    def get(self, request: Request, digest: str) -> Response:
        """What rules see of the subject, for an outside policy engine."""
        return Response(gate_input(self.actor, digest, request.query_params.get("repository", "")))


class GateSummary(Endpoint):
    authentication_classes = (TokenOrJob,)
    roles = ()

    @extend_schema(parameters=[REPOSITORY], responses=SignedEnvelopeSerializer)
    def get(self, request: Request, digest: str) -> HttpResponse:
        """The verdict now, as a signed SLSA verification summary."""
        repository = asked_repository(self.actor, request.query_params.get("repository", ""))
        summary = signed_summary(self.actor, digest, repository)
        return download(summary, "summary.json", "application/json")


class PolicyFile(Endpoint):
    write_roles = (Role.ADMIN,)

    @extend_schema(responses={(200, YAML): OpenApiTypes.OBJECT})
    def get(self, request: Request) -> HttpResponse:
        """The policy in force, as YAML."""
        return download(write_policy(current_policy(self.actor.workspace)[1]).encode(), "policy.yaml", YAML)

    @extend_schema(request={YAML: OpenApiTypes.STR}, responses=PolicySavedSerializer)
    def put(self, request: Request) -> Response:
        """Replace the policy with this YAML file. Answers the `version` now in force."""
        version = save_policy(self.actor, read_policy(request.body))
        return Response(PolicySavedSerializer({"version": version}).data)


urlpatterns = [
    path("gate/<str:digest>/input/", GateInput.as_view()),
    path("gate/<str:digest>/summary/", GateSummary.as_view()),
    path("gate/<path:digest>/", Gate.as_view()),  # a branch name is answered too, with a block
    path("policy/", PolicyFile.as_view()),
]
