"""Finding and reading a subject's change. It is stored as a log, and cited apart from the sessions' logs."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from django.db.models import F

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.changes import Change, read_change
from evidence.formats.statements import EvidenceKind
from evidence.records.logs import analyse
from evidence.records.models import Citation, Log, Statement, Subject

TRUST_ORDER = (Statement.Trust.VERIFIED, Statement.Trust.REVOKED, Statement.Trust.UNVERIFIED)


class CitedChange(NamedTuple):
    """A change, in whatever state, and the statement that cites it. `statement.claims.change` is what was signed."""

    log: Log
    statement: Statement


def _rank(cited: CitedChange) -> tuple[int, bool, int, int]:
    statement = cited.statement
    commits = cited.statement.claims.source_commits
    return TRUST_ORDER.index(statement.trust), cited.log.state in Log.ABSENT, -len(commits), -statement.pk


def changes_of(workspace: Workspace, subjects: Collection[Subject]) -> dict[int, list[CitedChange]]:
    """By subject id, the changes that its process evidence cites: verified ones first, then those of longer ranges."""
    citations = Citation.objects.of(workspace).filter(
        as_change=True, statement__kind=EvidenceKind.PROCESS, statement__about__subject__in=subjects
    )
    found = defaultdict(list)
    for citation in citations.select_related("log", "statement").annotate(subject=F("statement__about__subject")):
        found[citation.subject].append(CitedChange(citation.log, citation.statement))
    Statement.share_payloads(cited.statement for changes in found.values() for cited in changes)
    return {subject.pk: sorted(found[subject.pk], key=_rank) for subject in subjects}


def parsed_change(log: Log, subject: Subject) -> Change:
    """Reads a change within its budget, so outside the write lock. It raises a `Refusal` if it is absent or unsound."""
    change = analyse(log, read_change)
    if change.commit != subject.value:
        raise Invalid("The cited change is that of another commit.")
    return change
