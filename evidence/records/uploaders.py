"""What a collector that is limited to certain repositories may send."""

from collections.abc import Iterable, Iterator

from apeportal.errors import Forbidden
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.addresses import repository_name
from evidence.formats.patterns import in_scope
from evidence.formats.provenance import read_provenance
from evidence.formats.statements import DEPLOYMENT, HISTORY, PROVENANCE_TYPES, Claims, EvidenceKind
from evidence.formats.values import text

IMPORTERS = (Role.COLLECTOR, Role.ADMIN)


def require_within(limit: tuple[str, ...] | None, repository: str) -> None:
    if limit is not None and not (limit and in_scope(repository, limit)):
        what = repository[:200] or "evidence that names no repository"
        raise Forbidden(f"Your rights are limited to {', '.join(limit)}, which does not cover {what}.")


def _repositories_named(claims: Claims) -> Iterator[str]:
    """An empty name is for something that must name one, since it could otherwise count in any."""
    for subject in claims.subjects:
        if subject.repository or (subject.is_commit and claims.kind == EvidenceKind.PROCESS):
            yield subject.repository
    if claims.predicate_type in (HISTORY, DEPLOYMENT):
        yield repository_name(text(claims.predicate.get("repository")))
    elif claims.predicate_type in PROVENANCE_TYPES and (provenance := read_provenance(claims)):
        yield provenance.repository


def require_own_repositories(actor: Actor, evidence: Iterable[Claims]) -> None:
    """Evidence may name only the actor's repositories. Any log is taken, since it ties nothing to one."""
    if (limit := actor.limit(*IMPORTERS)) is None:
        return
    for claims in evidence:
        for repository in _repositories_named(claims):
            require_within(limit, repository)
