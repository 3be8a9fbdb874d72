"""Keeping the index in step with the statements that count. Call these under the write lock."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet

from apeportal.core.batching import in_batches
from apeportal.core.text import storable
from apeportal.db.bulk import save_many
from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats import releases
from evidence.formats.addresses import is_digest, read_digest, repository_name
from evidence.formats.patterns import in_scope
from evidence.formats.provenance import read_provenance
from evidence.formats.statements import DEPLOYMENT, HISTORY, PROVENANCE_TYPES, EvidenceKind
from evidence.records.models import Statement, TrustedKey
from evidence.releases import histories
from evidence.releases.graph import Graph
from evidence.releases.models import Build, Deployment, History, Part, Reach, Rewrite

STATEMENTS_AT_ONCE = 50

PEEL_TAGS = """
UPDATE releases_build b SET commit = now.commit
  FROM (SELECT b.id, coalesce(min(t.commit), b.stated_commit) AS commit FROM releases_build b
          LEFT JOIN releases_tag t ON t.workspace_id = b.workspace_id AND t.object = b.stated_commit
         WHERE b.workspace_id = %(workspace)s GROUP BY b.id) now
 WHERE b.id = now.id AND b.commit <> now.commit
"""
# A key that is limited to some repositories must not replace what another repository runs.
PLACE_DEPLOYMENTS = """
UPDATE releases_deployment d SET repository = now.repository
  FROM (SELECT d.id, coalesce(
               (SELECT h.repository FROM releases_commit c JOIN releases_history h ON h.id = c.history_id
                 WHERE c.workspace_id = d.workspace_id AND c.value = coalesce(built.commit, tagged.commit, d.subject)
                 ORDER BY h.repository IN (built.repository, d.stated_repository) DESC NULLS LAST, h.is_limited, 1
                 LIMIT 1),
               nullif(built.repository, ''), d.stated_repository) AS repository
          FROM releases_deployment d LEFT JOIN LATERAL (
               SELECT commit, repository FROM releases_build
                WHERE workspace_id = d.workspace_id AND digest = d.subject
                ORDER BY is_limited, 2, 1 LIMIT 1) built ON true
          LEFT JOIN (SELECT object, min(commit) AS commit FROM releases_tag
                      WHERE workspace_id = %(workspace)s GROUP BY object) tagged ON tagged.object = d.subject
         WHERE d.workspace_id = %(workspace)s AND NOT d.is_limited) now
 WHERE d.id = now.id AND d.repository <> now.repository
"""
SHIPPED_WITHOUT_REACH = """
SELECT c.history_id, c.value FROM (
           SELECT commit FROM releases_build WHERE workspace_id = %(workspace)s
           UNION SELECT subject FROM releases_deployment WHERE workspace_id = %(workspace)s) shipped
  JOIN releases_commit c ON c.value = shipped.commit AND c.workspace_id = %(workspace)s
 WHERE NOT EXISTS (SELECT FROM releases_reach r WHERE r.commit = c.value AND r.history_id = c.history_id)
 ORDER BY c.number, c.id
"""


def relevant(workspace: Workspace) -> QuerySet[Statement]:
    of_releases = Q(predicate_type__in=(HISTORY, DEPLOYMENT, *PROVENANCE_TYPES))
    squashes = Q(kind=EvidenceKind.PROCESS, is_range=True)
    return Statement.objects.of(workspace).filter(of_releases | squashes)


class Indexer:
    """Gathers the rows of some statements, and then stores them in place of those that the statements had."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.limits = dict(TrustedKey.objects.of(workspace).values_list("pk", "repositories"))
        self.statements: list[int] = []
        self.parts: dict[int, histories.Stated] = {}
        self.rewrites: list[Rewrite] = []
        self.builds: list[Build] = []
        self.deployments: list[Deployment] = []

    def _counts(self, statement: Statement, repository: str) -> bool:
        return any(in_scope(repository, self.limits[key]) for key in statement.valid_signers)

    def _is_limited(self, statement: Statement) -> bool:
        return all(self.limits[key] for key in statement.valid_signers)

    def _row(self, statement: Statement) -> dict[str, int]:
        return {"workspace_id": self.workspace.pk, "statement_id": statement.pk}

    def _add_history(self, statement: Statement) -> None:
        said = releases.read_predicate(statement.claims.predicate, releases.History)
        said.repository = repository_name(said.repository)
        if self._counts(statement, said.repository):
            self.parts[statement.pk] = histories.Stated(
                statement.pk, statement.digest, said, self._is_limited(statement)
            )
            self.rewrites += [Rewrite(**self._row(statement), original=r.original, copy=r.copy) for r in said.rewrites]

    def _add_deployment(self, statement: Statement) -> None:
        said = releases.read_predicate(statement.claims.predicate, releases.Deployment)
        repository = repository_name(said.repository)
        is_doubtful = not (statement.verified and self._counts(statement, repository))
        if statement.claims.subjects:
            row = Deployment(
                **self._row(statement),
                environment=said.environment,
                service=said.service,
                subject=statement.claims.subjects[0].value,
                stated_repository=repository,
                repository=repository,
                stated_at=said.time,
                at=min(said.time, statement.received_at),
                is_limited=not is_doubtful and self._is_limited(statement),
                is_doubtful=is_doubtful,
            )
            self.deployments.append(row)

    def _add_provenance(self, statement: Statement) -> None:
        said = read_provenance(statement.claims)
        if said is None or not self._counts(statement, said.repository):
            return
        digests = {
            digest: (artifact.sha256 or artifact.value, artifact.uri)
            for artifact in said.artifacts
            for digest in artifact.digests.values()
        }
        for digest, (artifact, name) in (digests or {"": ("", "")}).items():
            row = Build(
                **self._row(statement),
                digest=digest,
                artifact=artifact,
                name=storable(name),
                repository=storable(said.repository),
                stated_commit=said.commit,
                commit=said.commit,
                tag=storable(said.tag),
                is_limited=self._is_limited(statement),
            )
            self.builds.append(row)

    def _add_squash(self, statement: Statement) -> None:
        claims = statement.claims
        originals = set(map(read_digest, claims.source_commits))
        squash = next((subject for subject in claims.subjects if subject.is_commit), None)
        if squash and self._counts(statement, squash.repository):
            self.rewrites += [
                Rewrite(**self._row(statement), original=original, copy=squash.value)
                for original in originals
                if is_digest(original, "gitCommit")
            ]

    def add(self, statement: Statement) -> None:
        self.statements.append(statement.pk)
        if not statement.verified and statement.predicate_type != DEPLOYMENT:
            return
        readers = {HISTORY: self._add_history, DEPLOYMENT: self._add_deployment}
        other = self._add_squash if statement.kind == EvidenceKind.PROCESS else self._add_provenance
        try:
            readers.get(statement.predicate_type, other)(statement)
        except Invalid:  # the statement's page has the reason, among its notes
            return

    def _store_parts(self) -> bool:
        """True if a history changed."""
        added = defaultdict(list)
        removed = defaultdict(list)
        stored = Part.objects.of(self.workspace).filter(statement__in=self.statements)
        for statement, is_limited, repository in stored.values_list("statement", "is_limited", "history__repository"):
            if statement in self.parts and self.parts[statement].is_limited == is_limited:
                del self.parts[statement]
            else:
                removed[repository].append(statement)
        for part in self.parts.values():
            added[part.said.repository].append(part)
        for repository in sorted({*added, *removed}):
            histories.update(self.workspace, repository, added[repository], removed[repository])
        return bool(added)

    def store(self) -> None:
        Rewrite.objects.filter(statement__in=self.statements).delete()
        removed = [model.objects.filter(statement__in=self.statements).delete()[0] for model in (Build, Deployment)]
        for rows in (self.rewrites, self.builds, self.deployments):
            save_many(rows)
        if self._store_parts() or self.builds or self.deployments or any(removed):
            _link_up(self.workspace)


def _link_up(workspace: Workspace) -> None:
    """Ties builds and deployments to the histories, whichever arrived first."""
    shipped = defaultdict(list)
    with connection.cursor() as cursor:
        for query in (PEEL_TAGS, PLACE_DEPLOYMENTS, SHIPPED_WITHOUT_REACH):
            cursor.execute(query, {"workspace": workspace.pk})
        for history_id, commit in cursor.fetchall():
            shipped[history_id].append(commit)
    for history in History.objects.filter(pk__in=shipped):
        history.clock = workspace.tick()
        graph = Graph(history, writing=True)
        graph.load(shipped[history.pk])
        for commit in shipped[history.pk]:
            graph.ancestry(commit)
        graph.save()
    reaches = Reach.objects.of(workspace)
    unplaced = Build.objects.of(workspace).filter(~Exists(reaches.filter(commit=OuterRef("commit"))))
    History.objects.of(workspace).update(
        has_gap=Exists(reaches.filter(history=OuterRef("pk"), has_gap=True)),
        lacks_builds=Q(repository__in=unplaced.values("repository")),
    )


def _statements(rows: QuerySet[Statement]) -> Iterator[Statement]:
    for batch in in_batches(rows, STATEMENTS_AT_ONCE):
        Statement.share_payloads(batch)
        while batch:
            yield batch.pop()  # a history's parsed payload is large, so none is kept


def _index(workspace: Workspace, rows: QuerySet[Statement]) -> None:
    if ids := list(rows.values_list("pk", flat=True)):
        indexer = Indexer(workspace)
        for statement in _statements(Statement.objects.filter(pk__in=ids)):
            indexer.add(statement)
        indexer.store()


def index_statements(workspace: Workspace, statements: Collection[int]) -> None:
    """Call it with the ids of statements that are new, or whose trust may have changed."""
    _index(workspace, relevant(workspace).filter(pk__in=statements))


def rebuild(workspace: Workspace) -> None:
    for history in History.objects.of(workspace):
        histories.drop(history)
    for model in (Rewrite, Build, Deployment):
        model.objects.of(workspace).delete()
    _index(workspace, relevant(workspace))
