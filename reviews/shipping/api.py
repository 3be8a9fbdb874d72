from django.http import HttpResponse, HttpResponseBase
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.web.pages import download, streamed_download
from apeportal.web.pagination import OffsetQuery, Paginator
from evidence.releases.deployments import running
from reviews.gate.api import REPOSITORY
from reviews.shipping import selectors, serializers
from reviews.shipping.actions import CYCLONEDX, EXPORTERS, export_bill, export_bundle
from reviews.shipping.record import record_of

HOLDING = OpenApiParameter("holding", description="Only the releases that hold this commit.")


class Releases(Endpoint):
    @extend_schema(
        operation_id="releases_list",
        parameters=[REPOSITORY, HOLDING, OffsetQuery],
        responses=serializers.ReleasePageSerializer,
    )
    def get(self, request: Request) -> Response:
        """The tags of every history, those with the most commits first."""
        workspace = self.actor.workspace
        rows = selectors.ReleaseFilter(workspace, request.query_params, selectors.releases(workspace)).qs
        found = Paginator(request).by_offset(rows.order_by("-size", "-pk"))
        return Response(serializers.ReleasePageSerializer(found).data)


class Environments(Endpoint):
    @extend_schema(parameters=[OffsetQuery], responses=serializers.RunningPageSerializer)
    def get(self, request: Request) -> Response:
        """What runs where now."""
        found = Paginator(request).by_offset(running(self.actor.workspace))
        return Response(serializers.RunningPageSerializer(found).data)


class ReleaseDetail(Endpoint):
    @extend_schema(parameters=[REPOSITORY], responses=serializers.ReleaseRecordSerializer)
    def get(self, request: Request, digest: str) -> Response:
        """What a commit or an artifact adds to the last tag before it, and who and what was behind that."""
        workspace = self.actor.workspace
        found = selectors.find_release(workspace, digest, request.query_params.get("repository", ""))
        return Response(record_of(workspace, *found).as_json())


class ReleaseBundle(Endpoint):
    roles = EXPORTERS

    @extend_schema(parameters=[REPOSITORY], responses={(200, "application/zip"): OpenApiTypes.BINARY})
    def get(self, request: Request, digest: str) -> HttpResponseBase:
        """The same with its evidence, as a signed zip."""
        name, pieces = export_bundle(self.actor, digest, request.query_params.get("repository", ""))
        return streamed_download(pieces, name, "application/zip")


class ReleaseBill(Endpoint):
    @extend_schema(parameters=[REPOSITORY], responses={(200, CYCLONEDX): OpenApiTypes.OBJECT})
    def get(self, request: Request, digest: str) -> HttpResponse:
        """The models and tools behind it, as CycloneDX."""
        name, data = export_bill(self.actor, digest, request.query_params.get("repository", ""))
        return download(data, name, CYCLONEDX)


urlpatterns = [
    path("environments/", Environments.as_view()),
    path("releases/", Releases.as_view()),
    path("releases/<str:digest>/", ReleaseDetail.as_view()),
    path("releases/<str:digest>/bundle/", ReleaseBundle.as_view()),
    path("releases/<str:digest>/cyclonedx/", ReleaseBill.as_view()),
]
