"""What the review API takes and answers. The acts check the values."""

from rest_framework import serializers

from apeportal.web.pagination import PageSerializer
from reviews.gate.models import Review, SignOff
from reviews.gate.serializers import BasisFindingSerializer, DerivedSerializer, GateReasonSerializer, texts


class ReopeningSerializer(serializers.Serializer):
    reason = serializers.CharField()


class ExceptingSerializer(serializers.Serializer):
    reason = serializers.CharField()
    basis = serializers.CharField()
    # Leaving it out is a refused credential, not a malformed request.
    password = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)


class SigningSerializer(ExceptingSerializer):
    decision = serializers.ChoiceField(SignOff.Decision.values)


class CommentingSerializer(serializers.Serializer):
    text = serializers.CharField()
    question = serializers.BooleanField(default=False)


class HandingOverSerializer(serializers.Serializer):
    to = serializers.CharField()


class ReviewSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    state = serializers.CharField(help_text="open, approved, rejected or closed.")
    subject = serializers.CharField(source="subject.value")
    repository = serializers.CharField()
    rules = texts()
    severity = serializers.SerializerMethodField()
    pull_request = serializers.CharField()
    assignee = serializers.CharField(source="assignee.username", allow_null=True)
    opened_at = serializers.DateTimeField()
    due_at = serializers.DateTimeField(allow_null=True)

    def get_severity(self, review: Review) -> str:
        return review.get_severity_display().lower()


class ReviewPageSerializer(PageSerializer):
    results = ReviewSerializer(many=True)


class BasisReasonSerializer(serializers.Serializer):
    rule = serializers.CharField()
    ruleDigest = serializers.CharField(source="rule_digest")
    message = serializers.CharField()


class BasisSerializer(serializers.Serializer):
    repository = serializers.CharField()
    statements = texts()
    logs = texts()
    reasons = BasisReasonSerializer(many=True)
    findings = BasisFindingSerializer(many=True)


class ReviewSignOffSerializer(serializers.Serializer):
    evidence = serializers.CharField(source="envelope.digest")
    reviewer = serializers.CharField(source="reviewer.username")
    decision = serializers.ChoiceField(SignOff.Decision.values)
    reason = serializers.CharField()
    time = serializers.DateTimeField(source="signed_at")
    passkey = serializers.BooleanField(source="with_passkey")


class ReviewExceptionSerializer(serializers.Serializer):
    evidence = serializers.CharField(source="envelope.digest")
    author = serializers.CharField(source="author.username")
    reason = serializers.CharField()
    time = serializers.DateTimeField(source="signed_at")
    passkey = serializers.BooleanField(source="with_passkey")


class ReviewCommentSerializer(serializers.Serializer):
    author = serializers.CharField(source="author.username", allow_null=True)
    kind = serializers.CharField()
    text = serializers.CharField()
    time = serializers.DateTimeField(source="at")


class ReviewDetailSerializer(ReviewSerializer):
    """A review with its verdict now, its sign-offs and its comments."""

    basis = serializers.CharField(source="verdict.basis.digest", help_text="What a sign-off must quote.")
    basis_content = BasisSerializer(source="verdict.basis")
    reasons = GateReasonSerializer(source="verdict.reasons", many=True)
    approvals_needed = serializers.IntegerField(source="verdict.approvals_needed")
    derived = DerivedSerializer(source="verdict.derived", many=True)
    sign_offs = ReviewSignOffSerializer(many=True)
    exceptions = ReviewExceptionSerializer(many=True)
    comments = ReviewCommentSerializer(many=True)


class SignedReviewSerializer(serializers.Serializer):
    evidence = serializers.CharField(source="envelope.digest", help_text="The digest of its envelope.")
    state = serializers.CharField(source="review.state")


class NewCommentSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    kind = serializers.CharField()
