"""What people have decided in open incidents, as searches and the gate need it."""

from collections.abc import Collection

from django.db.models import F, Q, QuerySet
from django.db.models.lookups import In

from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.impact.models import SavedSearch, Triage
from evidence.records.models import BY_REPOSITORY, INDEXED_LENGTH, Statement, StatementSubject


def in_repositories(names: Collection[str]) -> Q:
    """The matches in these repositories. Their index has only the start of each name."""
    return Q(In(BY_REPOSITORY, [name[:INDEXED_LENGTH] for name in names]), repository__in=names)


def second_digests(workspace: Workspace) -> QuerySet:
    """Pairs of subject ids, for commits to which verified evidence gives several digests.

    The first is a further digest. The second, `main`, is the one that searches hit and people triage.
    """
    links = StatementSubject.objects.of(workspace).filter(
        is_primary=False,
        statement__kind=EvidenceKind.PROCESS,
        statement__trust=Statement.Trust.VERIFIED,
        statement__about__is_primary=True,
        statement__about__uri=F("uri"),
    )
    return links.annotate(main=F("statement__about__subject")).values_list("subject", "main")


def found_compromised(saved: SavedSearch) -> dict[int, Triage]:
    """By subject id, the decisions on commits that the search's open incident has ever found compromised."""
    decisions = Triage.objects.filter(incident__search=saved, incident__closed_at=None, was_compromised=True)
    found = {decision.subject_id: decision for decision in decisions}
    if found:
        found |= {second: found[main] for second, main in second_digests(saved.workspace).filter(main__in=list(found))}
    return found
