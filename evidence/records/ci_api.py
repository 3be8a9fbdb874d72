"""The calls by which a CI job signs in and has its statements signed, and how other calls know it afterwards."""

from typing import Any

from django.http import HttpResponse
from django.urls import path
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.exceptions import AuthenticationFailed, NotAuthenticated
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apeportal.accounts.authentication import TokenAuthentication, bearer_of, count_call
from apeportal.errors import Forbidden, TooLarge, Unavailable
from apeportal.web.endpoints import Endpoint
from apeportal.web.pages import LARGEST_ANONYMOUS_BODY, content_length, download
from evidence.formats.dsse import LARGEST_ENVELOPE
from evidence.records.ci_jobs import SECRET, JobActor, actor_for, find_sign_in, masking_key, sign_for_job, sign_in
from evidence.records.issuers import PAUSE_SECONDS
from evidence.records.serializers import SignedEnvelopeSerializer
from evidence.records.uploaders import IMPORTERS


class TokenOrJob(TokenAuthentication):
    """For the few calls that a job may make. To every other, its secret is an unknown token."""

    def authenticate(self, request: Request) -> Any:
        secret = bearer_of(request) or ""
        if not SECRET.fullmatch(secret):
            return super().authenticate(request)
        if not (signed_in := find_sign_in(secret)):
            raise AuthenticationFailed("This job's sign-in is unknown, or has run out.")
        count_call(signed_in.hash)
        actor = actor_for(signed_in)
        if request.method not in SAFE_METHODS:
            actor.require_signing()
        return signed_in, actor


class JobSecretSerializer(serializers.Serializer):
    secret = serializers.CharField(help_text="job_ and 64 random hexadecimal digits: the job's API token from now on.")


class SignedInSerializer(serializers.Serializer):
    repository = serializers.CharField()
    expires_in = serializers.IntegerField(help_text="In seconds.")
    masking_key = serializers.CharField(allow_null=True, help_text="Null if the job may only ask the gate.")
    limitation = serializers.CharField(allow_blank=True, help_text="Why that is so.")


class SignIn(APIView):
    authentication_classes = ()
    permission_classes = ()

    def get_authenticate_header(self, request: Request) -> str:
        return "Bearer"

    @extend_schema(request=JobSecretSerializer, responses=SignedInSerializer)
    def post(self, request: Request) -> Response:
        """Sign a CI job in, with its OIDC token as the bearer. A token is good for one secret."""
        if not (token := bearer_of(request)):
            raise NotAuthenticated
        if content_length(request) > LARGEST_ANONYMOUS_BODY:
            raise TooLarge("Sign in before you send this much.")
        given = JobSecretSerializer(data=request.data)
        given.is_valid(raise_exception=True)
        try:
            signed_in, actor = sign_in(token, given.validated_data["secret"])
        except Unavailable as outage:
            return Response({"detail": str(outage)}, outage.status, headers={"Retry-After": str(PAUSE_SECONDS)})
        answer = {
            "repository": actor.job.repository,
            "expires_in": (signed_in.expires_at - timezone.now()).total_seconds(),
            "masking_key": masking_key(actor) if actor.signing else None,
            "limitation": actor.limitation,
        }
        return Response(SignedInSerializer(answer).data)


class JobStatements(Endpoint):
    authentication_classes = (TokenOrJob,)
    roles = IMPORTERS
    largest_body = LARGEST_ENVELOPE * 11 // 16  # base64 adds a third

    @extend_schema(request=OpenApiTypes.OBJECT, responses=SignedEnvelopeSerializer)
    def post(self, request: Request) -> HttpResponse:
        """Have a signed-in job's in-toto statement signed. Answers the envelope, which is not yet stored."""
        if not isinstance(self.actor, JobActor):
            raise Forbidden("The portal signs only for a CI job that has shown its OIDC token.")
        return download(sign_for_job(self.actor, request.body), "envelope.json", "application/json")


urlpatterns = [path("ci/sign-in/", SignIn.as_view()), path("ci/statements/", JobStatements.as_view())]
