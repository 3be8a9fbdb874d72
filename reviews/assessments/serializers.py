"""What the API and the commands give for findings."""

from rest_framework import serializers

from apeportal.web.pagination import PageSerializer
from reviews.assessments.models import Finding


class FindingSerializer(serializers.Serializer):
    # Its context needs `effects`, from `rule_effects`.
    log = serializers.CharField(source="log.digest")
    event = serializers.IntegerField()
    rule = serializers.CharField()
    effect = serializers.SerializerMethodField(help_text="What it does at the gate. Null if its rule no longer exists.")
    message = serializers.CharField()

    def get_effect(self, finding: Finding) -> str | None:
        return self.context["effects"].get(finding.rule)


class FindingPageSerializer(PageSerializer):
    results = FindingSerializer(many=True)
    logs_waiting = serializers.IntegerField(help_text="How many logs' findings are still to come.")
