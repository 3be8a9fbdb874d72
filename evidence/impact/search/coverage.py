"""What a search looked at, and what it could not see."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

import msgspec
from django.core.cache import caches
from django.db import connection
from django.utils import timezone

from apeportal.db import prepared
from apeportal.db.sight import current_limit, whole
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json, sha256
from evidence.formats.versions import oldest_first
from evidence.impact.search.hits import Search
from evidence.impact.search.matches import Gap, VersionMatch
from evidence.impact.search.query import FILTERS, SELECTORS
from evidence.impact.search.sql import known_repositories
from evidence.records.logs import READER
from evidence.records.models import ERASED, Component, Log
from evidence.records.placements import count_spanning
from evidence.records.totals import is_large

SILENT_AFTER = timedelta(days=7)
# For a large workspace, the schedule counts, and answers reuse its count.
GOOD_FOR_SECONDS = 180
MOST_LISTED = 50

LOGS_BY_STATE = f"""
SELECT state, count(*) AS total, max(received_at) AS last_received_at, sum(names_left_out) AS names_left_out,
       count(*) FILTER (WHERE unreadable_records > 0) AS unreadable,
       count(*) FILTER (WHERE unknown_records > 0) AS not_understood,
       count(*) FILTER (WHERE reader <> {READER} AND state = 'present') AS read_earlier,
       count(*) FILTER (WHERE NOT attested) AS unverified,
       count(*) FILTER (WHERE restricted) AS restricted
  FROM records_log WHERE workspace_id = %s AND (cited OR state <> 'missing') GROUP BY state
"""
STATEMENTS_BY_SIGNERS = """
SELECT valid_signers AS signers, count(*) AS total, max(received_at) AS last_received_at FROM records_statement
 WHERE workspace_id = %s AND kind = 'process' GROUP BY valid_signers
"""
# Registries, with 0 for a key's id, and collectors' keys. These change without moving the workspace's clock.
SOURCES = """
SELECT 0, name::text, synced_at, error FROM sync_connection WHERE workspace_id = %s
UNION ALL
SELECT id, name, added_at, '' FROM records_trustedkey
 WHERE workspace_id = %s AND 'portal' <> ALL(purposes) AND retired_at IS NULL AND revoked_at IS NULL
   AND 'process' = ANY(purposes)
 ORDER BY 2
"""


class EvidenceCounts(msgspec.Struct):
    counted_at: datetime
    last_received_at: datetime | None
    # By state. The next five count logs too.
    logs: dict[str, int]
    unreadable: int
    not_understood: int
    read_earlier: int
    unverified: int
    restricted: int
    statements: int
    unverified_statements: int
    names_left_out: int
    erased_names: int


class RegistryState(msgspec.Struct):
    name: str
    synced_at: datetime | None
    error: str


class CollectorState(msgspec.Struct):
    name: str
    last_evidence_at: datetime | None
    silent: bool


class UnconfirmedLabel(msgspec.Struct):
    package: str
    label: str


class Searched(msgspec.Struct):
    """A query's parameters, and the names and versions that they matched."""

    parameters: dict[str, str]
    matched_names: list[str]
    matched_name_count: int
    versions_outside: list[str]
    # How the range of versions was understood, if the query has one.
    read_as: str | None

    def as_json(self) -> Json:
        """One flat object, with the parameters first."""
        fields = msgspec.structs.asdict(self)
        del fields["parameters"]
        if self.read_as is None:
            del fields["read_as"]
        return self.parameters | fields


class Coverage(EvidenceCounts):
    """Its fields are those of the API, and are signed in frozen results."""

    # The workspace has changed since the counts were made.
    outdated: bool
    registries: list[RegistryState] = []
    collectors: list[CollectorState] = []
    # Sentences that say what could not be searched.
    gaps: list[str] = []
    # None for the workspace as a whole.
    searched: Searched | None = None
    unconfirmed_labels: list[UnconfirmedLabel] = []
    # What this search could not resolve. The API gives these among `gaps`.
    unresolved: list[Gap] = []

    @property
    def all_gaps(self) -> list[str]:
        return [*self.gaps, *map(str, self.unresolved)]

    def as_json(self) -> Json:
        fields = msgspec.structs.asdict(self)
        del fields["unresolved"]
        return fields | {"gaps": self.all_gaps, "searched": self.searched.as_json() if self.searched else {}}

    @classmethod
    def signed(cls, fields: Json) -> Self:
        """From `without_names`. An earlier release counted less."""
        counts = {field.name: 0 for field in msgspec.structs.fields(EvidenceCounts) if field.type is int}
        found = msgspec.convert(counts | fields | {"searched": None}, cls)
        given = fields["searched"]
        parameters = {name: given[name] for name in (*SELECTORS, *FILTERS) if name in given}
        found.searched = Searched(
            parameters, [], given["matched_name_count"], given["versions_outside"], given.get("read_as")
        )
        return found

    def without_names(self) -> Json:
        """For signing. Names come from logs, and evidence is never erased."""
        fields = msgspec.to_builtins(self.as_json())
        del fields["searched"]["matched_names"]
        del fields["unconfirmed_labels"]
        return fields | {"gaps": [*self.gaps, *(gap.without_names for gap in self.unresolved)]}


class CachedCounts(NamedTuple):
    # The workspace's clock when they were made.
    clock: int
    counts: EvidenceCounts
    # By a key's id, when the latest evidence that it signed arrived.
    last_evidence_at: dict[int, datetime]
    # For a limited reader, their repositories' sessions that they cannot see.
    spanning: int = 0


def _rows(sql: str, workspace: Workspace) -> list[dict[str, Any]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, [workspace.pk])
        names = [column.name for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]


def _count(workspace: Workspace) -> CachedCounts:
    logs = _rows(LOGS_BY_STATE, workspace)
    statements = _rows(STATEMENTS_BY_SIGNERS, workspace)
    arrivals = [row["last_received_at"] for row in logs + statements if row["last_received_at"]]
    counts = EvidenceCounts(
        counted_at=timezone.now(),
        last_received_at=max(arrivals, default=None),
        logs=dict.fromkeys(Log.State.values, 0) | {row["state"]: row["total"] for row in logs},
        unreadable=sum(row["unreadable"] for row in logs),
        not_understood=sum(row["not_understood"] for row in logs),
        read_earlier=sum(row["read_earlier"] for row in logs),
        unverified=sum(row["unverified"] for row in logs),
        restricted=sum(row["restricted"] for row in logs if row["state"] == Log.State.PRESENT),
        statements=sum(row["total"] for row in statements),
        unverified_statements=sum(row["total"] for row in statements if not row["signers"]),
        names_left_out=sum(row["names_left_out"] for row in logs),
        erased_names=Component.objects.of(workspace).filter(key=ERASED).count(),
    )
    last_evidence_at: dict[int, datetime] = {}
    for row in sorted(statements, key=lambda row: row["last_received_at"]):
        last_evidence_at |= dict.fromkeys(row["signers"], row["last_received_at"])
    limit = current_limit()
    return CachedCounts(workspace.clock, counts, last_evidence_at, count_spanning(workspace, limit) if limit else 0)


def _cache_key(workspace: Workspace) -> str:
    return f"evidence-counts:{READER}:{workspace.pk}:{sha256(repr(current_limit()).encode())}"


def count_now(workspace: Workspace) -> CachedCounts:
    """Counts that are exact for the workspace's clock. This process's next answers use them too."""
    cached = caches["process"].get(_cache_key(workspace))
    if not cached or cached.clock != workspace.clock:
        cached = _count(workspace)
        caches["process"].set(_cache_key(workspace), cached, None)
    return cached


def count_ahead(workspace: Workspace) -> None:
    """Counts a large workspace on the schedule, for every process to use."""
    if is_large(workspace):
        caches["default"].set(_cache_key(workspace), count_now(workspace), GOOD_FOR_SECONDS)


def _count_for_request(workspace: Workspace) -> CachedCounts:
    """The schedule counts for no limit, so in a large workspace the first request with that limit does."""
    counted = count_now(workspace)
    if current_limit() is not None:
        key = _cache_key(workspace)
        with whole():
            if is_large(workspace):
                caches["default"].set(key, counted, GOOD_FOR_SECONDS)
    return counted


def _recent_counts(workspace: Workspace) -> CachedCounts:
    key = _cache_key(workspace)
    cached = caches["process"].get(key)
    if not cached or cached.clock != workspace.clock:
        cached = caches["default"].get(key) or _count_for_request(workspace)
        caches["process"].set(key, cached, None)
    return cached


def limit_note(limit: Iterable[str]) -> str:
    return f"This search was limited to {', '.join(limit)}. Other repositories, and sessions in none, were left out."


def _gaps(found: Coverage) -> Iterator[str]:
    if limit := current_limit():
        yield limit_note(limit)
    if found.outdated:
        yield (
            f"The workspace has changed since its evidence was counted at {found.counted_at:%H:%M:%S} UTC. "
            "The hits are current, but a log that arrived or went missing since then is not in these counts."
        )
    if not any(found.logs.values()) and not found.statements:
        yield "There is no evidence in them yet." if limit else "This workspace holds no evidence yet."
    counted = [
        (
            sum(found.logs[state] for state in Log.ABSENT),
            "cited log is missing or altered, and could not be searched.",
            "cited logs are missing or altered, and could not be searched.",
        ),
        (found.unreadable, "log is partly or wholly unreadable.", "logs are partly or wholly unreadable."),
        (
            found.not_understood,
            "log has records that were not understood, and only a text search finds what they hold.",
            "logs have records that were not understood, and only a text search finds what they hold.",
        ),
        (
            found.read_earlier,
            "log was indexed by an earlier release. The scheduler, or `apeportal reindex`, reads it again.",
            "logs were indexed by an earlier release. The scheduler, or `apeportal reindex`, reads them again.",
        ),
        (
            found.unverified,
            "log has no verified evidence, so its commits are uncertain.",
            "logs have no verified evidence, so their commits are uncertain.",
        ),
        (
            found.unverified_statements,
            "statement is unverified, and can add a hit but not rule one out.",
            "statements are unverified, and can add a hit but not rule one out.",
        ),
        (
            found.erased_names,
            "component name was erased for naming a person.",
            "component names were erased for naming a person.",
        ),
        (
            found.names_left_out,
            "name was other text of a log, and only a text search finds it.",
            "names were other text of a log, and only a text search finds them.",
        ),
    ]
    for count, singular, plural in counted:
        if count:
            yield f"{count:,} {singular if count == 1 else plural}"
    for registry in found.registries:
        if registry.error:
            yield f"Registry {registry.name} failed its last sync."
        elif not registry.synced_at:
            yield f"Registry {registry.name} was never synced."
    for collector in found.collectors:
        if collector.silent and collector.last_evidence_at:
            yield f"Collector {collector.name} has been silent since {collector.last_evidence_at:%Y-%m-%d}."
        elif collector.silent:
            yield f"Collector {collector.name} has never sent evidence."


def workspace_coverage(workspace: Workspace) -> Coverage:
    """What any search would look at. The workspace must be fresh: counts are kept while its clock stands still."""
    cached = _recent_counts(workspace)
    found = Coverage(**msgspec.structs.asdict(cached.counts), outdated=cached.clock < workspace.clock)
    silent_before = timezone.now() - SILENT_AFTER
    is_limited = current_limit() is not None
    with whole():  # any registry may hold their evidence
        sources = prepared.execute(SOURCES, [workspace.pk, workspace.pk]).fetchall()
    for key_id, name, at, error in sources:
        last = cached.last_evidence_at.get(key_id)
        if not key_id:
            found.registries.append(RegistryState(name, at, "It failed." if error and is_limited else error))
        elif last or not is_limited:
            found.collectors.append(CollectorState(name, last, silent=(last or at) < silent_before))
    found.gaps = list(_gaps(found))
    if cached.spanning:
        found.gaps.append(f"Not searched, since they also worked elsewhere: {cached.spanning:,} of your sessions.")
    return found


def _searched(search: Search) -> Searched:
    matches = search.matched.by_id
    names = sorted({matches[pk].row.name for pk in search.matched.ids_that_hit})
    outside = {
        match.row.version[:60]
        for match in matches.values()
        if match.can_hit and match.version_match == VersionMatch.OUTSIDE
    }
    return Searched(
        parameters=search.query.parameters,
        matched_names=names[:MOST_LISTED],
        matched_name_count=len(names),
        versions_outside=sorted(outside, key=oldest_first)[:MOST_LISTED],
        read_as=str(search.query.range) if search.query.versions else None,
    )


def coverage(search: Search) -> Coverage:
    """The workspace's coverage, with what this search matched."""
    scope = search.query.scope
    notes = list(search.matched.notes)
    if search.is_behind:
        notes.append("Events that executions have just reported are not searched yet. Search again in a minute.")
    if not search.matched.ids_that_hit and not notes:
        where = " in your repositories" if current_limit() else ""
        notes.append(f"No log or statement{where} has ever listed a component of that name.")
    if scope.repositories and not known_repositories(search.workspace, scope):
        notes.append("No evidence names any of those repositories. Check their spelling.")
    found = workspace_coverage(search.workspace)
    found.gaps = notes + found.gaps
    found.unresolved = search.matched.gaps
    found.searched = _searched(search)
    found.unconfirmed_labels = [
        UnconfirmedLabel(package.removeprefix(":"), label) for package, label in search.matched.suggestions
    ]
    return found


def sentences(found: Coverage) -> list[str]:
    """Coverage for a terminal or a spreadsheet."""
    stored = found.logs[Log.State.PRESENT]
    deleted = sum(found.logs[state] for state in Log.DELETED)
    lines = [f"Searched {found.statements:,} statements, {stored:,} logs stored and {deleted:,} deleted."]
    if found.last_received_at:
        lines.append(f"The newest arrived at {found.last_received_at:%Y-%m-%d %H:%M} UTC.")
    for registry in found.registries:
        if registry.synced_at:
            lines.append(f"Registry {registry.name} was last synced at {registry.synced_at:%Y-%m-%d %H:%M} UTC.")
    for link in found.unconfirmed_labels:
        lines.append(f"{link.label} may be {link.package}: nobody has confirmed or rejected that.")
    return lines + found.all_gaps
