"""Runs a search: from a component to the subjects and logs that it touched, and the details that lists show of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from typing import NamedTuple, Self

import msgspec
from django.core.cache import caches

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json, mapping, sha256, text
from evidence.impact.search.classify import AFFECTED, POSSIBLE, Classifier, HitReason
from evidence.impact.search.component_match import match_components
from evidence.impact.search.matches import ComponentMatches
from evidence.impact.search.query import Query
from evidence.impact.search.sql import Candidate, CandidateFinder, Narrowing, Position
from evidence.records.captions import ChangeTitles
from evidence.records.models import Log, StatementSubject, Subject
from evidence.records.selectors import subjects_citing
from evidence.records.sessions import Outline, Relation, outlines
from evidence.releases.whereabouts import Whereabouts, whereabouts

BATCH = 2000
# How many subjects and logs can be looked at while a person waits for a page.
AT_ONCE = 2000
EVERYWHERE = Narrowing()
START = Position()
UNPLACED = " No verified evidence says whether it is in the dates and repositories that were searched."


class Hit(msgspec.Struct, gc=False):
    """A subject or, with `subject` None, one log that no evidence cites. `id` is that row's."""

    subject: str | None
    status: str
    logs: list[str]
    reasons: list[HitReason]
    repository: str
    owner: str
    ended_at: datetime
    verified: bool
    id: int


class HitPage(NamedTuple):
    hits: list[Hit]
    # Where the search goes on, or None at its end.
    rest: Position | None


def read_status(status: str) -> str:
    """The status to filter hits by, or "" for both."""
    status = status.strip().lower()
    if status not in ("", AFFECTED, POSSIBLE):
        raise Invalid(f"A status is {AFFECTED} or {POSSIBLE}.")
    return status


class Search:
    """Matches the query to components, finds the candidates that list those, and classifies each candidate."""

    def __init__(self, workspace: Workspace, query: Query, matched: ComponentMatches | None = None) -> None:
        self.workspace = workspace
        self.query = query
        self.matched = matched or match_components(workspace, query)
        self.classifier = Classifier(self.matched)

    @classmethod
    def for_request(cls, workspace: Workspace, query: Query) -> Self:
        """Reuses the matched components while the workspace's clock stands still.

        The workspace must be fresh, and no transaction open.
        """
        key = f"component-matches:{workspace.pk}:{workspace.clock}:{sha256(repr(query).encode())}"
        return cls(workspace, query, caches["process"].get_or_set(key, lambda: match_components(workspace, query), 60))

    @property
    def basis(self) -> str:
        """The digest of all that can change a subject's hit while its revision stays the same."""
        return self.matched.basis

    def _hit(self, found: Candidate) -> Hit | None:
        if found.in_scope is False:
            return None
        if found.log:
            reason = self.classifier.reason_for_log(found.log, verified=False)
            reasons = [reason] if reason else []
            logs = [found.log.digest]
        else:
            reasons, logs = self.classifier.reasons_for_subject(found.statements, found.uncited)
        if not reasons:
            return None
        if found.in_scope is None:
            for reason in reasons:
                reason.status = POSSIBLE
                reason.message += UNPLACED
        gravest = reasons[0]
        return Hit(
            found.subject,
            gravest.status,
            logs,
            reasons,
            found.repository,
            found.owner,
            found.at,
            gravest.verified,
            found.pk,
        )

    def batches(
        self, narrowing: Narrowing = EVERYWHERE, after: Position = START, size: int = BATCH, largest: int = BATCH
    ) -> Iterator[tuple[list[Candidate], list[Hit]]]:
        """What was looked at, and the hits among it: subjects, newest first, then logs that no evidence cites.

        The first batch has `size` candidates, and later ones grow to `largest`.
        """
        if not self.matched.ids_that_hit:
            return
        finder = CandidateFinder(self.workspace, self.query, self.matched, narrowing)
        if after.among_logs:
            stages = [(finder.logs_without_subject, after)]
        else:
            stages = [(finder.subjects, after), (finder.logs_without_subject, START)]
        for fetch, position in stages:
            limit = min(size, largest)
            while batch := fetch(position, limit):
                yield batch, [hit for found in batch if (hit := self._hit(found))]
                if len(batch) < limit:
                    break
                position = batch[-1].position
                limit = min(limit * 4, largest)

    def hits(self, narrowing: Narrowing = EVERYWHERE, expected: int = BATCH) -> Iterator[Hit]:
        for _, hits in self.batches(narrowing, size=expected):
            yield from hits

    def page(
        self,
        limit: int,
        after: Position = START,
        status: str = "",
        effort: int | None = None,
        narrowing: Narrowing = EVERYWHERE,
    ) -> HitPage:
        """Up to `limit` hits. With `effort`, it stops after about that many candidates, even with too few hits."""
        status = read_status(status)
        found: list[Hit] = []
        looked_at = 0
        for batch, hits in self.batches(narrowing, after, limit + 1, min(effort or BATCH, BATCH)):
            found += [hit for hit in hits if status in ("", hit.status)]
            if len(found) > limit:
                last = found[limit - 1]
                return HitPage(found[:limit], Position(not last.subject, last.ended_at, last.id))
            looked_at += len(batch)
            if effort and looked_at >= effort:
                return HitPage(found, batch[-1].position)
        return HitPage(found, None)

    def is_quick(self, narrowing: Narrowing = EVERYWHERE) -> bool:
        """Whether the whole search can be run while a person waits."""
        return self.page(AT_ONCE, effort=AT_ONCE, narrowing=narrowing).rest is None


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
    for link in links.select_related("statement").order_by("statement"):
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
    sessions = outlines(workspace, Log.objects.of(workspace).filter(digest__among=digests))
    members = list(chain.from_iterable(outline.logs for outline in set(sessions.values())))
    logs = {log.digest: log for log in members}
    citing = subjects_citing(workspace, [log for log in members if len(sessions[log.pk].logs) > 1])
    sign_offs = _sign_offs(workspace, subjects)
    details = []
    for hit, where in zip(hits, whereabouts_of(workspace, hits), strict=True):
        own = [logs[digest] for digest in hit.logs]
        entry = HitDetails(hit, where, logs=own, relatives=list(_relatives(hit, own, sessions, citing)))
        if hit.subject:
            entry.title = ("" if for_a_file else change_titles.of(hit.id)) or titles[hit.id]
            entry.sign_offs = sign_offs[hit.id]
        details.append(entry)
    return details
