"""What the API takes and answers for executions, receipts and replays. `events` has what a runtime sends."""

from rest_framework import serializers

from apeportal.notices.actions import page_address
from evidence.formats.receipts.verifying import Verdict
from evidence.runtime.models import Execution, Replay


def _one_of(values: list[str]) -> str:
    return f"One of: {', '.join(values)}."


class ExecutionAgentSerializer(serializers.Serializer):
    name = serializers.CharField(source="agent_name")
    version = serializers.CharField(source="agent_version")


class ExecutionFindingSerializer(serializers.Serializer):
    rule = serializers.CharField()
    count = serializers.IntegerField()
    sequences = serializers.ListField(child=serializers.IntegerField(), help_text="Of the first events that show it.")
    positions = serializers.ListField(child=serializers.IntegerField(), help_text="Those events' places in the log.")
    message = serializers.CharField()


class ExecutionSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    url = serializers.SerializerMethodField(help_text="Its page.")
    external_id = serializers.CharField()
    agent = ExecutionAgentSerializer(source="*")
    reported_by = serializers.CharField(source="reporter.username")
    status = serializers.CharField(help_text=_one_of(Execution.Status.values))
    last_sequence = serializers.IntegerField(allow_null=True)
    events = serializers.IntegerField()
    late_events = serializers.IntegerField()
    findings = ExecutionFindingSerializer(many=True)
    replay = serializers.IntegerField(source="replay_id", allow_null=True, help_text="The replay that it answers.")
    evidence = serializers.CharField(source="envelope.digest", allow_null=True, help_text="Null until it is sealed.")
    log = serializers.CharField(source="log.digest", allow_null=True, help_text="Null until it is sealed.")

    def get_url(self, execution: Execution) -> str:
        return page_address(execution.workspace, execution.get_absolute_url())


class EventsAcceptedSerializer(serializers.Serializer):
    accepted = serializers.IntegerField(source="count")
    sequence = serializers.IntegerField(source="last_sequence", allow_null=True)
    late = serializers.BooleanField(help_text="Whether they came after the execution was completed.")


class EventsRefusedSerializer(serializers.Serializer):
    detail = serializers.CharField()


class StoredReceiptsSerializer(serializers.Serializer):
    new = serializers.IntegerField()
    known = serializers.IntegerField()
    verified = serializers.BooleanField(help_text="Whether a trusted key signed every one.")


class ReceiptQuestion(serializers.Serializer):
    receipts = serializers.ListField(child=serializers.JSONField(), help_text="The chain's envelopes, in order.")
    evidence = serializers.CharField(required=False, help_text="The digest of the orchestrator's stored evidence.")
    session = serializers.CharField(default="", help_text="Which of its delegations, if it has several.")
    delegation = serializers.DictField(required=False, help_text="In place of `evidence`, for the orchestrator itself.")
    repository = serializers.CharField(default="", help_text="For keys that are limited to repositories.")


class ReceiptJudgementSerializer(serializers.Serializer):
    verdict = serializers.CharField(help_text=_one_of(list(Verdict)))
    reason = serializers.CharField()
    safety_checks = serializers.ListField(child=serializers.CharField())
    metered = serializers.BooleanField(help_text="Whether any resource use was expected.")
    drift = serializers.FloatField(help_text="The widest departure from that use: 0.1 is 10%.")
    verified = serializers.BooleanField()


class SubagentSerializer(serializers.Serializer):
    session = serializers.CharField()
    log = serializers.CharField(help_text="Its digest, or empty if no log of this session is cited.")
    verdict = serializers.CharField(source="judgement.verdict", help_text=_one_of(list(Verdict)))
    reason = serializers.CharField(source="judgement.reason")
    safety_checks = serializers.ListField(source="judgement.safety_checks", child=serializers.CharField())
    metered = serializers.BooleanField(source="judgement.metered")
    drift = serializers.FloatField(source="judgement.drift")
    verified = serializers.BooleanField(source="judgement.verified")


class SubagentListSerializer(serializers.Serializer):
    subagents = SubagentSerializer(many=True)


class ReplayProposal(serializers.Serializer):
    intervention = serializers.ChoiceField(Replay.Intervention.choices)
    sequence = serializers.IntegerField()
    replacement = serializers.CharField(required=False, allow_blank=True)
    replacement_digest = serializers.CharField(required=False, allow_blank=True)
    reason = serializers.CharField()
    cost_bearer = serializers.CharField()
    adapter = serializers.CharField(required=False)


class ReplayApproval(serializers.Serializer):
    password = serializers.CharField(trim_whitespace=False)


class ReplaySerializer(serializers.Serializer):
    id = serializers.IntegerField()
    state = serializers.CharField(help_text=_one_of(Replay.State.values))
    error = serializers.CharField()
    attempts = serializers.IntegerField()
    intervention = serializers.ChoiceField(Replay.Intervention.choices)
    sequence = serializers.IntegerField()
    replacement = serializers.CharField()
    reason = serializers.CharField()
    cost_bearer = serializers.CharField()
    source = serializers.UUIDField(source="source_id", help_text="The execution that is replayed.")  # type: ignore[assignment]
    variant = serializers.UUIDField(source="arrived.pk", allow_null=True, help_text="The execution that answers it.")
