from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from evidence.exposure.serializers import SpreadSerializer
from evidence.exposure.spread import Spread
from evidence.impact.models import Incident
from evidence.impact.saved_searches import rerun_if_quick
from evidence.releases.histories import consistently


class IncidentExposure(Endpoint):
    @extend_schema(responses=SpreadSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """The environments, releases and artifacts that an incident has reached."""
        incident = Incident.objects.of(self.actor.workspace).select_related("search", "workspace").find(pk=pk)
        incident.search = rerun_if_quick(incident.search)
        return Response(consistently(incident.workspace, lambda: Spread(incident).as_json()))


urlpatterns = [path("incidents/<int:pk>/exposure/", IncidentExposure.as_view())]
