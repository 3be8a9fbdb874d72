"""What the API and the commands take and give for reports and AI systems."""

import base64
from typing import Any

import msgspec
from rest_framework import serializers

from apeportal.errors import Invalid
from apeportal.web.pagination import PageSerializer
from reviews.reports.commit_lists import DATE_ORDERS
from reviews.reports.figures import Totals
from reviews.reports.models import Export, System

PERIOD_OPTIONS = {"system", "commit_list", "commit_list_base64", "date_order", "date_column"}
# By kind: the fields that it needs, and those that it may also have.
FIELDS_BY_KIND = {
    Export.Kind.AI_ACT: ({"from", "to"}, PERIOD_OPTIONS),
    Export.Kind.SAMPLE: ({"from", "to", "sample_size"}, {"seed", *PERIOD_OPTIONS}),
    Export.Kind.SUBJECT: ({"subject"}, set()),
    Export.Kind.INCIDENT: ({"incident"}, set()),
}


class ReportRequestSerializer(serializers.Serializer):
    kind = serializers.ChoiceField(Export.Kind.values, default=Export.Kind.AI_ACT)
    to = serializers.DateField(required=False)
    system = serializers.CharField(required=False, help_text="The name of an AI system.")
    commit_list = serializers.CharField(required=False, trim_whitespace=False, help_text="git log output or CSV.")
    commit_list_base64 = serializers.CharField(required=False, help_text="The same, or an XLSX file, in base64.")
    date_order = serializers.ChoiceField(DATE_ORDERS, required=False)
    date_column = serializers.CharField(required=False, help_text="Of several columns of dates: a heading or a number.")
    sample_size = serializers.IntegerField(required=False)
    seed = serializers.CharField(required=False)
    subject = serializers.CharField(required=False)
    incident = serializers.IntegerField(required=False)
    recipient = serializers.CharField(default="", allow_blank=True)
    with_logs = serializers.BooleanField(default=False)

    def get_fields(self) -> dict[str, serializers.Field]:
        return {"from": serializers.DateField(required=False)} | super().get_fields()

    def validate(self, asked: dict[str, Any]) -> dict[str, Any]:
        needed, optional = FIELDS_BY_KIND[asked["kind"]]
        if missing := needed - asked.keys():
            raise Invalid(f"Kind {asked['kind']} needs {', '.join(sorted(missing))}.")
        if unused := self.initial_data.keys() - needed - optional - {"kind", "recipient", "with_logs"}:
            raise Invalid(f"Kind {asked['kind']} takes no {', '.join(sorted(unused))}.")
        if "commit_list" in asked:
            asked["commit_list"] = asked["commit_list"].encode()
        if "commit_list_base64" in asked:
            try:
                asked["commit_list"] = base64.b64decode(asked.pop("commit_list_base64"))
            except ValueError:
                raise Invalid("commit_list_base64 is not base64.") from None
        return asked


class ReportTotalsSerializer(serializers.Serializer):
    """Empty until the report is ready. A report of an earlier release lacks some."""

    def get_fields(self) -> dict[str, serializers.Field]:
        fields: dict[str, serializers.Field] = {}
        for total in msgspec.structs.fields(Totals):
            if total.type is int:
                fields[total.name] = serializers.IntegerField(required=False)
            else:
                fields[total.name] = serializers.FloatField(required=False, allow_null=True)
        return fields

    def to_representation(self, totals: dict[str, Any]) -> dict[str, Any]:
        """Leaves out what was not stored, where DRF would give null."""
        return {name: value for name, value in super().to_representation(totals).items() if name in totals}


class AttentionPointSerializer(serializers.Serializer):
    text = serializers.CharField()
    section = serializers.CharField()
    serious = serializers.BooleanField(help_text="True for a gap, false for a note.")


class ReportSerializer(serializers.Serializer):
    """A report or bundle."""

    id = serializers.IntegerField()
    error = serializers.CharField(source="job.error", default="")
    sha256 = serializers.CharField(source="digest", help_text="Of the zip, once it is ready.")
    seed = serializers.CharField()
    state = serializers.CharField(help_text="waiting, running, ready, failed, cancelled or removed.")
    kind = serializers.CharField(help_text=f"One of: {', '.join(Export.Kind.values)}.")
    scope = serializers.CharField()
    recipient = serializers.CharField()
    with_logs = serializers.BooleanField()
    author = serializers.CharField()
    created_at = serializers.DateTimeField()
    size = serializers.IntegerField()
    totals = ReportTotalsSerializer()
    attention = AttentionPointSerializer(many=True)


class ReportPageSerializer(PageSerializer):
    results = ReportSerializer(many=True)


class SystemSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    name = serializers.CharField()
    purpose = serializers.CharField()
    role = serializers.ChoiceField(System.Role.values)
    risk = serializers.ChoiceField(System.Risk.values, default=System.Risk.UNDECIDED)
    overseers = serializers.ListField(child=serializers.CharField(), default=list)
    repositories = serializers.ListField(child=serializers.CharField(), default=list)
    agents = serializers.ListField(child=serializers.CharField(), default=list)
    process_types = serializers.ListField(child=serializers.CharField(), default=list)


class SystemPageSerializer(PageSerializer):
    results = SystemSerializer(many=True)
