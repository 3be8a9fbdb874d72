from rest_framework import serializers

from apeportal.trail.models import Entry
from apeportal.web.pagination import PageSerializer


class TrailEntrySerializer(serializers.Serializer):
    """Everything that an entry's hash covers, spelled as it is hashed."""

    workspace = serializers.SerializerMethodField()
    sequence = serializers.IntegerField()
    time = serializers.CharField()
    actor = serializers.CharField()
    via = serializers.CharField()
    action = serializers.CharField()
    target = serializers.CharField()
    details = serializers.DictField(help_text="Each action has its own.")
    previous = serializers.CharField()
    hash = serializers.CharField()

    def get_workspace(self, entry: Entry) -> str:
        return str(self.context["workspace"].uuid)


class TrailPageSerializer(PageSerializer):
    results = TrailEntrySerializer(many=True)
