"""What a collector that is limited to certain repositories may send."""

from collections.abc import Iterable

from apeportal.errors import Forbidden
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.patterns import in_scope
from evidence.formats.statements import Claims, EvidenceKind

IMPORTERS = (Role.COLLECTOR, Role.ADMIN)


def require_within(limit: tuple[str, ...] | None, repository: str) -> None:
    if limit is not None and not (limit and in_scope(repository, limit)):
        what = repository[:200] or "a commit with no repository"
        raise Forbidden(f"Your rights are limited to {', '.join(limit)}, which does not cover {what}.")


def require_own_repositories(actor: Actor, evidence: Iterable[Claims]) -> None:
    """Evidence may name only the actor's repositories, and a commit's process evidence must name one.

    Any log is taken, since it ties nothing to a repository.
    """
    if (limit := actor.limit(*IMPORTERS)) is None:
        return
    for claims in evidence:
        for subject in claims.subjects:
            if subject.repository or (subject.is_commit and claims.kind == EvidenceKind.PROCESS):
                require_within(limit, subject.repository)
