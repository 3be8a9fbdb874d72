"""What the API and the commands give for findings."""

from rest_framework import serializers

from apeportal.web.pagination import PageSerializer
from reviews.assessments.actions import listed_effect
from reviews.assessments.models import Finding


class LinkSerializer(serializers.Serializer):
    event = serializers.IntegerField()
    role = serializers.CharField()


class FindingSerializer(serializers.Serializer):
    # Its context needs `chosen`, from `chosen_effects`.
    log = serializers.CharField(source="log.digest")
    event = serializers.IntegerField()
    rule = serializers.CharField()
    effect = serializers.SerializerMethodField(help_text="What it does at the gate. Null if its rule no longer exists.")
    message = serializers.CharField()
    asked = serializers.BooleanField(help_text="Whether the user plainly asked for it.")
    chain = LinkSerializer(many=True, source="links", help_text="Where the value came from, and where it went.")

    def get_effect(self, finding: Finding) -> str | None:
        return listed_effect(self.context["chosen"], finding)


class FindingPageSerializer(PageSerializer):
    results = FindingSerializer(many=True)
    logs_waiting = serializers.IntegerField(help_text="How many logs' findings are still to come.")
