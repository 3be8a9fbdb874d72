"""What the API of impact search, advisories, saved searches, incidents and text searches takes and answers."""

from typing import Any

from django.db.models import Count
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.fields import (
    BooleanField,
    CharField,
    ChoiceField,
    DateTimeField,
    DictField,
    IntegerField,
    ListField,
)

from apeportal.jobs.models import Job
from apeportal.web.pagination import LARGEST_ID, PageSerializer
from evidence.impact.exports import TYPES
from evidence.impact.models import Incident, Status, Triage
from evidence.impact.reporting import reporting_clocks
from evidence.impact.saved_searches import RESPONDERS
from evidence.impact.search.query import FILTERS, SELECTORS
from evidence.impact.triage import triage_list
from evidence.releases.serializers import WhereaboutsSerializer

LONGEST_WAIT = 5
QUERY_HELP = "The parameters of `GET impact/`."
STATUS_HELP = "affected or possible."


class HitReasonSerializer(serializers.Serializer):
    status = CharField(help_text=STATUS_HELP)
    message = CharField()
    log = CharField(allow_null=True, help_text="The log that shows it, or null if only a statement does.")
    event = IntegerField(allow_null=True)
    verified = BooleanField()
    in_child = BooleanField(required=False, help_text="The log is of the same session, but no evidence cites it.")


class HitRelativeSerializer(serializers.Serializer):
    log = CharField()
    relation = CharField(help_text="parent, child or same-session.")
    subjects = ListField(child=CharField())


class HitSignOffSerializer(serializers.Serializer):
    decision = CharField()
    reviewer = CharField()
    time = CharField()


class HitSerializer(WhereaboutsSerializer):
    """A commit, or a log that no evidence cites. `title`, `relatives` and `sign_offs` come with `details=true`."""

    subject = CharField(allow_null=True)
    status = CharField(help_text=STATUS_HELP)
    logs = ListField(child=CharField())
    reasons = HitReasonSerializer(many=True)
    repository = CharField()
    owner = CharField()
    ended_at = DateTimeField()
    verified = BooleanField()
    id = IntegerField()
    execution = CharField(allow_null=True, help_text="Set for one that is running, which has no subject or log yet.")
    title = CharField(required=False)
    relatives = HitRelativeSerializer(many=True, required=False)
    sign_offs = HitSignOffSerializer(many=True, required=False)


class CoveredRegistrySerializer(serializers.Serializer):
    name = CharField()
    synced_at = DateTimeField(allow_null=True)
    error = CharField()


class CoveredCollectorSerializer(serializers.Serializer):
    name = CharField()
    last_evidence_at = DateTimeField(allow_null=True)
    silent = BooleanField()


class UnconfirmedLabelSerializer(serializers.Serializer):
    package = CharField()
    label = CharField()  # type: ignore[assignment]


class SearchedSerializer(serializers.Serializer):
    """The query's parameters, and what they matched."""

    matched_names = ListField(child=CharField())
    matched_name_count = IntegerField()
    versions_outside = ListField(child=CharField())
    read_as = CharField(required=False, help_text="How the range of versions was understood.")

    def get_fields(self) -> dict[str, serializers.Field]:
        return {name: CharField(required=False) for name in (*SELECTORS, *FILTERS)} | super().get_fields()


class SearchCoverageSerializer(serializers.Serializer):
    counted_at = DateTimeField()
    last_received_at = DateTimeField(allow_null=True)
    logs = DictField(child=IntegerField(), help_text="By state.")
    unreadable = IntegerField()
    not_understood = IntegerField(help_text="Logs with records of an unknown kind, or calls without their arguments.")
    read_earlier = IntegerField(help_text="Logs that wait to be indexed again after an upgrade.")
    unverified = IntegerField()
    restricted = IntegerField()
    statements = IntegerField()
    unverified_statements = IntegerField()
    names_left_out = IntegerField()
    erased_names = IntegerField()
    outdated = BooleanField(help_text="The workspace has changed since these counts were made.")
    registries = CoveredRegistrySerializer(many=True)
    collectors = CoveredCollectorSerializer(many=True)
    gaps = ListField(child=CharField(), help_text="What could not be searched.")
    searched = SearchedSerializer()
    unconfirmed_labels = UnconfirmedLabelSerializer(many=True)


# For speed, the answer is encoded straight from `Hit` and `Coverage`. This only describes it.
class HitPageSerializer(PageSerializer):
    results = HitSerializer(many=True)
    coverage = SearchCoverageSerializer()


class NewImpactExportSerializer(serializers.Serializer):
    query = DictField(child=CharField(), help_text=QUERY_HELP)
    format = ChoiceField(list(TYPES))


class StartedSearchSerializer(serializers.Serializer):
    """An export or a text search that has been started."""

    id = IntegerField()


class ImpactExportSerializer(serializers.Serializer):
    state = CharField()
    done = IntegerField(help_text="The hits that have been written so far.")
    error = CharField()
    files = serializers.SerializerMethodField(help_text="Their addresses, once it is done.")

    def get_files(self, job: Job) -> list[str]:
        return [self.context["request"].build_absolute_uri(f"{name}/") for name in job.result.get("files", ())]


class InventoryVersionSerializer(serializers.Serializer):
    version = CharField()
    first_seen = DateTimeField()
    last_seen = DateTimeField()


class InventoryEntrySerializer(serializers.Serializer):
    kind = CharField()
    name = CharField()
    first_seen = DateTimeField()
    last_seen = DateTimeField()
    ecosystem = CharField()
    versions = InventoryVersionSerializer(many=True)


class InventoryPageSerializer(PageSerializer):
    results = InventoryEntrySerializer(many=True)


class AddedAdvisoriesSerializer(serializers.Serializer):
    new = IntegerField()
    revised = IntegerField()
    known = IntegerField()
    refused = IntegerField()
    advisories = ListField(child=CharField(), help_text="The first identifiers.")
    refusals = ListField(child=CharField(), help_text="Why the first of those that were refused could not be read.")


class LabelDecisionSerializer(serializers.Serializer):
    package = CharField(help_text="Such as npm:postmark-mcp.")
    name = CharField(help_text="The label, as logs have it.")
    confirmed = BooleanField(allow_null=True, help_text="Null takes the decision back.")


class LabelSerializer(serializers.Serializer):
    package = CharField(source="name")
    name = CharField(source="label")
    confirmed = BooleanField()


class LabelListSerializer(serializers.Serializer):
    results = LabelSerializer(many=True)


class NewSearchSerializer(serializers.Serializer):
    query = DictField(child=CharField(), help_text=QUERY_HELP)
    name = CharField(default="")


class SavedSearchSerializer(serializers.Serializer):
    id = IntegerField()
    name = CharField()
    query = DictField(child=CharField(), help_text=QUERY_HELP)
    affected = IntegerField()
    possible = IntegerField()
    ran_at = DateTimeField(allow_null=True)


class SavedSearchPageSerializer(PageSerializer):
    results = SavedSearchSerializer(many=True)


class FrozenResultSerializer(serializers.Serializer):
    id = IntegerField()
    evidence = CharField(source="envelope.digest")
    hits = IntegerField()


class NewIncidentSerializer(serializers.Serializer):
    search = IntegerField(min_value=1, max_value=LARGEST_ID, help_text="A saved search's id.")
    title = CharField()
    aware_at = DateTimeField()


class IncidentSummarySerializer(serializers.Serializer):
    id = IntegerField()
    search = SavedSearchSerializer()
    conclusion = serializers.SerializerMethodField(help_text="It can name a person, so it is null for a reviewer.")
    title = CharField()
    state = CharField(help_text="open or closed.")
    aware_at = DateTimeField()
    opened_at = DateTimeField()
    opened_by = CharField()
    closed_at = DateTimeField(allow_null=True)
    record = IntegerField(source="record_id", allow_null=True, help_text="The frozen result that it was closed with.")

    def get_conclusion(self, incident: Incident) -> str | None:
        return incident.conclusion if self.context["actor"].may(*RESPONDERS) else None


class IncidentPageSerializer(PageSerializer):
    results = IncidentSummarySerializer(many=True)


class ReportingDeadlineSerializer(serializers.Serializer):
    duty = CharField()
    title = CharField()
    source = CharField()  # type: ignore[assignment]
    due_at = DateTimeField(allow_null=True)
    state = CharField(help_text="not started, running, overdue, reported or not applicable.")
    noted_at = DateTimeField(allow_null=True)
    noted_by = CharField()


class SensitiveKindSerializer(serializers.Serializer):
    kind = CharField()
    distinct = IntegerField(help_text="How many different values were seen.")
    logs = IntegerField()
    examples = ListField(child=ListField(), help_text="Pairs of a log's digest and an event's number.")


class SecretScanSerializer(serializers.Serializer):
    read = IntegerField()
    unread = IntegerField()
    kinds = SensitiveKindSerializer(many=True)
    personal_data = SensitiveKindSerializer(many=True, required=False)


class IncidentSerializer(IncidentSummarySerializer):
    triage = serializers.SerializerMethodField(help_text="The number of commits in each state.")
    clocks = serializers.SerializerMethodField()
    secrets = SecretScanSerializer(allow_null=True)

    affected = serializers.SerializerMethodField(help_text="Unlike its search's counts, these stand once it is closed.")
    possible = serializers.SerializerMethodField()

    def get_affected(self, incident: Incident) -> int:
        return incident.matches.filter(status=Status.AFFECTED).count()

    def get_possible(self, incident: Incident) -> int:
        return incident.matches.filter(status=Status.POSSIBLE).count()

    def get_triage(self, incident: Incident) -> dict[str, int]:
        return dict(triage_list(incident).exclude(subject=None).values_list("triage").annotate(Count("pk")))

    @extend_schema_field(ReportingDeadlineSerializer(many=True))
    def get_clocks(self, incident: Incident) -> Any:
        return ReportingDeadlineSerializer(reporting_clocks(incident), many=True).data


class IncidentDetailSerializer(IncidentSerializer):
    current = BooleanField(source="search.is_current", help_text="The counts take in all the evidence so far.")


class TriageDecisionSerializer(serializers.Serializer):
    subjects = ListField(child=CharField(), allow_empty=False)
    state = ChoiceField(Triage.State.values)
    note = CharField(default="")


class TriagedSerializer(serializers.Serializer):
    triaged = IntegerField()


class NewTextSearchSerializer(serializers.Serializer):
    text = CharField()
    filters = DictField(child=CharField(), default=dict, help_text="from, to and repository.")


class TextSearchQuery(serializers.Serializer):
    wait = IntegerField(default=0, min_value=0, max_value=LONGEST_WAIT)


class NotSearchedSerializer(serializers.Serializer):
    damaged = IntegerField()
    restricted = IntegerField()
    deleted = IntegerField()
    missing = IntegerField()


class TextSearchCoverageSerializer(serializers.Serializer):
    searched = IntegerField()
    not_searched = NotSearchedSerializer()
    limited_to = ListField(child=CharField(), required=False, help_text="Only these repositories were searched.")


class TextSearchSerializer(PageSerializer):
    state = CharField(source="job.state")
    done = IntegerField(source="job.done")
    total = IntegerField(source="job.total", allow_null=True)
    error = CharField(source="job.error")
    logs = ListField(child=CharField())
    executions = ListField(child=CharField(), help_text="Those that have it in events that are in no log.")
    coverage = TextSearchCoverageSerializer(allow_null=True)
