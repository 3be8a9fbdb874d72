from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from apeportal.trail.chain import TRAIL_READERS
from apeportal.trail.exports import Filters, described
from apeportal.web.endpoints import Endpoint


class TrailPaging(serializers.Serializer):
    after = serializers.IntegerField(default=0, min_value=0, help_text="The number of the last entry that you have.")
    limit = serializers.IntegerField(default=100, min_value=1, max_value=1000)


class Trail(Endpoint):
    roles = TRAIL_READERS

    @extend_schema(parameters=[TrailPaging, *map(OpenApiParameter, Filters.base_fields)], responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """Entries in order, as `results`, and the URL of the `next` ones or null."""
        asked, workspace = self.read(TrailPaging, request.query_params), self.actor.workspace
        entries = Filters(request.query_params).entries(workspace).filter(sequence__gt=asked["after"])
        found = list(entries.order_by("sequence")[: asked["limit"] + 1])
        shown, following = found[: asked["limit"]], None
        if len(found) > len(shown):
            following = replace_query_param(request.build_absolute_uri(), "after", shown[-1].sequence)
        return Response({"results": [described(entry, workspace) for entry in shown], "next": following})


urlpatterns = [path("trail/", Trail.as_view())]
