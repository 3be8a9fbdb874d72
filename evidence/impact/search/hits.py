"""From a component to the subjects and logs that it touched."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

import msgspec
from django.core.cache import caches

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json, mapping, sha256, text
from evidence.impact.search.classify import AFFECTED, POSSIBLE, Classifier, Reason
from evidence.impact.search.component_match import ComponentMatches, match_components
from evidence.impact.search.query import Query
from evidence.impact.search.sql import Candidate, Candidates, Narrowing, Position
from evidence.records.models import Log, StatementSubject, Subject
from evidence.records.selectors import subjects_citing
from evidence.records.sessions import Outline, Relation, outlines

BATCH = 2000
# How many subjects and logs can be looked at while a person waits for a page.
AT_ONCE = 2000
EVERYWHERE, START = Narrowing(), Position()
UNPLACED = " No verified evidence says whether it is in the dates and repositories that were searched."


class Hit(msgspec.Struct, gc=False):
    """A subject or, with `subject` None, one log that no evidence cites. `id` is that row's."""

    subject: str | None
    status: str
    logs: list[str]
    reasons: list[Reason]
    repository: str
    owner: str
    ended_at: datetime
    verified: bool
    id: int


class Page(NamedTuple):
    hits: list[Hit]
    # Where the search goes on, or None at its end.
    rest: Position | None


def read_status(status: str) -> str:
    if (status := status.strip().lower()) not in ("", AFFECTED, POSSIBLE):
        raise Invalid(f"A status is {AFFECTED} or {POSSIBLE}.")
    return status


class Search:
    def __init__(self, workspace: Workspace, query: Query, clues: ComponentMatches | None = None) -> None:
        self.workspace, self.query, self.clues = workspace, query, clues or match_components(workspace, query)
        self.scales = Classifier(self.clues)

    @classmethod
    def for_request(cls, workspace: Workspace, query: Query) -> Self:
        """Reuses the clues while the clock stands still. The workspace must be fresh, and no transaction open."""
        key = f"clues:{workspace.pk}:{workspace.clock}:{sha256(repr(query).encode())}"
        return cls(workspace, query, caches["process"].get_or_set(key, lambda: match_components(workspace, query), 60))

    @property
    def basis(self) -> str:
        """The digest of all that can change a subject's hit while its revision stays the same."""
        return self.clues.basis

    def _hit(self, found: Candidate) -> Hit | None:
        if found.in_scope is False:
            return None
        if found.log:
            reasons, logs = list(filter(None, [self.scales.of_log(found.log, False)])), [found.log.digest]
        else:
            reasons, logs = self.scales.of_subject(found.claims, found.uncited)
        if not reasons:
            return None
        if found.in_scope is None:
            for reason in reasons:
                reason.status, reason.message = POSSIBLE, reason.message + UNPLACED
        status, verified = reasons[0].status, reasons[0].verified
        return Hit(found.subject, status, logs, reasons, found.repository, found.owner, found.at, verified, found.pk)

    def batches(
        self, narrowing: Narrowing = EVERYWHERE, after: Position = START, size: int = BATCH, largest: int = BATCH
    ) -> Iterator[tuple[list[Candidate], list[Hit]]]:
        """What was looked at, and the hits among it: subjects, newest first, then logs that no evidence cites."""
        if not self.clues.sightings:
            return
        candidates = Candidates(self.workspace, self.query, self.clues, narrowing)
        for among_logs in (True,) if after.among_logs else (False, True):
            fetch = candidates.uncited_logs if among_logs else candidates.subjects
            position, limit = after if after.among_logs == among_logs else START, min(size, largest)
            while batch := fetch(position, limit):
                yield batch, [hit for found in batch if (hit := self._hit(found))]
                if len(batch) < limit:
                    break
                position, limit = batch[-1].position, min(limit * 4, largest)

    def hits(self, narrowing: Narrowing = EVERYWHERE, expected: int = BATCH) -> Iterator[Hit]:
        return (hit for _, hits in self.batches(narrowing, size=expected) for hit in hits)

    def page(
        self,
        limit: int,
        after: Position = START,
        status: str = "",
        effort: int | None = None,
        narrowing: Narrowing = EVERYWHERE,
    ) -> Page:
        """With `effort`, it stops once it has looked at about that many subjects and logs, even with too few hits."""
        status, found, looked_at = read_status(status), [], 0
        for batch, hits in self.batches(narrowing, after, limit + 1, min(effort or BATCH, BATCH)):
            found += [hit for hit in hits if status in ("", hit.status)]
            if len(found) > limit:
                last = found[limit - 1]
                return Page(found[:limit], Position(not last.subject, last.ended_at, last.id))
            if effort and (looked_at := looked_at + len(batch)) >= effort:
                return Page(found, batch[-1].position)
        return Page(found, None)

    def is_quick(self, narrowing: Narrowing = EVERYWHERE) -> bool:
        return self.page(AT_ONCE, effort=AT_ONCE, narrowing=narrowing).rest is None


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
    links = StatementSubject.objects.of(workspace).filter(
        subject__in=subjects, statement__kind=EvidenceKind.SIGN_OFF, statement__trust="verified"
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


def with_details(workspace: Workspace, hits: Sequence[Hit]) -> list[HitDetails]:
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
        entry = HitDetails(hit, logs=own, relatives=list(_relatives(hit, own, sessions, citing)))
        if hit.subject:
            entry.title, entry.sign_offs = titles[hit.id], sign_offs[hit.id]
        followed.append(entry)
    return followed
