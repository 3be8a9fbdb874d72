from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.web.pagination import OffsetQuery, Paginator
from reviews.assessments.actions import chosen_effects
from reviews.assessments.findings import unscreened
from reviews.assessments.forms import FindingFilter
from reviews.assessments.serializers import FindingPageSerializer


class Findings(Endpoint):
    @extend_schema(
        parameters=[*(OpenApiParameter(name) for name in FindingFilter.base_filters), OffsetQuery],
        responses=FindingPageSerializer,
    )
    def get(self, request: Request) -> Response:
        """What the built-in rules found, newest first."""
        workspace = self.actor.workspace
        page = Paginator(request).by_offset(FindingFilter(workspace, request.query_params).qs)
        answer = {"results": page.results, "next": page.next, "logs_waiting": unscreened(workspace).count()}
        return Response(FindingPageSerializer(answer, context={"chosen": chosen_effects(workspace)}).data)


urlpatterns = [path("findings/", Findings.as_view())]
