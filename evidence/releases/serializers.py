"""Descriptions of what the API answers. The answers are made elsewhere."""

from rest_framework import serializers


def names(help_text: str) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), help_text=help_text)


class WhereaboutsSerializer(serializers.Serializer):
    merged = serializers.BooleanField(allow_null=True, help_text="Whether the default branch holds it. Null: unknown.")
    releases = names("The tags that hold it.")
    first_release = serializers.CharField(allow_null=True)
    artifacts = names("The digests of the artifacts that hold it.")
    environments = names("Where it runs now.")
    unknown_environments = names("These run something that cannot be traced to all its commits.")
    gaps = names("Why more may hold it than these lists say.")


class HistoryQuery(serializers.Serializer):
    repository = serializers.CharField(max_length=500)


class SentSerializer(serializers.Serializer):
    latest = serializers.CharField(allow_null=True, help_text="The statement to follow. Null: send everything.")
    time = serializers.DateTimeField(allow_null=True)
    tips = names("Commits that the portal has with all their ancestors.")
    tags = serializers.DictField(child=serializers.DictField(child=serializers.CharField()))
    wants_all_tags = serializers.BooleanField()
