from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from apeportal.web.endpoints import Endpoint
from reviews.assessments.findings import unscreened
from reviews.assessments.selectors import described, find_findings


class FindingsQuery(serializers.Serializer):
    rule = serializers.CharField(default="")
    effect = serializers.CharField(default="")
    log = serializers.CharField(default="")
    limit = serializers.IntegerField(default=100, min_value=1, max_value=1000)
    offset = serializers.IntegerField(default=0, min_value=0, max_value=10**9)


class Findings(Endpoint):
    @extend_schema(parameters=[FindingsQuery], responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """`results`, newest first; `next`, a URL or null; and `logs_waiting`, whose findings are still to come."""
        query, workspace = self.read(FindingsQuery, request.query_params), self.actor.workspace
        start, limit = query.pop("offset"), query.pop("limit")
        found = list(find_findings(workspace, **query)[start : start + limit + 1])
        following = replace_query_param(request.build_absolute_uri(), "offset", start + limit)
        return Response(
            {
                "results": described(workspace, found[:limit]),
                "next": following if len(found) > limit else None,
                "logs_waiting": unscreened(workspace).count(),
            }
        )


urlpatterns = [path("findings/", Findings.as_view())]
