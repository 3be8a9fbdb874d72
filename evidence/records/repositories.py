"""The repositories that a workspace has met, and patterns in queries."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Exists, Lookup, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Left
from django.db.models.lookups import In

from apeportal.core.text import storable
from apeportal.db.prepared import execute
from apeportal.workspaces.models import Workspace
from evidence.formats.patterns import SQL_MATCH, as_like, on_any_host, read_patterns
from evidence.records.models import BY_REPOSITORY, INDEXED_LENGTH, Log, Repository, Subject

NOTE = """
INSERT INTO records_repository AS known (workspace_id, name, identity, in_evidence, at_gate)
SELECT %s, name, encode(sha256(convert_to(name, 'UTF8')), 'hex'), %s, %s FROM unnest(%s::text[]) name
    ON CONFLICT (workspace_id, identity) DO UPDATE
   SET in_evidence = known.in_evidence OR excluded.in_evidence, at_gate = known.at_gate OR excluded.at_gate
 WHERE excluded.in_evidence > known.in_evidence OR excluded.at_gate > known.at_gate
"""


@TextField.register_lookup
class Within(Lookup):
    lookup_name = "within"
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        return SQL_MATCH.format(column=column, patterns="%s"), (*parameters, as_like(self.rhs))


def within(field: str, patterns: Iterable[str]) -> Q:
    """Rows whose `field` names a repository that any of the patterns covers."""
    return Q((f"{field}__within", tuple(patterns)))


def note_repositories(
    workspace: Workspace, names: Iterable[str], *, in_evidence: bool = False, at_gate: bool = False
) -> None:
    """Adds a row for each name that is new. With neither option, logs gave them. Call under the write lock."""
    if named := sorted({storable(name) for name in set(names) if name}):
        execute(NOTE, [workspace.pk, in_evidence, at_gate, named])


def forget_unnamed_repositories(workspace: Workspace) -> bool:
    """Removes the repositories that only logs named, once no log does any more. True if there was one."""
    claimed = Repository.objects.of(workspace).filter(in_evidence=False, at_gate=False)
    in_a_log = Exists(Log.objects.of(workspace).filter(repository=OuterRef("name")))
    removed, _ = claimed.filter(~in_a_log).delete()
    return removed > 0


def matching(workspace: Workspace, patterns: Iterable[str]) -> QuerySet[Repository]:
    """The repositories that the patterns cover today."""
    return Repository.objects.of(workspace).filter(within("name", patterns))


def filter_patterns(typed: str) -> list[str]:
    """Reads the patterns in a list's `repository` filter. As in a search, the host may be left out."""
    return on_any_host(read_patterns(typed.replace(",", " ").split(), needs_host=False))


def subjects_in(workspace: Workspace, patterns: list[str]) -> QuerySet[Subject]:
    """The listed subjects in these repositories. It goes by name, since their index cannot answer a pattern."""
    starts = list(matching(workspace, patterns).values_list(Left("name", INDEXED_LENGTH), flat=True))
    subjects = Subject.objects.of(workspace).filter(In(BY_REPOSITORY, starts), listed=True)
    # Only where it is needed, since PostgreSQL takes a pattern to match next to nothing.
    is_cut = any(len(start) == INDEXED_LENGTH for start in starts)
    return subjects.filter(within("repository", patterns)) if is_cut else subjects
