"""The base of every API view, and how refusals become answers."""

import contextlib
from typing import Any, cast

from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.urls import Resolver404, resolve
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView, exception_handler

from apeportal.db.sight import Sight, seeing
from apeportal.errors import Refusal, TooLarge, Unavailable
from apeportal.web.pages import Handler, content_length, keeping_sight
from apeportal.workspaces.actors import READERS, Actor

API_POLICY = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'"


def call_api_directly(handle: Handler) -> Handler:
    """Middleware that takes an API call straight to its view. The later middleware is for browsers."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if not request.path_info.startswith("/api/"):
            return handle(request)
        try:
            match = request.resolver_match = resolve(request.path_info)
        except Resolver404:
            return handle(request)
        response = match.func(request, *match.args, **match.kwargs)
        response["Content-Security-Policy"] = API_POLICY
        return response.render() if isinstance(response, Response) else response

    return middleware


class Endpoint(APIView):
    """An API view for callers with one of `roles`. Business acts check again for themselves."""

    roles: tuple[str, ...] = READERS
    # Roles for every method but GET, where they differ.
    write_roles: tuple[str, ...] | None = None
    largest_body = settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0

    _sight: Sight | None = None

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        """The caller is known only inside it, so `check_permissions` narrows what is seen from there to its end."""
        with contextlib.ExitStack() as self._call:
            response = super().dispatch(request, *args, **kwargs)
        return keeping_sight(self._sight, response) if self._sight else response

    @property
    def actor(self) -> Actor:
        return cast(Actor, self.request.auth)

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        writes = request.method not in ("GET", "HEAD", "OPTIONS")
        roles = self.write_roles if writes and self.write_roles is not None else self.roles
        self.actor.require(*roles)
        if sight := self.actor.sight(*roles):
            self._sight = sight
            self._call.enter_context(seeing(sight))

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """A body is read only once the caller is known, and only up to the limit."""
        super().initial(request, *args, **kwargs)
        if content_length(request) > self.largest_body:
            raise TooLarge(f"The body is over the limit of {self.largest_body >> 20} MB for this call.")

    def read(self, shape: type[serializers.Serializer], data: QueryDict | None = None) -> dict[str, Any]:
        """The body, or the given query, validated."""
        serializer = shape(data=self.request.data if data is None else data)
        serializer.is_valid(raise_exception=True)
        return serializer.validated_data


def explain(error: Exception, context: dict[str, Any]) -> Response | None:
    """DRF's exception handler: a refusal becomes its status, with its message as `detail`."""
    if isinstance(error, MemoryError):
        error = TooLarge("The server has not enough memory for this.")
    if isinstance(error, OperationalError | InterfaceError):
        error = Unavailable("The database did not answer, or cannot write. Try again.")
    if isinstance(error, Refusal):
        return Response({"detail": str(error)}, error.status)
    return exception_handler(error, context)
