"""What lists and files show beside a hit: where it went, its title, the rest of its sessions, and its sign-offs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import msgspec

from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json, mapping, text
from evidence.impact.search.hits import Hit
from evidence.records.captions import ChangeTitles
from evidence.records.models import Log, Statement, StatementSubject, Subject
from evidence.records.selectors import subjects_citing
from evidence.records.sessions import Outline, Relation, outlines
from evidence.releases.whereabouts import Whereabouts, whereabouts


def whereabouts_of(workspace: Workspace, hits: Sequence[Hit]) -> list[Whereabouts]:
    found = whereabouts(workspace, {hit.subject: hit.repository for hit in hits if hit.subject})
    return [found[hit.subject] if hit.subject else Whereabouts() for hit in hits]


def hit_json(hit: Hit, where: Whereabouts) -> Json:
    """As `HitSerializer` describes it, without the details."""
    return msgspec.structs.asdict(hit) | msgspec.structs.asdict(where)


def as_results(workspace: Workspace, hits: Sequence[Hit], *, details: bool = False) -> list[Json]:
    if details:
        return [entry.as_json() for entry in with_details(workspace, hits)]
    return list(map(hit_json, hits, whereabouts_of(workspace, hits)))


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
class HitDetails:
    """A hit with what pages and exports show beside it."""

    hit: Hit
    whereabouts: Whereabouts
    title: str = ""
    # Empty for a file, which has only their digests.
    logs: list[Log] = field(default_factory=list)
    relatives: list[Relative] = field(default_factory=list)
    # Verified ones, oldest first.
    sign_offs: list[SignOff] = field(default_factory=list)

    def as_json(self) -> Json:
        """As `HitSerializer` describes it. Exports make one for every hit, so no serializer is run."""
        relatives = [
            {"log": each.log.digest, "relation": each.relation, "subjects": [other.value for other in each.subjects]}
            for each in self.relatives
        ]
        sign_offs = [sign_off._asdict() for sign_off in self.sign_offs]
        details = {"title": self.title, "relatives": relatives, "sign_offs": sign_offs}
        return hit_json(self.hit, self.whereabouts) | details


def _sign_offs(workspace: Workspace, subjects: list[int]) -> dict[int, list[SignOff]]:
    links = StatementSubject.objects.of(workspace).filter(
        subject__in=subjects, statement__kind=EvidenceKind.SIGN_OFF, statement__trust="verified"
    )
    found = defaultdict(list)
    ordered = list(links.select_related("statement").order_by("statement"))
    Statement.share_payloads(link.statement for link in ordered)
    for link in ordered:
        predicate = link.statement.claims.predicate
        reviewer = text(mapping(predicate.get("reviewer")).get("name"))
        found[link.subject_id].append(SignOff(text(predicate.get("decision")), reviewer, text(predicate.get("time"))))
    return found


def _relatives(hit: Hit, own: list[Log], sessions: dict[int, Outline], citing: Citing) -> Iterator[Relative]:
    """The other files of the hit's sessions. One that the hit lists itself is given only if other subjects cite it."""
    first_in = {sessions[log.pk]: log for log in reversed(own)}
    listed = {log.pk for log in own}
    for outline, first in first_in.items():
        for recording in outline.recordings:
            subjects = chain.from_iterable(citing[snapshot.pk] for snapshot in recording.snapshots)
            others = list(dict.fromkeys(subject for subject in subjects if subject.value != hit.subject))
            rest = [snapshot for snapshot in recording.snapshots if snapshot.pk not in listed]
            if rest and (others or len(rest) == len(recording.snapshots)):
                yield Relative(rest[-1], outline.relation(rest[-1], to=first), others)


def with_details(workspace: Workspace, hits: Sequence[Hit], *, for_a_file: bool = False) -> list[HitDetails]:
    """A file would outlive the erasure of a change, so it gets only the titles that evidence gives."""
    subjects = [hit.id for hit in hits if hit.subject]
    change_titles = ChangeTitles(subjects)
    titles = dict(Subject.objects.of(workspace).filter(pk__in=subjects).values_list("pk", "title"))
    digests = set(chain.from_iterable(hit.logs for hit in hits))
    wanted = Log.objects.of(workspace).filter(digest__among=digests)
    sessions = outlines(workspace, wanted.filter(session__log_count__gt=1) if for_a_file else wanted)
    members = list(chain.from_iterable(outline.logs for outline in set(sessions.values())))
    logs = {log.digest: log for log in members}
    citing = subjects_citing(workspace, [log for log in members if len(sessions[log.pk].logs) > 1])
    sign_offs = _sign_offs(workspace, subjects)
    details = []
    for hit, where in zip(hits, whereabouts_of(workspace, hits), strict=True):
        own = [logs[digest] for digest in hit.logs if digest in logs]
        entry = HitDetails(hit, where, relatives=list(_relatives(hit, own, sessions, citing)))
        entry.logs = [] if for_a_file else own
        if hit.subject:
            entry.title = ("" if for_a_file else change_titles.of(hit.id)) or titles[hit.id]
            entry.sign_offs = sign_offs[hit.id]
        details.append(entry)
    return details
