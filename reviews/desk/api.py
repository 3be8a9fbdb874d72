from django.db.models import Prefetch, prefetch_related_objects
from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.web.endpoints import Endpoint
from apeportal.web.pagination import AfterQuery, Paginator
from apeportal.workspaces.actors import Actor, Role
from reviews.desk import actions
from reviews.desk.credentials import Password
from reviews.desk.models import Comment
from reviews.desk.selectors import ReviewFilter, filtered_reviews, find_review
from reviews.desk.serializers import (
    CommentingSerializer,
    ExceptingSerializer,
    HandingOverSerializer,
    NewCommentSerializer,
    ReopeningSerializer,
    ReviewDetailSerializer,
    ReviewPageSerializer,
    SignedReviewSerializer,
    SigningSerializer,
)
from reviews.desk.signing import make_exception, sign_off
from reviews.gate.models import EmergencyException, Review, SignOff
from reviews.gate.verdicts import refresh_review

FILTERS = [
    OpenApiParameter(
        name, description=one.extra.get("help_text", ""), enum=list(dict(one.extra.get("choices", ()))) or None
    )
    for name, one in ReviewFilter.base_filters.items()
]


def _detail(actor: Actor, review: Review) -> Response:
    review.verdict = refresh_review(actor.workspace, review)  # type: ignore[attr-defined]
    prefetch_related_objects(
        [review],
        Prefetch("sign_offs", SignOff.objects.select_related("envelope", "reviewer").order_by("pk")),
        Prefetch("exceptions", EmergencyException.objects.select_related("envelope", "author").order_by("pk")),
        Prefetch("comments", Comment.objects.select_related("author").order_by("pk")),
    )
    return Response(ReviewDetailSerializer(review).data)


class Reviews(Endpoint):
    @extend_schema(operation_id="reviews_list", parameters=[AfterQuery, *FILTERS], responses=ReviewPageSerializer)
    def get(self, request: Request) -> Response:
        """Reviews in the order of their ids, by default the open ones."""
        rows = filtered_reviews(self.actor, request.query_params).select_related("subject", "assignee")
        return Response(ReviewPageSerializer(Paginator(request).after(rows)).data)


class ReviewDetail(Endpoint):
    @extend_schema(responses=ReviewDetailSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`, and the `basis` that a sign-off must quote."""
        return _detail(self.actor, find_review(self.actor, pk))


class SignOffs(Endpoint):
    roles = (Role.REVIEWER,)

    @extend_schema(request=SigningSerializer, responses={201: SignedReviewSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Decide it. Answers `evidence`; 403 on one's own process; 409 if the basis changed or it is decided."""
        review = find_review(self.actor, pk)
        signed = sign_off(self.actor, review, **self.read(SigningSerializer))
        return Response(SignedReviewSerializer(signed).data, 201)


class Exceptions(Endpoint):
    @extend_schema(request=ExceptingSerializer, responses={201: SignedReviewSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Let it through in an emergency. The review stays open. 403 unless the policy allows you; 409 if blocked."""
        review = find_review(self.actor, pk)
        given = self.read(ExceptingSerializer)
        credential = Password(given.pop("password"))
        made = make_exception(self.actor, review, credential=credential, **given)
        return Response(SignedReviewSerializer(made).data, 201)


class Reopen(Endpoint):
    roles = (Role.REVIEWER,)

    @extend_schema(request=ReopeningSerializer, responses=ReviewDetailSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Open a decided review again, so that a new sign-off can supersede the last."""
        review = find_review(self.actor, pk)
        actions.reopen(self.actor, review, **self.read(ReopeningSerializer))
        return _detail(self.actor, review)


class Claim(Endpoint):
    roles = (Role.REVIEWER,)

    @extend_schema(request=None, responses=ReviewDetailSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Claim it; 409 if someone else has."""
        review = find_review(self.actor, pk)
        actions.claim(self.actor, review)
        return _detail(self.actor, review)


class HandOver(Endpoint):
    roles = (Role.REVIEWER, Role.ADMIN)

    @extend_schema(request=HandingOverSerializer, responses=ReviewDetailSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Give it to the reviewer with that login."""
        review = find_review(self.actor, pk)
        actions.hand_over(self.actor, review, **self.read(HandingOverSerializer))
        return _detail(self.actor, review)


class Comments(Endpoint):
    @extend_schema(request=CommentingSerializer, responses={201: NewCommentSerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Add to its thread. A `question` waits for the owner's answer."""
        entry = actions.comment(self.actor, find_review(self.actor, pk), **self.read(CommentingSerializer))
        return Response(NewCommentSerializer(entry).data, 201)


urlpatterns = [
    path("reviews/", Reviews.as_view()),
    path("reviews/<int:pk>/", ReviewDetail.as_view()),
    path("reviews/<int:pk>/sign-off/", SignOffs.as_view()),
    path("reviews/<int:pk>/exception/", Exceptions.as_view()),
    path("reviews/<int:pk>/reopen/", Reopen.as_view()),
    path("reviews/<int:pk>/claim/", Claim.as_view()),
    path("reviews/<int:pk>/hand-over/", HandOver.as_view()),
    path("reviews/<int:pk>/comments/", Comments.as_view()),
]
