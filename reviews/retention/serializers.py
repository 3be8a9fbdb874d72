"""What the API takes and answers. The acts check the limits."""

from dataclasses import dataclass

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apeportal.web.pagination import LARGEST_ID, PageSerializer
from evidence.records.models import Log
from evidence.registries.protocol import Outcome
from reviews.retention.erasure import preview
from reviews.retention.erasure.executions import EventsRow
from reviews.retention.models import Erasure, Hold, Item, Rule


def texts() -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), required=False)


def password() -> serializers.CharField:
    return serializers.CharField(default="", allow_blank=True, trim_whitespace=False)


def counts(help_text: str) -> serializers.DictField:
    return serializers.DictField(child=serializers.IntegerField(), required=False, help_text=help_text)


class NewHoldSerializer(serializers.Serializer):
    reason = serializers.CharField()
    logs = texts()
    subjects = texts()
    repositories = texts()
    first_day = serializers.DateField(required=False, allow_null=True)
    last_day = serializers.DateField(required=False, allow_null=True)
    due_on = serializers.DateField(required=False, allow_null=True)


class HoldReleaseSerializer(serializers.Serializer):
    reason = serializers.CharField()
    password = password()


class HoldOutlineSerializer(serializers.ModelSerializer):
    """A hold without its reason."""

    state = serializers.CharField(help_text="`active` or `released`.")

    class Meta:
        model = Hold
        exclude: tuple[str, ...] = ("workspace", "reason", "release_reason")


class HoldSerializer(HoldOutlineSerializer):
    """A legal hold."""

    reason = serializers.CharField(source="reason.text", required=False, help_text="For auditors and officers only.")

    class Meta(HoldOutlineSerializer.Meta):
        exclude = ("workspace", "release_reason")


class HoldPageSerializer(PageSerializer):
    results = HoldSerializer(many=True)


class HoldOutlinePageSerializer(PageSerializer):
    results = HoldOutlineSerializer(many=True)


class LogRestrictionSerializer(serializers.Serializer):
    restricted = serializers.BooleanField()


class RetentionRuleSerializer(serializers.ModelSerializer):
    class Meta:
        model = Rule
        exclude = ("workspace", "preview")


class RetentionRulePageSerializer(PageSerializer):
    results = RetentionRuleSerializer(many=True)


class NewErasureSerializer(serializers.Serializer):
    reason = serializers.CharField()
    logs = texts()
    mentions = texts()
    kind = serializers.ChoiceField(Erasure.Kind.values, required=False)
    received_on = serializers.DateField(required=False, allow_null=True)
    identity_confirmed = serializers.BooleanField(default=False)


class ErasureChoicesSerializer(serializers.Serializer):
    choices = serializers.DictField(child=serializers.CharField(), default=dict)
    everything = serializers.CharField(default="")
    redacted_kinds = texts()
    add = texts()


class ErasureApprovalSerializer(serializers.Serializer):
    password = password()
    floor_ground = serializers.CharField(required=False, allow_blank=True, allow_null=True)
    basis = serializers.IntegerField(help_text="As `GET erasures/ID/` gave it.")


class ErasureExtensionSerializer(serializers.Serializer):
    reason = serializers.CharField()
    months = serializers.IntegerField(default=2)


class KeepingGroundSerializer(serializers.Serializer):
    ground = serializers.CharField()
    review_on = serializers.DateField()


class ErasureLogsQuery(serializers.Serializer):
    after = serializers.IntegerField(default=0, min_value=0, max_value=LARGEST_ID)


class ErasureSerializer(serializers.ModelSerializer):
    due_on = serializers.DateField()
    author = serializers.CharField(source="author.username")
    approver = serializers.CharField(source="approver.username", allow_null=True)
    receipt = serializers.CharField(source="receipt.digest", allow_null=True)
    error = serializers.CharField(source="job.error", default="", allow_blank=True)
    basis = serializers.SerializerMethodField()

    class Meta:
        model = Erasure
        fields: tuple[str, ...] = (
            "id",
            "kind",
            "state",
            "basis",
            "waiting",
            "returned_at",
            "received_on",
            "due_on",
            "author",
            "approver",
            "receipt",
            "error",
            "identity_confirmed",
            "review_on",
        )

    def get_basis(self, erasure: Erasure) -> int:
        """Stands for what approving would delete. In a list, 0 while a large request is being counted."""
        if erasure.state != Erasure.State.PROPOSED or erasure.kind != Erasure.Kind.ERASURE:
            return erasure.basis
        return self.proposed_basis(erasure)

    def proposed_basis(self, erasure: Erasure) -> int:
        tally = preview.summary(erasure)
        return tally.basis if tally else 0


class ErasurePageSerializer(PageSerializer):
    results = ErasureSerializer(many=True)


class CopyOutcomeSerializer(serializers.Serializer):
    digest = serializers.CharField()
    place = serializers.CharField(help_text="A registry's name, or an address that was imported once.")
    outcome = serializers.ChoiceField([outcome.value for outcome in Outcome])
    detail = serializers.CharField(allow_blank=True)


class ErasureItemSerializer(serializers.Serializer):
    """The fields that a request's logs and executions share."""

    kept_by = serializers.CharField(allow_null=True, help_text="`hold` or `floor`, as things stand.")
    source = serializers.ChoiceField(Item.Source.values, source="item.source")  # type: ignore[assignment]
    matches = serializers.IntegerField(source="item.matches")
    choice = serializers.ChoiceField(Item.Choice.values, source="item.choice")
    stayed = serializers.SerializerMethodField()

    def get_stayed(self, row: preview.Row | EventsRow) -> str | None:
        """Why it stayed under the latest approval."""
        return row.item.kept or None


class ErasureLogSerializer(ErasureItemSerializer):
    """One log of a request."""

    digest = serializers.CharField(source="item.log.digest")
    state = serializers.ChoiceField(Log.State.values, source="item.log.state")
    session = serializers.IntegerField(source="item.log.session_id")
    redacted_copy = serializers.CharField(allow_null=True)
    record = serializers.CharField(source="deletion.record.digest", allow_null=True)
    copies = CopyOutcomeSerializer(many=True)


class ErasureExecutionSerializer(ErasureItemSerializer):
    """An execution whose events are in no log."""

    id = serializers.UUIDField(source="item.execution_id")
    erased = serializers.BooleanField(source="is_gone")


class SurveySerializer(serializers.Serializer):
    """What the search covered, and where else the person is mentioned. Empty if nothing was searched for."""

    searched = serializers.IntegerField(required=False)
    absent = serializers.IntegerField(required=False)
    expired = serializers.IntegerField(required=False)
    damaged = serializers.IntegerField(required=False)
    unmatched = serializers.ListField(
        child=serializers.IntegerField(), required=False, help_text="The positions of the `mentions` that no log has."
    )
    statements = serializers.IntegerField(required=False, help_text="How many signed statements mention the person.")
    envelopes = texts()
    staying = counts("By kind, the other records that mention the person and stay.")
    going = counts("By kind, those that are to be erased.")
    went = counts("By kind, those that were erased.")


@dataclass
class ErasureDetails:
    """What the answer for one request has beside the request's own fields."""

    logs: list[preview.Row]
    executions: list[EventsRow]
    other_snapshots: list[str]
    next: str | None


class ErasureDetailSerializer(ErasureSerializer):
    """A request with its logs."""

    survey = SurveySerializer(source="survey_json")
    logs = serializers.SerializerMethodField()
    executions = serializers.SerializerMethodField()
    other_snapshots = serializers.SerializerMethodField()
    next = serializers.SerializerMethodField()

    class Meta(ErasureSerializer.Meta):
        fields = (*ErasureSerializer.Meta.fields, "executions", "logs", "next", "other_snapshots", "survey")

    @property
    def details(self) -> ErasureDetails:
        return self.context["details"]

    def proposed_basis(self, erasure: Erasure) -> int:
        return preview.preview(erasure, self.details.logs, self.details.executions).basis

    @extend_schema_field(ErasureLogSerializer(many=True))
    def get_logs(self, erasure: Erasure) -> object:
        return ErasureLogSerializer(self.details.logs, many=True).data

    @extend_schema_field(ErasureExecutionSerializer(many=True))
    def get_executions(self, erasure: Erasure) -> object:
        return ErasureExecutionSerializer(self.details.executions, many=True).data

    def get_other_snapshots(self, erasure: Erasure) -> list[str]:
        """The digests of logs outside the request that belong to a session which it erases."""
        return self.details.other_snapshots

    def get_next(self, erasure: Erasure) -> str | None:
        """The URL that gives more of its logs."""
        return self.details.next
