from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from evidence.attribution.agent_trace import MEDIA_TYPE
from evidence.attribution.serializers import LinesSerializer, lines_answer
from evidence.attribution.views import agent_trace_file, find_authorship


class Lines(Endpoint):
    @extend_schema(responses=LinesSerializer)
    def get(self, request: Request, digest: str) -> Response:
        """Every line that the commit adds, with the event that wrote it where that can be traced."""
        return Response(lines_answer(find_authorship(self.actor, digest)))


class AgentTrace(Endpoint):
    @extend_schema(responses={(200, MEDIA_TYPE): OpenApiTypes.OBJECT})
    def get(self, request: Request, digest: str) -> HttpResponse:
        """The same lines as an Agent Trace record."""
        return agent_trace_file(self.actor, digest)


urlpatterns = [
    path("subjects/<str:digest>/lines/", Lines.as_view()),
    path("subjects/<str:digest>/agent-trace/", AgentTrace.as_view()),
]
