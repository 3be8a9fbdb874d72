from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.trail.chain import TRAIL_READERS
from apeportal.trail.filters import TrailFilter
from apeportal.trail.serializers import TrailPageSerializer
from apeportal.web.endpoints import Endpoint
from apeportal.web.pagination import AfterQuery, Paginator


class Trail(Endpoint):
    roles = TRAIL_READERS

    @extend_schema(
        parameters=[AfterQuery, *map(OpenApiParameter, TrailFilter.base_filters)], responses=TrailPageSerializer
    )
    def get(self, request: Request) -> Response:
        """The trail's entries, in order."""
        workspace = self.actor.workspace
        entries = TrailFilter(request.query_params).entries(workspace)
        page = Paginator(request).after(entries, key="sequence")
        return Response(TrailPageSerializer(page, context={"workspace": workspace}).data)


urlpatterns = [path("trail/", Trail.as_view())]
