from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from evidence.sync.models import Connection
from evidence.sync.serializers import RegistryListSerializer


class Registries(Endpoint):
    @extend_schema(responses=RegistryListSerializer)
    def get(self, request: Request) -> Response:
        """The connected `registries`, each with its `state`, `lag_seconds`, `error`, `drift` and `unpublished`."""
        connected = Connection.objects.of(self.actor.workspace).order_by("name")
        return Response(RegistryListSerializer({"registries": connected}).data)


urlpatterns = [path("registries/", Registries.as_view())]
