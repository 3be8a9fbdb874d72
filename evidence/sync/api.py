from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from evidence.sync.models import Connection
from evidence.sync.selectors import summary


class Registries(Endpoint):
    @extend_schema(responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """The connected `registries`, each with its `state`, `lag_seconds`, `error`, `drift` and `unpublished`."""
        connected = Connection.objects.of(self.actor.workspace).order_by("name")
        return Response({"registries": [summary(connection) for connection in connected]})


urlpatterns = [path("registries/", Registries.as_view())]
