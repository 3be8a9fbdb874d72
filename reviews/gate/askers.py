"""What someone who is limited to certain repositories may ask the gate."""

from apeportal.db.prepared import execute
from apeportal.db.sight import seeing, whole
from apeportal.errors import Forbidden
from apeportal.workspaces.actors import READERS, Actor
from evidence.formats.patterns import matches
from evidence.records.models import Log
from evidence.records.selectors import find_subject
from evidence.records.uploaders import require_within
from reviews.gate.models import Verdict

# The repositories of a commit, an artifact or a tag's commit, by evidence that counts.
REPOSITORIES = """
SELECT repository.name FROM records_subject subject
  JOIN records_subjectplacement placed ON placed.subject_id = subject.id
  JOIN records_repository repository ON repository.id = ANY(placed.repository_id || placed.others)
 WHERE subject.workspace_id = %s AND subject.value = %s
UNION SELECT repository FROM releases_build WHERE workspace_id = %s AND digest = %s AND repository <> ''
UNION SELECT history.repository FROM releases_commit commit JOIN releases_history history ON history.id = history_id
       WHERE commit.workspace_id = %s AND commit.value = %s
"""


@whole()
def is_hidden(actor: Actor, digest: str, repository: str) -> bool:
    """Whether the gate must answer as if it had never heard of this digest. Another's repository is refused.

    What is in no repository yet can be asked about for one's own, so that a pipeline learns what its evidence lacks.
    """
    if (limit := actor.limit()) is None:
        return False
    if repository:
        require_within(limit, repository)
    places = [name for (name,) in execute(REPOSITORIES, [actor.workspace.pk, digest] * 3)]
    return not any(matches(name, limit) for name in places or filter(None, [repository]))


def require_seen(actor: Actor, digest: str, repository: str) -> None:
    """Refuses a limited reader a subject that they cannot open, or its verdict for another's repository."""
    if sight := actor.sight(*READERS):
        with seeing(sight):
            find_subject(actor.workspace, digest)
        if repository:
            require_within(sight.limit, repository)


def sees_basis(actor: Actor, verdict: Verdict, *roles: str) -> bool:
    """Whether these roles of theirs cover every session that the verdict rests on."""
    if actor.limit(*roles) is None:
        return True
    with whole():
        logs = list(Log.objects.of(actor.workspace).filter(digest__among=verdict.basis.logs).only("pk"))
    return actor.may_on(logs, *roles)


def require_basis_seen(actor: Actor, verdict: Verdict, *roles: str) -> None:
    if not sees_basis(actor, verdict, *roles):
        raise Forbidden("One of its sessions also worked in a repository beyond your limit. That needs them all.")
