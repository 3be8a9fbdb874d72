"""From hits to the rest of their sessions, and to the sign-offs that they got."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json, mapping, text
from evidence.impact.search import Hit
from evidence.records.dossiers import subjects_citing
from evidence.records.models import About, Log, Subject
from evidence.records.outline import Outline, Relation
from evidence.records.sessions import outlines

# By log id, the subjects whose evidence cites it.
Citing = dict[int, list[Subject]]


@dataclass
class Relative:
    """Another file of a hit's session, by its longest snapshot."""

    log: Log
    relation: Relation
    # Its subjects, other than the hit's own.
    subjects: list[Subject]

    @property
    def label(self) -> str:
        return {"parent": "Parent", "child": "Subagent or fork", "same-session": "Same session"}[self.relation]


class SignOff(NamedTuple):
    decision: str
    reviewer: str
    time: str


@dataclass
class Followed:
    hit: Hit
    title: str = ""
    logs: list[Log] = field(default_factory=list)
    relatives: list[Relative] = field(default_factory=list)
    # Verified ones, oldest first.
    sign_offs: list[SignOff] = field(default_factory=list)

    def as_json(self) -> Json:
        relatives = [
            {"log": each.log.digest, "relation": each.relation, "subjects": [other.value for other in each.subjects]}
            for each in self.relatives
        ]
        sign_offs = [sign_off._asdict() for sign_off in self.sign_offs]
        return msgspec.structs.asdict(self.hit) | {"title": self.title, "relatives": relatives, "sign_offs": sign_offs}


def _sign_offs(workspace: Workspace, subjects: list[int]) -> dict[int, list[SignOff]]:
    links = About.objects.of(workspace).filter(
        subject__in=subjects, statement__kind=EvidenceKind.SIGN_OFF, statement__standing="verified"
    )
    found = defaultdict(list)
    for link in links.select_related("statement").order_by("statement"):
        said = link.statement.claims.predicate
        reviewer = text(mapping(said.get("reviewer")).get("name"))
        found[link.subject_id].append(SignOff(text(said.get("decision")), reviewer, text(said.get("time"))))
    return found


def _relatives(hit: Hit, own: list[Log], sessions: dict[int, Outline], citing: Citing) -> Iterator[Relative]:
    """A file that the hit lists itself is given only if other subjects cite it."""
    first_in = {sessions[log.pk]: log for log in reversed(own)}
    listed = {log.pk for log in own}
    for outline, first in first_in.items():
        for recording in outline.recordings:
            subjects = (subject for snapshot in recording.snapshots for subject in citing[snapshot.pk])
            others = list(dict.fromkeys(subject for subject in subjects if subject.value != hit.subject))
            rest = [snapshot for snapshot in recording.snapshots if snapshot.pk not in listed]
            if rest and (others or len(rest) == len(recording.snapshots)):
                yield Relative(rest[-1], outline.relation(rest[-1], to=first), others)


def follow(workspace: Workspace, hits: Sequence[Hit]) -> list[Followed]:
    subjects = [hit.id for hit in hits if hit.subject]
    titles = dict(Subject.objects.of(workspace).filter(pk__in=subjects).values_list("pk", "title"))
    digests = {digest for hit in hits for digest in hit.logs}
    sessions = outlines(workspace, Log.objects.of(workspace).filter(digest__among=digests))
    members = [log for outline in set(sessions.values()) for log in outline.logs]
    logs = {log.digest: log for log in members}
    citing = subjects_citing(workspace, [log for log in members if len(sessions[log.pk].logs) > 1])
    sign_offs = _sign_offs(workspace, subjects)
    followed = []
    for hit in hits:
        own = [logs[digest] for digest in hit.logs]
        entry = Followed(hit, logs=own, relatives=list(_relatives(hit, own, sessions, citing)))
        if hit.subject:
            entry.title, entry.sign_offs = titles[hit.id], sign_offs[hit.id]
        followed.append(entry)
    return followed
