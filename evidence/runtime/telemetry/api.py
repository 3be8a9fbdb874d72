"""OTLP over HTTP. An exporter's endpoint is /api/v1/otlp."""

from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from google.rpc.status_pb2 import Status
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.workspaces.actors import Role
from evidence.runtime.telemetry.intake import receive
from evidence.runtime.telemetry.requests import LARGEST_REQUEST, SIGNALS, decompressed

PROTOBUF = "application/x-protobuf"
JSON = "application/json"
EMPTY_OBJECT = {"type": "object", "properties": {}}


class Export(Endpoint):
    roles = (Role.COLLECTOR,)
    largest_body = LARGEST_REQUEST
    signal = ""

    @property
    def is_protobuf(self) -> bool:
        return "protobuf" in self.request.headers.get("Content-Type", "").lower()

    @extend_schema(
        request={JSON: OpenApiTypes.OBJECT, PROTOBUF: OpenApiTypes.BINARY},
        responses={(200, JSON): EMPTY_OBJECT, (200, PROTOBUF): OpenApiTypes.BINARY},
    )
    def post(self, request: Request) -> HttpResponse:
        """An OTLP export request, as protobuf or JSON, gzipped or not. Once it is answered 200, all of it is stored."""
        body = decompressed(request.body, request.headers.get("Content-Encoding", "").strip().lower())
        receive(self.actor, body, self.signal, is_json=not self.is_protobuf)
        return HttpResponse(b"", PROTOBUF) if self.is_protobuf else Response({})

    def handle_exception(self, error: Exception) -> Response:
        """The protocol wants a refusal as a `Status`, in the request's encoding."""
        response = super().handle_exception(error)
        message = response.data["message"] = str(response.data["detail"])
        if self.is_protobuf:
            response.content = Status(message=message).SerializeToString()
            response["Content-Type"] = PROTOBUF
        return response


urlpatterns = [path(f"otlp/v1/{signal}", Export.as_view(signal=signal)) for signal in SIGNALS]
