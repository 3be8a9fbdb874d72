import msgspec
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from evidence.formats.addresses import repository_name
from evidence.records.ci_api import TokenOrJob
from evidence.records.ci_jobs import asked_repository
from evidence.records.uploaders import IMPORTERS, require_within
from evidence.releases.histories import sent
from evidence.releases.serializers import HistoryQuery, SentSerializer


class SentHistory(Endpoint):
    authentication_classes = (TokenOrJob,)
    roles = IMPORTERS

    @extend_schema(parameters=[HistoryQuery], responses=SentSerializer)
    def get(self, request: Request) -> Response:
        """What the portal has of a repository's history, so that `apeportal history` sends only what is new."""
        repository = repository_name(
            asked_repository(self.actor, self.read(HistoryQuery, request.query_params)["repository"])
        )
        require_within(self.actor.limit(*self.roles), repository)
        return Response(msgspec.to_builtins(sent(self.actor.workspace, repository)))


urlpatterns = [path("history/", SentHistory.as_view())]
