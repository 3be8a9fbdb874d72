"""The API's answers about evidence, logs and subjects."""

from typing import Any

from django.db.models import prefetch_related_objects
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from evidence.formats.statements import EvidenceKind
from evidence.records.models import Envelope, Log
from evidence.records.selectors import Dossier
from evidence.records.tickets import ticket_for


class _EnvelopeSerializer(serializers.Serializer):
    # Needs the workspace's `keyring` in its context.
    digest = serializers.CharField(help_text="The sha256 of the envelope.")
    verified = serializers.SerializerMethodField(help_text="Whether a trusted key signed this very envelope.")

    def get_verified(self, envelope: Envelope) -> bool:
        return self.context["keyring"].verify_envelope(envelope).verified


class StoredEvidenceSerializer(_EnvelopeSerializer):
    notes = serializers.ListField(
        source="statement.claims.notes", child=serializers.CharField(), help_text="Where it departs from its format."
    )


class StoredLogSerializer(serializers.Serializer):
    digest = serializers.CharField()
    format = serializers.CharField()
    ticket = serializers.SerializerMethodField(help_text="Lets you send a longer snapshot without these bytes.")

    def get_ticket(self, log: Log) -> str:
        return ticket_for(self.context["uploader"], log.digest)


class SubjectEvidenceSerializer(_EnvelopeSerializer):
    statement = serializers.CharField(source="statement.digest", help_text="The sha256 of its payload.")
    kind = serializers.CharField(source="statement.kind", help_text=f"One of: {', '.join(EvidenceKind)}.")


class SubjectLogSerializer(serializers.Serializer):
    digest = serializers.CharField()
    state = serializers.CharField(help_text=f"One of: {', '.join(Log.State.values)}.")


class DossierSerializer(serializers.Serializer):
    subject = serializers.CharField(source="subject.value")
    algorithm = serializers.CharField(source="subject.algorithm")
    title = serializers.CharField(
        source="subject.shown_title",
        allow_blank=True,
        help_text="Its subject line, or what evidence calls it.",
    )
    evidence = serializers.SerializerMethodField()
    logs = SubjectLogSerializer(many=True)

    @extend_schema_field(SubjectEvidenceSerializer(many=True))
    def get_evidence(self, dossier: Dossier) -> Any:
        statements = dossier.evidence
        prefetch_related_objects(statements, "envelopes")
        envelopes: list[Envelope] = []
        for statement in statements:
            envelopes += statement.envelopes.all()
        return SubjectEvidenceSerializer(envelopes, many=True, context=self.context).data


class SignatureSerializer(serializers.Serializer):
    keyid = serializers.CharField()
    sig = serializers.CharField()


class SignedEnvelopeSerializer(serializers.Serializer):
    """A DSSE envelope."""

    payloadType = serializers.CharField()
    payload = serializers.CharField(help_text="The statement, in base64.")
    signatures = SignatureSerializer(many=True)
