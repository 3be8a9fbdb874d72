from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.pagination import CursorPagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from apeportal.exports.tables import CSV_TYPE
from apeportal.web.endpoints import Endpoint
from apeportal.web.pages import download
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.values import Json
from evidence.records.logs import find_log
from reviews.retention.actions import HOLDERS, OVERSEERS, place_hold, release_hold
from reviews.retention.erasure import access, actions, preview
from reviews.retention.erasure.executions import EventsRow, events_rows
from reviews.retention.erasure.preview import write_letter
from reviews.retention.erasure.search import other_snapshots
from reviews.retention.holds import lift, restrict
from reviews.retention.inputs import LONGEST_NOTE, MOST_NAMED
from reviews.retention.models import Erasure, Hold, Rule


def texts() -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), required=False, max_length=MOST_NAMED)


class Reasoned(serializers.Serializer):
    reason = serializers.CharField(max_length=LONGEST_NOTE)


class NewestFirst(CursorPagination):
    ordering, page_size = "-id", 100


def paged(request: Request, rows: QuerySet[Any], shape: type[serializers.Serializer]) -> Response:
    pages = NewestFirst()
    return pages.get_paginated_response(shape(pages.paginate_queryset(rows, request), many=True).data)


class NewHold(Reasoned):
    logs, subjects, repositories = texts(), texts(), texts()
    first_day = serializers.DateField(required=False, allow_null=True)
    last_day = serializers.DateField(required=False, allow_null=True)
    due_on = serializers.DateField(required=False, allow_null=True)


class HoldOutline(serializers.ModelSerializer):
    state = serializers.CharField()

    class Meta:
        model = Hold
        exclude: tuple[str, ...] = ("workspace", "reason", "release_reason")


class HoldAnswer(HoldOutline):
    reason = serializers.CharField(source="reason.text", required=False, help_text="For auditors and officers only.")

    class Meta(HoldOutline.Meta):
        exclude = ("workspace", "release_reason")


class HoldRelease(Reasoned):
    password = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)


def answer_for(actor: Actor) -> type[HoldOutline]:
    """A reason can name a person, so only those who place holds read it."""
    return HoldAnswer if actor.may(*HOLDERS) else HoldOutline


class Holds(Endpoint):
    write_roles = HOLDERS

    @extend_schema(operation_id="holds_list", responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """Every hold, newest first, as `results` and `next`."""
        return paged(request, Hold.objects.of(self.actor.workspace).select_related("reason"), answer_for(self.actor))

    @extend_schema(request=NewHold, responses={201: HoldAnswer})
    def post(self, request: Request) -> Response:
        """Keep whole sessions from deletion, including logs that arrive later. A period narrows the repositories."""
        return Response(HoldAnswer(place_hold(self.actor, **self.read(NewHold))).data, 201)


class OneHold(Endpoint):
    @extend_schema(responses=HoldAnswer)
    def get(self, request: Request, pk: int) -> Response:
        """One hold."""
        return Response(answer_for(self.actor)(Hold.objects.of(self.actor.workspace).find(pk=pk)).data)


class Release(Endpoint):
    roles = HOLDERS

    @extend_schema(request=HoldRelease, responses=HoldAnswer)
    def post(self, request: Request, pk: int) -> Response:
        """End a hold, with the password of the token's user. 403 without it; 409 if the hold has ended."""
        hold = Hold.objects.of(self.actor.workspace).find(pk=pk)
        given = self.read(HoldRelease)
        release_hold(self.actor, hold, given["reason"], given["password"])
        return Response(HoldAnswer(hold).data)


class LogRestriction(Endpoint):
    roles = (Role.COMPLIANCE,)

    @extend_schema(request=None, responses=OpenApiTypes.OBJECT)
    def put(self, request: Request, digest: str) -> Response:
        """Restrict a log from reading, at once. `restricted` stays false for a log that is not stored."""
        restrict(self.actor, [find_log(self.actor.workspace, digest)])
        return Response({"restricted": find_log(self.actor.workspace, digest).restricted})

    @extend_schema(responses={200: OpenApiTypes.OBJECT})
    def delete(self, request: Request, digest: str) -> Response:
        """Let it be read again."""
        lift(self.actor, [find_log(self.actor.workspace, digest)])
        return Response({"restricted": False})


HOLDS_URLS = [
    path("holds/", Holds.as_view()),
    path("holds/<int:pk>/", OneHold.as_view()),
    path("holds/<int:pk>/release/", Release.as_view()),
    path("logs/<str:digest>/restriction/", LogRestriction.as_view()),
]


OBJECT = OpenApiTypes.OBJECT


class NewRequest(Reasoned):
    logs, mentions = texts(), texts()
    kind = serializers.ChoiceField(Erasure.Kind.values, required=False)
    received_on = serializers.DateField(required=False, allow_null=True)
    identity_confirmed = serializers.BooleanField(default=False)


class Choices(serializers.Serializer):
    choices = serializers.DictField(child=serializers.CharField(), default=dict)
    everything = serializers.CharField(default="")
    redacted_kinds, add = texts(), texts()


class Keeping(serializers.Serializer):
    ground = serializers.CharField(max_length=LONGEST_NOTE)
    review_on = serializers.DateField()


class LogPaging(serializers.Serializer):
    after = serializers.IntegerField(default=0, min_value=0, max_value=2**63 - 1)


class ErasureApproval(serializers.Serializer):
    password = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)
    floor_ground = serializers.CharField(required=False, allow_blank=True, allow_null=True, max_length=LONGEST_NOTE)
    basis = serializers.IntegerField(help_text="As `GET erasures/ID/` gave it.")


class Extension(Reasoned):
    months = serializers.IntegerField(default=2)


class RequestAnswer(serializers.ModelSerializer):
    due_on = serializers.DateField()
    author = serializers.CharField(source="author.username")
    approver = serializers.CharField(source="approver.username", default=None)
    receipt = serializers.CharField(source="receipt.digest", default=None)
    error = serializers.CharField(source="job.error", default="")
    basis = serializers.SerializerMethodField()

    def get_basis(self, erasure: Erasure) -> int:
        """Stands for what approving would delete. In a list, 0 while a large request is being counted."""
        if erasure.state != Erasure.State.PROPOSED or erasure.kind != Erasure.Kind.ERASURE:
            return erasure.basis
        if "rows" in self.context:
            return preview.preview(erasure, self.context["rows"], self.context["events"]).basis
        return preview.summary(erasure).get("basis", 0)

    class Meta:
        model = Erasure
        fields = (
            "id",
            "kind",
            "state",
            "basis",
            "waiting",
            "returned_at",
            "received_on",
            "due_on",
            "author",
            "approver",
            "receipt",
            "error",
            "identity_confirmed",
            "review_on",
        )


def _log(row: preview.Row) -> Json:
    item, deletion = row.item, row.deletion
    return {
        "digest": item.log.digest,
        "kept_by": row.kept_by,
        "state": item.log.state,
        "session": item.log.session_id,
        "source": item.source,
        "matches": item.matches,
        "choice": item.choice,
        "stayed": item.kept or None,
        "redacted_copy": row.redacted_copy,
        "record": deletion.record.digest if deletion and deletion.record else None,
        "copies": (deletion and deletion.copies) or [],
    }


def _events(row: EventsRow) -> Json:
    item = row.item
    return {
        "id": item.execution_id,
        "kept_by": row.kept_by,
        "erased": row.is_gone,
        "source": item.source,
        "matches": item.matches,
        "choice": item.choice,
        "stayed": item.kept or None,
    }


class RequestEndpoint(Endpoint):
    roles = (Role.COMPLIANCE,)

    def find(self, pk: int) -> Erasure:
        return Erasure.objects.of(self.actor.workspace).find(pk=pk)

    def brief(self, pk: int, status: int = 200) -> Response:
        return Response(RequestAnswer(self.find(pk)).data, status)


class Requests(RequestEndpoint):
    @extend_schema(operation_id="erasures_list", responses=OBJECT)
    def get(self, request: Request) -> Response:
        """Every request, newest first, as `results` and `next`."""
        rows = Erasure.objects.of(self.actor.workspace).select_related("author", "approver", "receipt", "job")
        return paged(request, rows.defer("receipt__body"), RequestAnswer)

    @extend_schema(request=NewRequest, responses={201: RequestAnswer})
    def post(self, request: Request) -> Response:
        """Propose erasing these `logs`, and those that hold any of the `mentions`. Deletes nothing."""
        return self.brief(actions.propose(self.actor, **self.read(NewRequest)).pk, 201)


class OneRequest(RequestEndpoint):
    @extend_schema(parameters=[LogPaging], responses=OBJECT)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`, `receipt` and `logs`, with what keeps each (`kept_by`). Past 10,000 logs, `next` has more."""
        erasure, after = self.find(pk), self.read(LogPaging, request.query_params)["after"]
        rest = erasure.items.filter(log__gt=after).select_related("log").order_by("log")
        items, following = list(rest[:MOST_NAMED]), None
        if rest[MOST_NAMED:].exists():
            following = replace_query_param(request.build_absolute_uri(), "after", items[-1].log_id)
        rows = preview.rows(erasure, items)
        events = events_rows(erasure)
        details = {
            "executions": [_events(row) for row in events],
            "logs": [_log(row) for row in rows],
            "next": following,
            "other_snapshots": list(other_snapshots(erasure).values_list("digest", flat=True)),
            "survey": erasure.survey,
        }
        return Response({**RequestAnswer(erasure, context={"rows": rows, "events": events}).data, **details})

    @extend_schema(request=Choices, responses=RequestAnswer)
    def patch(self, request: Request, pk: int) -> Response:
        """As its author, choose `erase`, `redact` or `keep` by digest or execution id, or `add` logs."""
        actions.choose(self.actor, self.find(pk), **self.read(Choices))
        return self.brief(pk)


class Approve(RequestEndpoint):
    @extend_schema(request=ErasureApproval, responses={202: RequestAnswer})
    def post(self, request: Request, pk: int) -> Response:
        """As a second officer. `floor_ground` lets logs under six months old go. 409 if `basis` is out of date."""
        erasure = self.find(pk)
        approval = ErasureApproval(data=request.data, partial=True)  # who may not approve is told that first
        approval.is_valid(raise_exception=True)
        given = approval.validated_data
        ground = given.get("floor_ground") or ""
        actions.approve(self.actor, erasure, given.get("password", ""), given.get("basis"), ground)
        return self.brief(pk, 202)


class Extend(RequestEndpoint):
    @extend_schema(request=Extension, responses=RequestAnswer)
    def post(self, request: Request, pk: int) -> Response:
        """Move the deadline, by two months at most in all."""
        actions.extend(self.actor, self.find(pk), **self.read(Extension))
        return self.brief(pk)


class Keep(RequestEndpoint):
    @extend_schema(request=Keeping, responses=RequestAnswer)
    def post(self, request: Request, pk: int) -> Response:
        """Record the ground on which logs stay, and the day on which to review that."""
        actions.justify_keeping(self.actor, self.find(pk), **self.read(Keeping))
        return self.brief(pk)


class Retry(RequestEndpoint):
    @extend_schema(request=None, responses={202: RequestAnswer})
    def post(self, request: Request, pk: int) -> Response:
        """Run a search again; or retry what failed and check every copy again."""
        erasure = self.find(pk)
        (actions.check_again if erasure.approver_id or erasure.ran_at else actions.search_again)(self.actor, erasure)
        return self.brief(pk, 202)


class Resume(RequestEndpoint):
    @extend_schema(request=None, responses={202: RequestAnswer})
    def post(self, request: Request, pk: int) -> Response:
        """Propose a `waiting` request again now, rather than when its hold or six-month period ends."""
        actions.resume(self.actor, self.find(pk))
        return self.brief(pk, 202)


class Withdraw(RequestEndpoint):
    answered = False

    @extend_schema(request=None, responses=RequestAnswer)
    def post(self, request: Request, pk: int) -> Response:
        """End a request. Its search terms, reasons and export are destroyed. Withdrawing lifts its restrictions."""
        actions.close(self.actor, self.find(pk), answered=self.answered)
        return self.brief(pk)


class Letter(RequestEndpoint):
    @extend_schema(responses={(200, "text/plain"): OpenApiTypes.STR})
    def get(self, request: Request, pk: int) -> HttpResponse:
        """The letter for the person; 409 until the erasure has run."""
        return HttpResponse(write_letter(self.find(pk)), "text/plain; charset=utf-8")


class Export(RequestEndpoint):
    @extend_schema(request=None, responses={202: RequestAnswer})
    def post(self, request: Request, pk: int) -> Response:
        """Start exporting the passages of an access request."""
        access.start_export(self.actor, self.find(pk))
        return self.brief(pk, 202)

    @extend_schema(responses={(200, "text/csv"): OpenApiTypes.BINARY})
    def get(self, request: Request, pk: int) -> HttpResponse:
        """The passages; 404 until they are ready."""
        return download(*access.read_export(self.actor, self.find(pk)), CSV_TYPE)


REQUESTS_URLS = [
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
]


class RuleAnswer(serializers.ModelSerializer):
    class Meta:
        model = Rule
        exclude = ("workspace", "preview")


class Rules(Endpoint):
    """Read only: a rule deletes with no second approval, so a token, which an agent may hold, cannot set one."""

    roles = OVERSEERS

    @extend_schema(responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        """The retention rules, newest first, as `results` and `next`."""
        return paged(request, Rule.objects.of(self.actor.workspace), RuleAnswer)


RULES_URLS = [path("retention-rules/", Rules.as_view())]


urlpatterns = [*HOLDS_URLS, *REQUESTS_URLS, *RULES_URLS]
