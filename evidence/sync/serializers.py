"""How a registry is doing, as the pages, the command and the API tell it."""

from rest_framework import serializers

from evidence.sync.models import Connection, Drift
from evidence.sync.selectors import unpublished


class RegistrySerializer(serializers.Serializer):
    name = serializers.CharField()
    kind = serializers.CharField()
    url = serializers.CharField()
    write = serializers.BooleanField(source="writes", help_text="Whether the portal publishes its evidence there.")
    erase = serializers.BooleanField(source="erases", help_text="Whether the portal deletes erased logs there.")
    state = serializers.CharField(help_text="One of: in sync, behind, failing, nothing found, not synced yet.")
    synced_at = serializers.DateTimeField(format=None, allow_null=True)
    lag_seconds = serializers.SerializerMethodField()
    error = serializers.SerializerMethodField()
    files = serializers.IntegerField()
    drift = serializers.SerializerMethodField(help_text="How many files changed or vanished after they were read.")
    unpublished = serializers.SerializerMethodField(help_text="How many of the portal's envelopes are still to send.")

    def get_lag_seconds(self, connection: Connection) -> int | None:
        lag = connection.lag
        return None if lag is None else round(lag.total_seconds())

    def get_error(self, connection: Connection) -> str:
        errors = dict.fromkeys([connection.error, connection.publishing_error])
        return " ".join(error for error in errors if error)

    def get_drift(self, connection: Connection) -> int:
        return connection.drifts.filter(state=Drift.State.OPEN).count()

    def get_unpublished(self, connection: Connection) -> int:
        return unpublished(connection).count()


class RegistryListSerializer(serializers.Serializer):
    registries = RegistrySerializer(many=True)
