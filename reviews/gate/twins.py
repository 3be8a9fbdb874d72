"""One thing can have several digests, each a subject of its own. What is signed about one holds for its twins."""

from collections.abc import Collection, Iterator, Sequence

from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind, Resource
from evidence.records.dossiers import Dossier, dossiers
from evidence.records.models import Statement, Subject
from evidence.runtime.documents import report_in


def _names(dossier: Dossier, keys: Collection[int]) -> Iterator[Resource]:
    """Only evidence that counts can say that two digests are one thing. A token's report never can."""
    for statement in dossier.statements:
        counts = statement.kind == EvidenceKind.PROCESS and any(key in keys for key in statement.vouchers)
        if counts and report_in(statement.claims) is None:
            yield from dossier.resources(statement)


def _is_about(names: list[Resource], twin: Dossier, statement: Statement) -> bool:
    """Two commits can share a tree, and are still two commits."""
    return any(
        all(name.digests.get(algorithm, value) == value for algorithm, value in other.digests.items())
        for other in twin.resources(statement)
        for name in names
        if twin.subject.value in name.digests.values()
    )


def with_twins(
    workspace: Workspace, subjects: Sequence[Subject], keys: Sequence[Collection[int]]
) -> list[list[Dossier]]:
    """For each subject, its own dossier and then what its twins' add. `keys` holds, for each, the keys that count."""
    own = dossiers(workspace, subjects, vouched_only=True)
    names = [list(_names(dossier, counted)) for dossier, counted in zip(own, keys, strict=True)]
    others = [
        sorted({value for name in known for value in name.digests.values()} - {dossier.subject.value})
        for dossier, known in zip(own, names, strict=True)
    ]
    if not any(others):
        return [[dossier] for dossier in own]
    twins = Subject.objects.of(workspace).filter(value__in={value for values in others for value in values})
    by_value = {
        twin.subject.value: twin for twin in dossiers(workspace, list(twins.defer("components")), vouched_only=True)
    }
    found = []
    for dossier, known, values in zip(own, names, others, strict=True):
        seen, whole = set(dossier.statements), [dossier]
        for twin in (by_value[value] for value in values):
            added = [s for s in twin.statements if s not in seen and _is_about(known, twin, s)]
            whole.append(Dossier(twin.subject, added, {s: twin.citations[s] for s in added}, twin.about_logs))
            seen.update(added)
        found.append(whole)
    return found
