from rest_framework import serializers
from rest_framework.serializers import CharField, DateTimeField, IntegerField

from apeportal.web.pagination import PageSerializer
from evidence.releases.serializers import names
from reviews.gate.serializers import GateReasonSerializer, JudgedReleaseSerializer


class ReleaseSerializer(serializers.Serializer):
    name = CharField()
    commit = CharField()
    repository = CharField(source="history.repository")
    size = IntegerField(help_text="How many commits it has.")


class ReleasePageSerializer(PageSerializer):
    results = ReleaseSerializer(many=True)


class RunningSerializer(serializers.Serializer):
    environment = CharField()
    service = CharField()
    repository = CharField()
    subject = CharField(help_text="A commit or an artifact.")
    commits = names("What it was built from.")
    since = DateTimeField(source="at")
    traced = serializers.BooleanField(source="is_traced", help_text="Whether all its commits are known.")


class RunningPageSerializer(PageSerializer):
    results = RunningSerializer(many=True)


class ShippedCommitSerializer(serializers.Serializer):
    commit = CharField()
    verdict = CharField(allow_null=True, help_text="Null if no evidence is about it.")
    owner = CharField()
    agent_lines = IntegerField(allow_null=True)
    added_lines = IntegerField(allow_null=True, help_text="Null if it adds none, or its change is not stored.")


class ShippedLinesSerializer(serializers.Serializer):
    agent = IntegerField()
    added = IntegerField()
    commits = IntegerField(help_text="How many commits were counted.")


class ShippedComponentSerializer(serializers.Serializer):
    kind = CharField()
    name = CharField()
    version = CharField()
    use = CharField()
    commits = IntegerField()


class ShippedDecisionSerializer(serializers.Serializer):
    statement = CharField()
    commit = CharField()
    decision = CharField()
    reviewer = CharField()
    time = CharField()
    reason = CharField()
    trust = CharField()
    carried_to = names("The commits whose verdicts rest on it, though it was given for another.")


class ShippedArtifactSerializer(serializers.Serializer):
    digest = CharField()
    name = CharField()


class ShippedEnvironmentSerializer(serializers.Serializer):
    environment = CharField()
    service = CharField()
    subject = CharField()
    since = DateTimeField()


class ReleaseRecordSerializer(serializers.Serializer):
    subject = CharField()
    name = CharField()
    repository = CharField()
    release = JudgedReleaseSerializer()
    verdict = CharField()
    reasons = GateReasonSerializer(many=True)
    commits = ShippedCommitSerializer(many=True, help_text="Those since the last tag.")
    lines = ShippedLinesSerializer()
    agent_share = serializers.FloatField(allow_null=True)
    components = ShippedComponentSerializer(many=True)
    sign_offs = ShippedDecisionSerializer(many=True)
    exceptions = ShippedDecisionSerializer(many=True)
    artifacts = ShippedArtifactSerializer(many=True)
    environments = ShippedEnvironmentSerializer(many=True)
