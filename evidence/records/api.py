from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.web.pages import download
from evidence.formats.addresses import read_digest
from evidence.formats.dsse import LARGEST_ENVELOPE
from evidence.formats.json_records import LARGEST_FILE
from evidence.records.ci_api import TokenOrJob
from evidence.records.downloads import file_name
from evidence.records.logs import find_log, read_body
from evidence.records.models import Envelope
from evidence.records.ownership import reading_session
from evidence.records.selectors import dossiers, find_subject
from evidence.records.serializers import DossierSerializer, StoredEvidenceSerializer, StoredLogSerializer
from evidence.records.uploaders import IMPORTERS
from evidence.records.uploads import receive_envelope, receive_log, receive_rest_of_log
from evidence.records.verification import Keyring

BYTES = OpenApiTypes.BINARY
RAW = "application/octet-stream"
TICKET = OpenApiParameter(
    "Prefix-Ticket",
    location=OpenApiParameter.HEADER,
    description="The `ticket` of your upload of a shorter snapshot. Send only the rest or, on 409, all of it.",
)


class EvidenceUpload(Endpoint):
    authentication_classes = (TokenOrJob,)
    roles = IMPORTERS
    largest_body = LARGEST_ENVELOPE

    @extend_schema(
        request=OpenApiTypes.OBJECT, responses={200: StoredEvidenceSerializer, 201: StoredEvidenceSerializer}
    )
    def post(self, request: Request) -> Response:
        """Store a DSSE envelope or Sigstore bundle. Answers `digest` and `verified`; 200 if it was known."""
        envelope, new = receive_envelope(self.actor, request.body)
        answer = StoredEvidenceSerializer(envelope, context={"keyring": Keyring(self.actor.workspace)})
        return Response(answer.data, 201 if new else 200)


class EvidenceBytes(Endpoint):
    @extend_schema(responses={(200, "application/json"): OpenApiTypes.ANY})
    def get(self, request: Request, digest: str) -> HttpResponse:
        """The envelope as it was received."""
        envelope = Envelope.objects.of(self.actor.workspace).find(digest=read_digest(digest))
        return download(bytes(envelope.body), f"{envelope.digest}.json", "application/json")


class LogBytes(Endpoint):
    authentication_classes = (TokenOrJob,)
    roles = ()
    write_roles = IMPORTERS
    largest_body = LARGEST_FILE

    @extend_schema(responses={(200, RAW): BYTES})
    def get(self, request: Request, digest: str) -> HttpResponse:
        """The log as received, for a reader or its owner; 410 if it was deleted. The trail records the reading."""
        with reading_session(self.actor, digest) as actor:
            log = find_log(actor.workspace, digest)
            data = read_body(actor, log)
        return download(data, file_name(log, data))

    @extend_schema(
        parameters=[TICKET], request={RAW: BYTES}, responses={200: StoredLogSerializer, 201: StoredLogSerializer}
    )
    def put(self, request: Request, digest: str) -> Response:
        """Store a log under the sha256 of its bytes; 200 if it was known, 410 if it was deleted."""
        if ticket := request.headers.get(TICKET.name):
            log, new = receive_rest_of_log(self.actor, request.body, digest, ticket)
        else:
            log, new = receive_log(self.actor, request.body, digest)
        return Response(StoredLogSerializer(log, context={"uploader": self.actor}).data, 201 if new else 200)


class SubjectDetail(Endpoint):
    @extend_schema(responses=DossierSerializer)
    def get(self, request: Request, digest: str) -> Response:
        """The `evidence` about a subject or its logs, and the state of those `logs`."""
        subject = find_subject(self.actor.workspace, digest)
        (dossier,) = dossiers(self.actor.workspace, [subject])
        return Response(DossierSerializer(dossier, context={"keyring": Keyring(self.actor.workspace)}).data)


urlpatterns = [
    path("evidence/", EvidenceUpload.as_view()),
    path("evidence/<str:digest>/", EvidenceBytes.as_view()),
    path("logs/<str:digest>/", LogBytes.as_view()),
    path("subjects/<str:digest>/", SubjectDetail.as_view()),
]
