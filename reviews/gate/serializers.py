"""The gate's answers in the API. The verdict and the rules' input are only described here, and made elsewhere."""

from rest_framework import serializers

from reviews.gate.models import Outcome
from reviews.policies.reasons import Effect


def texts() -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField())


class FileStateSerializer(serializers.Serializer):
    start = serializers.CharField(help_text="A digest of the file's path, mode and blob before the change.")
    result = serializers.CharField(help_text="The same, after it.")
    lines = serializers.CharField(help_text="A digest of its hunks, without their line numbers.")


class BasisFindingSerializer(serializers.Serializer):
    rule = serializers.CharField()
    fingerprint = serializers.CharField(help_text="The same in every log that has the same event.")
    log = serializers.CharField()
    event = serializers.IntegerField()
    act = serializers.CharField(help_text="The same for one call in a hook log and a transcript.")
    format = serializers.CharField()
    files = FileStateSerializer(many=True)
    afterwards = serializers.BooleanField(help_text="A rejection or MISALIGNED of a later part of the session.")


class DerivedSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(["finding", "change"], help_text="What is the same as in the approved commit.")
    rule = serializers.CharField()
    message = serializers.CharField()
    log = serializers.CharField()
    event = serializers.IntegerField(allow_null=True)
    sign_off = serializers.CharField(help_text="The digest of the sign-off's statement.")
    subject = serializers.CharField(help_text="The commit that was approved.")
    reviewer = serializers.CharField()


class GateReasonSerializer(serializers.Serializer):
    rule = serializers.CharField()
    effect = serializers.ChoiceField([effect.value for effect in Effect])
    message = serializers.CharField()
    remedy = serializers.CharField()
    log = serializers.CharField(help_text="The digest of the log to look at, if there is one.")
    event = serializers.IntegerField(allow_null=True, help_text="The position in that log.")
    digest = serializers.CharField(help_text="Of the rule's definition.")
    severity = serializers.CharField()
    reviewers = serializers.IntegerField(help_text="How many people must approve an escalation.")
    subject = serializers.CharField(required=False, help_text="In a release, the commit that it is about.")
    findings = BasisFindingSerializer(many=True)


class WaitingCommitSerializer(serializers.Serializer):
    subject = serializers.CharField()
    review = serializers.IntegerField()
    review_url = serializers.CharField()


class JudgedReleaseSerializer(serializers.Serializer):
    commits = serializers.ListField(child=serializers.CharField(), help_text="It, or what it was built from.")
    tags = texts()
    since = serializers.CharField(allow_null=True, help_text="The last tag before it.")
    added = serializers.IntegerField(help_text="How many commits it adds to that tag.")
    reviews = WaitingCommitSerializer(many=True, required=False)


class GateAnswerSerializer(serializers.Serializer):
    subject = serializers.CharField()
    repository = serializers.CharField()
    verdict = serializers.ChoiceField(Outcome.choices)
    would = serializers.CharField(allow_null=True, help_text="The real verdict, in observe mode.")
    reasons = GateReasonSerializer(many=True)
    approvers = texts()
    approvals_needed = serializers.IntegerField()
    derived = DerivedSerializer(many=True, help_text="Escalations that an approval of something else answers.")
    exception = serializers.CharField(
        allow_null=True, help_text="The emergency exception's statement, if it needs one."
    )
    policy_version = serializers.IntegerField()
    review = serializers.IntegerField(allow_null=True)
    review_url = serializers.CharField(allow_null=True)
    release = JudgedReleaseSerializer(required=False, allow_null=True, help_text="With `release=true`.")


class InputStatementSerializer(serializers.Serializer):
    digest = serializers.CharField()
    result = serializers.CharField()
    signers = texts()
    logs = texts()
    predicate = serializers.DictField()


class InputContextSerializer(serializers.Serializer):
    uri = serializers.CharField()
    sha256 = serializers.CharField(allow_null=True)


class InputProcessSerializer(InputStatementSerializer):
    type = serializers.CharField()
    profile = serializers.CharField()
    owner = serializers.CharField()
    reviewers = texts()
    independent_reviewers = texts()
    requirements = texts()
    change_class = serializers.CharField()
    pull_request = serializers.CharField()
    context = InputContextSerializer(many=True)  # type: ignore[assignment]
    started_at = serializers.DateTimeField(allow_null=True)
    ended_at = serializers.DateTimeField(allow_null=True)


class InputAlignmentSerializer(InputStatementSerializer):
    violations = texts()


class InputLogSerializer(serializers.Serializer):
    digest = serializers.CharField()
    format = serializers.CharField()
    events = serializers.IntegerField()
    tool_calls = serializers.IntegerField()
    tokens = serializers.IntegerField()
    held = serializers.BooleanField(help_text="Whether the log is stored, or once was.")
    unreadable_records = serializers.IntegerField()
    alignment = serializers.CharField()


class InputSignOffSerializer(serializers.Serializer):
    digest = serializers.CharField()
    passkey = serializers.BooleanField()
    name = serializers.CharField()
    email = serializers.CharField()
    login = serializers.CharField()


class InputComponentSerializer(serializers.Serializer):
    kind = serializers.CharField()
    name = serializers.CharField()
    version = serializers.CharField()
    use = serializers.CharField()
    key = serializers.CharField()
    declared = serializers.BooleanField()
    log = serializers.CharField()
    event = serializers.IntegerField(allow_null=True)


class FindingFactSerializer(serializers.Serializer):
    log = serializers.CharField()
    rule = serializers.CharField()
    event = serializers.IntegerField()
    serious = serializers.BooleanField()


class DocumentFactsSerializer(serializers.Serializer):
    read = texts()
    unread = texts()


class ProseFactSerializer(serializers.Serializer):
    log = serializers.CharField()
    policy = serializers.CharField()
    result = serializers.CharField()
    score = serializers.FloatField(allow_null=True)


class ReceiptFactSerializer(serializers.Serializer):
    session = serializers.CharField()
    log = serializers.CharField()
    verdict = serializers.CharField()
    reason = serializers.CharField()
    safety_checks = texts()
    metered = serializers.BooleanField()
    drift = serializers.FloatField()
    verified = serializers.BooleanField()


class InputFactsSerializer(serializers.Serializer):
    """Empty if no evidence is about the digest."""

    findings = FindingFactSerializer(many=True, required=False)
    documents = DocumentFactsSerializer(required=False)
    prose = ProseFactSerializer(many=True, required=False)
    receipts = ReceiptFactSerializer(many=True, required=False)


class InputVerdictSerializer(serializers.Serializer):
    verdict = serializers.ChoiceField(Outcome.choices)
    rules = texts()


class GateInputSerializer(serializers.Serializer):
    subject = serializers.CharField()
    repository = serializers.CharField()
    processes = InputProcessSerializer(many=True)
    alignments = InputAlignmentSerializer(many=True)
    logs = InputLogSerializer(many=True)
    sign_offs = InputSignOffSerializer(many=True)
    components = InputComponentSerializer(many=True)
    facts = InputFactsSerializer()
    gate = InputVerdictSerializer()


class PolicySavedSerializer(serializers.Serializer):
    version = serializers.IntegerField(help_text="The version now in force.")
