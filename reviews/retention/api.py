"""The API for holds, restrictions, requests and retention rules."""

from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.exports.tables import CSV_TYPE
from apeportal.web.endpoints import Endpoint
from apeportal.web.pages import download
from apeportal.web.pagination import OffsetQuery, Paginator
from apeportal.workspaces.actors import Role
from evidence.records.logs import find_log
from reviews.retention.actions import HOLDERS, OVERSEERS, place_hold, release_hold
from reviews.retention.erasure import access, actions, preview
from reviews.retention.erasure.executions import events_rows
from reviews.retention.erasure.letter import write_letter
from reviews.retention.erasure.unlisted import other_snapshots
from reviews.retention.inputs import MOST_NAMED
from reviews.retention.models import Erasure, Hold, Rule
from reviews.retention.restrictions import lift, restrict
from reviews.retention.serializers import (
    ErasureApprovalSerializer,
    ErasureChoicesSerializer,
    ErasureDetails,
    ErasureDetailSerializer,
    ErasureExtensionSerializer,
    ErasureLogsQuery,
    ErasurePageSerializer,
    ErasureSerializer,
    HoldOutlinePageSerializer,
    HoldOutlineSerializer,
    HoldPageSerializer,
    HoldReleaseSerializer,
    HoldSerializer,
    KeepingGroundSerializer,
    LogRestrictionSerializer,
    NewErasureSerializer,
    NewHoldSerializer,
    RetentionRulePageSerializer,
)


class Holds(Endpoint):
    write_roles = HOLDERS

    @extend_schema(operation_id="holds_list", parameters=[OffsetQuery], responses=HoldPageSerializer)
    def get(self, request: Request) -> Response:
        """Every hold, newest first."""
        holds = Hold.objects.of(self.actor.workspace).select_related("reason").order_by("-pk")
        # A reason can name a person, so only those who place holds read it.
        serializer = HoldPageSerializer if self.actor.may_wherever_they_read(*HOLDERS) else HoldOutlinePageSerializer
        return Response(serializer(Paginator(request).by_offset(holds)).data)

    @extend_schema(
        request=NewHoldSerializer,
        parameters=[OpenApiParameter("Idempotency-Key", str, OpenApiParameter.HEADER)],
        responses={201: HoldSerializer},
    )
    def post(self, request: Request) -> Response:
        """Keep whole sessions from deletion, including logs that arrive later. A period narrows the repositories.

        A retry with the same `Idempotency-Key` gets the same hold; 409 if that covers something else, or has ended.
        """
        key = request.headers.get("Idempotency-Key", "")
        hold = place_hold(self.actor, idempotency_key=key, **self.read(NewHoldSerializer))
        return Response(HoldSerializer(hold).data, 201)


class OneHold(Endpoint):
    @extend_schema(responses=HoldSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """One hold."""
        serializer = HoldSerializer if self.actor.may_wherever_they_read(*HOLDERS) else HoldOutlineSerializer
        return Response(serializer(Hold.objects.of(self.actor.workspace).find(pk=pk)).data)


class Release(Endpoint):
    roles = HOLDERS

    @extend_schema(request=HoldReleaseSerializer, responses=HoldSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """End a hold, with the password of the token's user. 403 without it; 409 if the hold has ended."""
        hold = Hold.objects.of(self.actor.workspace).find(pk=pk)
        given = self.read(HoldReleaseSerializer)
        release_hold(self.actor, hold, given["reason"], given["password"])
        return Response(HoldSerializer(hold).data)


class LogRestriction(Endpoint):
    roles = (Role.COMPLIANCE,)

    @extend_schema(request=None, responses=LogRestrictionSerializer)
    def put(self, request: Request, digest: str) -> Response:
        """Restrict a log from reading, at once. `restricted` stays false for a log that is not stored."""
        restrict(self.actor, [find_log(self.actor.workspace, digest)])
        return Response(LogRestrictionSerializer(find_log(self.actor.workspace, digest)).data)

    @extend_schema(responses={200: LogRestrictionSerializer})
    def delete(self, request: Request, digest: str) -> Response:
        """Let it be read again."""
        lift(self.actor, [find_log(self.actor.workspace, digest)])
        return Response(LogRestrictionSerializer({"restricted": False}).data)


class RequestEndpoint(Endpoint):
    roles = (Role.COMPLIANCE,)

    def find(self, pk: int) -> Erasure:
        return Erasure.objects.of(self.actor.workspace).find(pk=pk)

    def answer(self, pk: int, status: int = 200) -> Response:
        return Response(ErasureSerializer(self.find(pk)).data, status)


class Requests(RequestEndpoint):
    @extend_schema(operation_id="erasures_list", parameters=[OffsetQuery], responses=ErasurePageSerializer)
    def get(self, request: Request) -> Response:
        """Every request, newest first."""
        rows = Erasure.objects.of(self.actor.workspace).select_related("author", "approver", "receipt", "job")
        page = Paginator(request).by_offset(rows.defer("receipt__body").order_by("-pk"))
        return Response(ErasurePageSerializer(page).data)

    @extend_schema(request=NewErasureSerializer, responses={201: ErasureSerializer})
    def post(self, request: Request) -> Response:
        """Propose erasing these `logs`, and those that hold any of the `mentions`. Deletes nothing."""
        return self.answer(actions.propose(self.actor, **self.read(NewErasureSerializer)).pk, 201)


class OneRequest(RequestEndpoint):
    @extend_schema(parameters=[ErasureLogsQuery], responses=ErasureDetailSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`, `receipt` and `logs`, with what keeps each (`kept_by`). Past 10,000 logs, `next` has more."""
        erasure = self.find(pk)
        after = self.read(ErasureLogsQuery, request.query_params)["after"]
        rest = erasure.items.filter(log__gt=after).select_related("log").order_by("log")
        items = list(rest[:MOST_NAMED])
        has_more = rest[MOST_NAMED:].exists()
        details = ErasureDetails(
            logs=preview.rows(erasure, items),
            executions=events_rows(erasure),
            other_snapshots=list(other_snapshots(erasure).values_list("digest", flat=True)),
            next=Paginator(request).url("after", items[-1].log_id) if has_more else None,
        )
        return Response(ErasureDetailSerializer(erasure, context={"details": details}).data)

    @extend_schema(request=ErasureChoicesSerializer, responses=ErasureSerializer)
    def patch(self, request: Request, pk: int) -> Response:
        """As its author, choose `erase`, `redact` or `keep` by digest or execution id, or `add` logs."""
        actions.choose(self.actor, self.find(pk), **self.read(ErasureChoicesSerializer))
        return self.answer(pk)


class Approve(RequestEndpoint):
    @extend_schema(request=ErasureApprovalSerializer, responses={202: ErasureSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """As a second officer. `floor_ground` lets logs under six months old go. 409 if `basis` is out of date."""
        erasure = self.find(pk)
        approval = ErasureApprovalSerializer(data=request.data, partial=True)  # who may not approve is told that first
        approval.is_valid(raise_exception=True)
        given = approval.validated_data
        ground = given.get("floor_ground") or ""
        actions.approve(self.actor, erasure, given.get("password", ""), given.get("basis"), ground)
        return self.answer(pk, 202)


class Extend(RequestEndpoint):
    @extend_schema(request=ErasureExtensionSerializer, responses=ErasureSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Move the deadline, by two months at most in all."""
        actions.extend(self.actor, self.find(pk), **self.read(ErasureExtensionSerializer))
        return self.answer(pk)


class Keep(RequestEndpoint):
    @extend_schema(request=KeepingGroundSerializer, responses=ErasureSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Record the ground on which logs stay, and the day on which to review that."""
        actions.justify_keeping(self.actor, self.find(pk), **self.read(KeepingGroundSerializer))
        return self.answer(pk)


class Retry(RequestEndpoint):
    @extend_schema(request=None, responses={202: ErasureSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Run a search again; or retry what failed and check every copy again."""
        erasure = self.find(pk)
        if erasure.approver_id or erasure.ran_at:
            actions.check_again(self.actor, erasure)
        else:
            actions.search_again(self.actor, erasure)
        return self.answer(pk, 202)


class Resume(RequestEndpoint):
    @extend_schema(request=None, responses={202: ErasureSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Propose a `waiting` request again now, rather than when its hold or six-month period ends."""
        actions.resume(self.actor, self.find(pk))
        return self.answer(pk, 202)


class Withdraw(RequestEndpoint):
    answered = False

    @extend_schema(request=None, responses=ErasureSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """End a request. Its search terms, reasons and export are destroyed. Withdrawing lifts its restrictions."""
        actions.close(self.actor, self.find(pk), answered=self.answered)
        return self.answer(pk)


class Letter(RequestEndpoint):
    @extend_schema(responses={(200, "text/plain"): OpenApiTypes.STR})
    def get(self, request: Request, pk: int) -> HttpResponse:
        """The letter for the person; 409 until the erasure has run."""
        return HttpResponse(write_letter(self.find(pk)), "text/plain; charset=utf-8")


class Export(RequestEndpoint):
    @extend_schema(request=None, responses={202: ErasureSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Start exporting the passages of an access request."""
        access.start_export(self.actor, self.find(pk))
        return self.answer(pk, 202)

    @extend_schema(responses={(200, "text/csv"): OpenApiTypes.BINARY})
    def get(self, request: Request, pk: int) -> HttpResponse:
        """The passages; 404 until they are ready."""
        return download(*access.read_export(self.actor, self.find(pk)), CSV_TYPE)


class Rules(Endpoint):
    """Read only: a rule deletes with no second approval, so a token, which an agent may hold, cannot set one."""

    roles = OVERSEERS

    @extend_schema(parameters=[OffsetQuery], responses=RetentionRulePageSerializer)
    def get(self, request: Request) -> Response:
        """The retention rules, newest first."""
        page = Paginator(request).by_offset(Rule.objects.of(self.actor.workspace).order_by("-pk"))
        return Response(RetentionRulePageSerializer(page).data)


urlpatterns = [
    path("holds/", Holds.as_view()),
    path("holds/<int:pk>/", OneHold.as_view()),
    path("holds/<int:pk>/release/", Release.as_view()),
    path("logs/<str:digest>/restriction/", LogRestriction.as_view()),
    path("erasures/", Requests.as_view()),
    path("erasures/<int:pk>/", OneRequest.as_view()),
    path("erasures/<int:pk>/approve/", Approve.as_view()),
    path("erasures/<int:pk>/extend/", Extend.as_view()),
    path("erasures/<int:pk>/keep/", Keep.as_view()),
    path("erasures/<int:pk>/retry/", Retry.as_view()),
    path("erasures/<int:pk>/resume/", Resume.as_view()),
    path("erasures/<int:pk>/withdraw/", Withdraw.as_view()),
    path("erasures/<int:pk>/answered/", Withdraw.as_view(answered=True)),
    path("erasures/<int:pk>/letter/", Letter.as_view()),
    path("erasures/<int:pk>/export/", Export.as_view()),
    path("retention-rules/", Rules.as_view()),
]
