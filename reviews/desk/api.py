from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.values import Json
from reviews.desk import actions
from reviews.desk.actions import sign_off
from reviews.desk.selectors import VIEWS, filtered
from reviews.gate.models import Review, SignOff
from reviews.gate.verdicts import refresh
from reviews.policies.evaluate import basis_digest

OBJECT = OpenApiTypes.OBJECT


class QueueQuery(serializers.Serializer):
    view = serializers.ChoiceField(list(VIEWS), required=False)
    severity = serializers.ChoiceField([name.lower() for name in Review.Severity.names], required=False)
    rule = serializers.CharField(required=False)
    after = serializers.IntegerField(default=0, min_value=0, max_value=2**62)
    limit = serializers.IntegerField(default=100, min_value=1, max_value=1000)


class Reopening(serializers.Serializer):
    reason = serializers.CharField(max_length=actions.LONGEST_TEXT)


class Signing(Reopening):
    decision = serializers.ChoiceField(SignOff.Decision.values)
    basis = serializers.CharField()
    # Leaving it out is a refused credential, not a malformed request.
    password = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)


class Commenting(serializers.Serializer):
    text = serializers.CharField(max_length=actions.LONGEST_TEXT)
    question = serializers.BooleanField(default=False)


class HandingOver(serializers.Serializer):
    to = serializers.CharField()


def _summary(review: Review) -> Json:
    return {
        "id": review.pk,
        "state": review.state,
        "subject": review.subject.value,
        "repository": review.repository,
        "rules": review.rules,
        "severity": review.get_severity_display().lower(),
        "pull_request": review.pull_request,
        "assignee": review.assignee and review.assignee.username,
        "opened_at": review.opened_at,
        "due_at": review.due_at,
    }


def _detail(actor: Actor, review: Review) -> Response:
    verdict = refresh(actor.workspace, review)
    sign_offs = [
        {"evidence": s.envelope.digest, "reviewer": s.reviewer.username, "decision": s.decision, "reason": s.reason}
        | {"time": s.signed_at, "passkey": s.with_passkey}
        for s in review.sign_offs.select_related("envelope", "reviewer").order_by("pk")
    ]
    comments = [
        {"author": entry.author and entry.author.username, "kind": entry.kind, "text": entry.text, "time": entry.at}
        for entry in review.comments.select_related("author").order_by("pk")
    ]
    return Response(
        _summary(review)
        | {"basis": basis_digest(verdict.basis), "basis_content": verdict.basis, "reasons": verdict.reasons}
        | {"approvals_needed": verdict.approvals_needed, "sign_offs": sign_offs, "comments": comments}
    )


class Reviews(Endpoint):
    @extend_schema(operation_id="reviews_list", parameters=[QueueQuery], responses=OBJECT)
    def get(self, request: Request) -> Response:
        """Reviews in the order of their ids, by default the open ones: `results`, and `next`, a URL or null."""
        query = self.read(QueueQuery, request.query_params)
        rows = filtered(self.actor, query).filter(pk__gt=query["after"]).select_related("subject", "assignee")
        found, rest = list(rows.order_by("pk")[: query["limit"] + 1]), request.query_params.copy()
        shown, following = found[: query["limit"]], None
        if len(found) > len(shown):
            rest["after"] = str(shown[-1].pk)
            following = request.build_absolute_uri(f"?{rest.urlencode()}")
        return Response({"results": [_summary(review) for review in shown], "next": following})


class ReviewDetail(Endpoint):
    @extend_schema(responses=OBJECT)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`, and the `basis` that a sign-off must quote."""
        return _detail(self.actor, actions.find_review(self.actor, pk))


class SignOffs(Endpoint):
    roles = (Role.REVIEWER,)

    @extend_schema(request=Signing, responses={201: OBJECT})
    def post(self, request: Request, pk: int) -> Response:
        """Decide it. Answers `evidence`; 403 on one's own process; 409 if the basis changed or it is decided."""
        review = actions.find_review(self.actor, pk)
        signed = sign_off(self.actor, review, **self.read(Signing))
        return Response({"evidence": signed.envelope.digest, "state": review.state}, 201)


class Reopen(Endpoint):
    roles = (Role.REVIEWER,)

    @extend_schema(request=Reopening, responses=OBJECT)
    def post(self, request: Request, pk: int) -> Response:
        """Open a decided review again, so that a new sign-off can supersede the last."""
        actions.reopen(self.actor, review := actions.find_review(self.actor, pk), **self.read(Reopening))
        return _detail(self.actor, review)


class Claim(Endpoint):
    roles = (Role.REVIEWER,)

    @extend_schema(request=None, responses=OBJECT)
    def post(self, request: Request, pk: int) -> Response:
        """Claim it; 409 if someone else has."""
        actions.claim(self.actor, review := actions.find_review(self.actor, pk))
        return _detail(self.actor, review)


class HandOver(Endpoint):
    roles = (Role.REVIEWER, Role.ADMIN)

    @extend_schema(request=HandingOver, responses=OBJECT)
    def post(self, request: Request, pk: int) -> Response:
        """Give it to the reviewer with that login."""
        actions.hand_over(self.actor, review := actions.find_review(self.actor, pk), **self.read(HandingOver))
        return _detail(self.actor, review)


class Comments(Endpoint):
    @extend_schema(request=Commenting, responses={201: OBJECT})
    def post(self, request: Request, pk: int) -> Response:
        """Add to its thread. A `question` waits for the owner's answer."""
        entry = actions.comment(self.actor, actions.find_review(self.actor, pk), **self.read(Commenting))
        return Response({"id": entry.pk, "kind": entry.kind}, 201)


urlpatterns = [
    path("reviews/", Reviews.as_view()),
    path("reviews/<int:pk>/", ReviewDetail.as_view()),
    path("reviews/<int:pk>/sign-off/", SignOffs.as_view()),
    path("reviews/<int:pk>/reopen/", Reopen.as_view()),
    path("reviews/<int:pk>/claim/", Claim.as_view()),
    path("reviews/<int:pk>/hand-over/", HandOver.as_view()),
    path("reviews/<int:pk>/comments/", Comments.as_view()),
]
