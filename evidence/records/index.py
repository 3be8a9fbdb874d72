"""Storing evidence, and indexing it and the components that it names. Call these under the write lock."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apeportal import wiring
from apeportal.core.batching import in_batches
from apeportal.core.text import storable
from apeportal.db.bulk import copy_rows, new_row, save_many
from apeportal.db.prepared import execute
from apeportal.workspaces.models import Workspace
from evidence.formats import components
from evidence.formats.changes import CHANGE_FORMAT
from evidence.formats.statements import PORTAL_PREFIX, PROVENANCE_TYPES, EvidenceKind, Resource
from evidence.formats.values import canonical, sha256
from evidence.records.models import Citation, Envelope, Log, Statement, StatementSubject, Subject
from evidence.records.parse import Evidence
from evidence.records.repositories import note_repositories
from evidence.records.revisions import revise
from evidence.records.sessions import save_in_sessions
from evidence.records.verification import Keyring

BATCH = 500
ABOUT = ("workspace_id", "statement_id", "subject_id", "algorithm", "uri", "repository", "is_primary")
CITATION = ("workspace_id", "statement_id", "log_id", "uri", "as_subject", "as_change")

SEEN = ("kind", "name", "version", "use", "key", "identity", "first_seen", "last_seen")
CATALOGUE = """
WITH seen AS MATERIALIZED (
    SELECT *, (SELECT id FROM records_component c
                WHERE c.workspace_id = %(workspace)s AND c.identity = seen.identity COLLATE "C") AS id
      FROM json_to_recordset(%(rows)s::json) AS seen (kind text, name text, version text, use text, key text,
                                                      identity text, first_seen timestamptz, last_seen timestamptz)
), changed AS (
    UPDATE records_component c
       SET first_seen = least(c.first_seen, seen.first_seen),
           last_seen = greatest(c.last_seen, seen.last_seen),
           (kind, name, version, use, key) = (seen.kind, seen.name, seen.version, seen.use, seen.key)
      FROM seen
     WHERE c.id = seen.id
       AND (c.first_seen > seen.first_seen OR c.last_seen < seen.last_seen
            OR (c.kind, c.name, c.version, c.use, c.key) <> (seen.kind, seen.name, seen.version, seen.use, seen.key))
), new AS (
    INSERT INTO records_component (workspace_id, kind, name, version, use, key, identity, first_seen, last_seen)
    SELECT %(workspace)s, kind, name, version, use, key, identity, first_seen, last_seen FROM seen WHERE id IS NULL
    RETURNING identity, id
)
SELECT identity, id, false FROM seen WHERE id IS NOT NULL UNION ALL SELECT *, true FROM new
"""


@functools.lru_cache(20_000)
def _columns(component: components.Component) -> tuple[str, ...]:
    """A component as its row has it: kind, name, version, use, key and identity."""
    kind, name, version, use, key = component
    columns = [str(kind), storable(name), storable(version), str(use), storable(key or components.key_of(kind, name))]
    return (*columns, sha256(canonical(columns)))


def _tells_of_a_server(kind: str, use: str, key: str) -> bool:
    return use == components.Use.CONNECTED or kind == components.Kind.MCP_SERVER or key.startswith("mcp:")


def catalogue(
    workspace: Workspace, sightings: Iterable[tuple[Iterable[components.Component], datetime]]
) -> dict[components.Component, int]:
    """Gives each component's id, from lists of components with the time at which each list was seen.

    It adds the new ones, widens each one's period of use, and mends a row that was edited.
    """
    in_order = sorted(sightings, key=lambda sighting: sighting[1])
    first: dict[components.Component, datetime] = {}
    last: dict[components.Component, datetime] = {}
    for seen, at in reversed(in_order):
        first.update(dict.fromkeys(seen, at))
    for seen, at in in_order:
        last.update(dict.fromkeys(seen, at))
    if not last:
        return {}
    rows = {_columns(component): (first[component], at) for component, at in last.items()}
    given = [dict(zip(SEEN, row + period, strict=True)) for row, period in rows.items()]
    values = {"workspace": workspace.pk, "rows": msgspec.json.encode(given).decode()}
    found = execute(CATALOGUE, values, keep_plan=len(in_order) == 1).fetchall()
    ids = {identity: pk for identity, pk, _ in found}
    new = {identity for identity, _, is_new in found if is_new}
    if any(identity in new and _tells_of_a_server(kind, use, key) for kind, _, _, use, key, identity in rows):
        wiring.revise_for_new_components(workspace)
    return {component: ids[_columns(component)[-1]] for component in last}


def index_claims(workspace: Workspace, statements: Sequence[Statement]) -> None:
    """Fills each statement's columns from its claims. The caller saves them."""
    ids = catalogue(workspace, ((s.claims.components, s.claims.ended_at or s.received_at) for s in statements))
    for statement in statements:
        claims = statement.claims
        statement.kind = str(claims.kind)
        statement.predicate_type = storable(claims.predicate_type)
        statement.process_type = storable(claims.process_type)
        statement.result = storable(claims.result)
        statement.owner = storable(claims.owner)
        statement.title = storable(claims.title)
        statement.started_at = claims.started_at
        statement.ended_at = claims.ended_at
        statement.changes = claims.change.fingerprints if claims.change else []
        statement.is_range = bool(claims.source_commits)
        statement.lacks_logs = bool(claims.commits_without_logs)
        statement.components = [ids[component] for component in claims.components]


def _named_subjects(statements: Sequence[Statement]) -> dict[tuple[Statement, str], tuple[str, Resource]]:
    """By statement and digest value, the digest's algorithm and the resource that has it."""
    named = {}
    for statement in statements:
        for resource in statement.claims.subjects:
            for algorithm, value in reversed(resource.digests.items()):
                named[statement, value] = (algorithm, resource)
    return named


def _subject_links(workspace: Workspace, statements: Sequence[Statement]) -> list[tuple]:
    named = _named_subjects(statements)
    subjects = Subject.objects.of(workspace)
    ids = dict(subjects.filter(value__among={value for _, value in named}).values_list("value", "pk"))
    new = {
        value: new_row(
            Subject, workspace_id=workspace.pk, algorithm=algorithm, value=value, ended_at=statement.received_at
        )
        for (statement, value), (algorithm, _) in named.items()
        if value not in ids
    }
    save_many(list(new.values()))
    ids |= {value: subject.pk for value, subject in new.items()}
    links = []
    repositories = set()
    for (statement, value), (algorithm, resource) in named.items():
        on_a_log = statement.kind == EvidenceKind.ALIGNMENT and not resource.is_commit
        is_aside = statement.predicate_type.startswith(PORTAL_PREFIX) or statement.predicate_type in PROVENANCE_TYPES
        is_primary = value == resource.value and not on_a_log and not is_aside
        repository = storable(resource.repository)
        repositories.add(repository)
        links.append(
            (workspace.pk, statement.pk, ids[value], algorithm, storable(resource.uri), repository, is_primary)
        )
    note_repositories(workspace, repositories, in_evidence=True)
    return links


def _cited_logs(statements: Sequence[Statement]) -> dict[tuple[Statement, str], tuple[Resource, bool]]:
    """By statement and a log's digest, the resource that cites the log, and whether that is outside sessionsLogs."""
    cited = {}
    for statement in statements:
        claims = statement.claims
        if not claims.subjects:
            continue  # evidence about nothing ties a log to nothing
        change = [claims.change.resource] if claims.change else []
        for as_subject, resources in ((True, change), (True, claims.log_subjects), (False, claims.logs)):
            for resource in resources:
                if resource.sha256:
                    cited[statement, resource.sha256] = (resource, as_subject)
    return cited


def _is_change(statement: Statement, digest: str) -> bool:
    """A session's log does not stop being one by being cited as the change too."""
    claims = statement.claims
    is_named = claims.change is not None and claims.change.sha256 == digest
    return is_named and all(log.sha256 != digest for log in claims.logs)


def _log_links(workspace: Workspace, statements: Sequence[Statement]) -> list[tuple]:
    cited = _cited_logs(statements)
    ids = dict(
        Log.objects.of(workspace).filter(digest__among={digest for _, digest in cited}).values_list("digest", "pk")
    )
    awaited = {
        digest: new_row(
            Log,
            workspace_id=workspace.pk,
            digest=digest,
            state=Log.State.MISSING.value,
            format=CHANGE_FORMAT if _is_change(statement, digest) else "",
            dated_at=statement.ended_at or statement.received_at,
            cited=statement.kind == EvidenceKind.PROCESS,
            attested=statement.kind == EvidenceKind.PROCESS and statement.verified,
        )
        for statement, digest in cited
        if digest not in ids
    }
    save_in_sessions(workspace, list(awaited.values()))
    ids |= {digest: log.pk for digest, log in awaited.items()}
    return [
        (workspace.pk, statement.pk, ids[digest], storable(resource.uri), as_subject, _is_change(statement, digest))
        for (statement, digest), (resource, as_subject) in cited.items()
    ]


def link_statements(workspace: Workspace, statements: Sequence[Statement]) -> None:
    """Ties saved statements to their subjects and logs, and adds a row for each of those that is new."""
    copy_rows(StatementSubject, ABOUT, _subject_links(workspace, statements))
    copy_rows(Citation, CITATION, _log_links(workspace, statements))


def relink_statements(workspace: Workspace, statements: Sequence[Statement]) -> None:
    """As `link_statements`, for those that have been linked before. Links that are all right are left alone."""
    for model, columns, links in (
        (StatementSubject, ABOUT, _subject_links(workspace, statements)),
        (Citation, CITATION, _log_links(workspace, statements)),
    ):
        stored = model.objects.filter(statement__in=statements)
        if Counter(stored.values_list(*columns)) != Counter(links):
            stored.delete()
            copy_rows(model, columns, links)


def store_evidence(workspace: Workspace, evidence: Iterable[Evidence]) -> list[Envelope]:
    """Stores, verifies and indexes the envelopes that were not stored before, and returns those."""
    arrivals = {item.envelope.digest: item for item in evidence}
    for digest in Envelope.objects.of(workspace).filter(digest__among=arrivals).values_list("digest", flat=True):
        del arrivals[digest]
    if not arrivals:
        return []
    now = timezone.now()
    # Several envelopes can carry one statement.
    carried = defaultdict(list)
    for item in arrivals.values():
        carried[item.envelope.statement_digest].append(item)
    statements = {row.digest: row for row in Statement.objects.of(workspace).filter(digest__among=carried)}
    new = []
    for digest, (first, *_) in carried.items():
        if digest not in statements:
            statement = new_row(
                Statement,
                workspace_id=workspace.pk,
                digest=digest,
                payload_type=storable(first.envelope.payload_type),
                received_at=now,
            )
            statement.payload = first.envelope.payload
            statement.claims = first.claims
            statements[digest] = statement
            new.append(statement)
    index_claims(workspace, new)
    keyring = Keyring(workspace)
    for digest, statement in statements.items():
        keyring.verify(statement, ((item.envelope, now) for item in carried[digest]))
    save_many(list(statements.values()))
    link_statements(workspace, new)
    envelopes = [
        new_row(
            Envelope,
            workspace_id=workspace.pk,
            digest=digest,
            statement_id=statements[item.envelope.statement_digest].pk,
            body=item.envelope.raw,
            received_at=now,
            issued=item.issued,
        )
        for digest, item in arrivals.items()
    ]
    save_many(envelopes)
    for envelope, item in zip(envelopes, arrivals.values(), strict=True):
        envelope.statement = statements[item.envelope.statement_digest]
    revise(workspace, statements=[statement.pk for statement in statements.values()])
    return envelopes


def with_envelopes(statements: QuerySet[Statement]) -> Iterator[list[Statement]]:
    """The statements in batches, with their envelopes fetched."""
    for batch in in_batches(statements.prefetch_related("envelopes"), BATCH):
        yield batch
        for statement in batch:  # it and its envelopes refer to each other, and would pile up in memory
            statement.refresh_from_db(fields=["envelopes"])


def reverify(workspace: Workspace, statements: QuerySet[Statement]) -> int:
    """Verifies stored statements against today's keys. Returns how many of them that changed."""
    keyring = Keyring(workspace)
    changes = 0
    for batch in with_envelopes(statements):
        changed = [statement for statement in batch if keyring.verify_again(statement)]
        if changed:
            save_many(changed)
            revise(workspace, statements=[statement.pk for statement in changed])
            changes += len(changed)
    return changes
