from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.trail.chain import TRAIL_READERS
from apeportal.web.endpoints import Endpoint
from apeportal.web.pagination import LimitQuery, PageSerializer, Paginator
from reviews.siem.feed import Cursor, events_after


class EventsQuery(LimitQuery):
    cursor = serializers.CharField(default="", allow_blank=True, help_text="From an earlier answer.")


class EventsSerializer(PageSerializer):
    results = serializers.ListField(child=serializers.JSONField(), help_text="OCSF events.")
    cursor = serializers.CharField(help_text="Keep it, and ask with it later for what is new.")


class Events(Endpoint):
    roles = TRAIL_READERS

    @extend_schema(parameters=[EventsQuery], responses=EventsSerializer)
    def get(self, request: Request) -> Response:
        """Verdicts, findings, sign-offs, incidents and the trail, as OCSF. 409 for a cursor that a restore broke."""
        # A limited reader's cursor would pass the events that later evidence shows to be theirs.
        self.actor.require_everywhere(*TRAIL_READERS)
        query = self.read(EventsQuery, request.query_params)
        events, cursor = events_after(self.actor.workspace, Cursor.read(query["cursor"]), query["limit"])
        more = Paginator(request).url("cursor", str(cursor)) if len(events) == query["limit"] else None
        return Response({"results": events, "cursor": str(cursor), "next": more})


urlpatterns = [path("events/", Events.as_view())]
