"""Descriptions of what `Spread.as_json` gives."""

from rest_framework import serializers
from rest_framework.serializers import CharField, DateTimeField

from evidence.exposure.spread import STATES
from evidence.releases.serializers import names

STATE_HELP = f"One of: {', '.join(STATES)}."


class ExposedEnvironmentSerializer(serializers.Serializer):
    name = CharField()
    service = CharField()
    repository = CharField()
    state = CharField(help_text=STATE_HELP)
    subject = CharField(help_text="The commit or artifact that runs now.")
    artifact = CharField(help_text="The artifact's name.")
    commits = names("What it was built from.")
    deployed_at = DateTimeField()
    exposed_since = DateTimeField(allow_null=True, help_text="The start of its latest exposure.")
    exposed_until = DateTimeField(allow_null=True)
    first_exposed_at = DateTimeField(allow_null=True)


class ExposedReleaseSerializer(serializers.Serializer):
    name = CharField()
    commit = CharField()
    state = CharField(help_text=STATE_HELP)


class ExposedLineSerializer(serializers.Serializer):
    repository = CharField()
    at_risk = ExposedReleaseSerializer(many=True)
    first_clear = ExposedReleaseSerializer(allow_null=True)


class SpreadSerializer(serializers.Serializer):
    environments = ExposedEnvironmentSerializer(many=True)
    releases = ExposedLineSerializer(many=True)
    artifacts = names("The digests of those at risk.")
    gaps = names("Why more may be at risk.")
