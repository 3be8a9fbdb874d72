"""Runs a search: from a component to the subjects and logs that it touched, and the details that lists show of them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from itertools import chain, islice
from typing import NamedTuple, Self, cast

import msgspec
from django.core.cache import caches

from apeportal.db.sight import current_limit
from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json, mapping, sha256, text
from evidence.impact.activity import Activities, activities_listing, catch_up
from evidence.impact.models import Triage
from evidence.impact.search.candidates import Candidate, Candidates, Narrowing, Position, Stage, stage_of
from evidence.impact.search.classify import AFFECTED, POSSIBLE, CandidateLog, Classifier, HitReason
from evidence.impact.search.component_match import match_components
from evidence.impact.search.matches import ComponentMatches
from evidence.impact.search.query import SIGNER, Query
from evidence.impact.search.sql import CandidateFinder
from evidence.records.captions import ChangeTitles
from evidence.records.models import Log, Statement, StatementSubject, Subject
from evidence.records.selectors import subjects_citing
from evidence.records.sessions import Outline, Relation, outlines
from evidence.releases.whereabouts import Whereabouts, whereabouts

BATCH = 2000
# How many subjects and logs can be looked at while a person waits for a page.
AT_ONCE = 2000
EVERYWHERE = Narrowing()
START = Position()
UNPLACED = " No verified evidence says whether it is in the dates and repositories that were searched."
RUNNING = " That is in an execution that is not sealed."
LATE = " That was reported after its execution was sealed."
COMPROMISED = "It was found compromised, though the search no longer matches it."


class Hit(msgspec.Struct, gc=False):
    """A subject or, with `subject` None, a running execution or one log that no evidence cites. `id` is that row's."""

    subject: str | None
    status: str
    logs: list[str]
    reasons: list[HitReason]
    repository: str
    owner: str
    ended_at: datetime
    verified: bool
    id: int
    execution: str | None = None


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

    def __init__(
        self,
        workspace: Workspace,
        query: Query,
        matched: ComponentMatches | None = None,
        *,
        is_behind: bool = False,
        compromised: Callable[[], Mapping[int, Triage]] = dict,
    ) -> None:
        """`compromised` gives, by id, the subjects that are hits whatever they list."""
        self.workspace = workspace
        self.query = query
        self.matched = matched or match_components(workspace, query)
        self.classifier = Classifier(self.matched)
        # Executions have reported events that are not indexed yet.
        self.is_behind = is_behind
        self.find_compromised = compromised

    @cached_property
    def compromised(self) -> Mapping[int, Triage]:
        return self.find_compromised()

    @cached_property
    def activities(self) -> Activities:
        ids = self.matched.ids_that_hit
        return activities_listing(self.workspace, ids) if ids and self.query.selector != SIGNER else Activities([], {})

    @classmethod
    def for_request(cls, workspace: Workspace, query: Query) -> Self:
        """Reuses the matched components while the workspace's clock stands still.

        The workspace must be fresh, and no transaction open.
        """
        is_behind = not catch_up(workspace)

        def prepare() -> tuple[ComponentMatches, Activities]:
            fresh = cls(workspace, query)
            return fresh.matched, fresh.activities

        key = f"component-matches:{workspace.pk}:{workspace.clock}:{sha256(repr((query, current_limit())).encode())}"
        matched, activities = cast(tuple[ComponentMatches, Activities], caches["process"].get_or_set(key, prepare, 60))
        search = cls(workspace, query, matched, is_behind=is_behind)
        search.activities = activities
        return search

    @property
    def basis(self) -> str:
        """The digest of all that can change a subject's hit while its revision stays the same."""
        return self.matched.basis

    def _reasons(self, found: Candidate) -> tuple[list[HitReason], list[str]]:
        """Why it is a hit, gravest first, and its logs."""
        if found.log:
            if not (reason := self.classifier.reason_for_log(found.log, verified=False)):
                return [], []
            if found.execution:
                return [HitReason(reason.status, reason.message + RUNNING, None, None, False)], []
            return [reason], [found.log.digest]
        reasons, logs = self.classifier.reasons_for_subject(found.statements, found.uncited)
        for late in self.activities.late.get(found.pk, ()):
            citing = [each for each in found.statements if any(log.digest == late.log for log in each.logs)]
            events = CandidateLog(late.log, True, late.components, [])
            if citing and (reason := self.classifier.reason_for_log(events, any(each.verified for each in citing))):
                reason.message += LATE
                reasons.insert(0 if reason.status == AFFECTED else len(reasons), reason)
                logs = list(dict.fromkeys([*logs, late.log]))
        return reasons, logs

    def _hit(self, found: Candidate) -> Hit | None:
        reasons, logs = ([], []) if found.in_scope is False else self._reasons(found)
        if found.in_scope is None:
            for reason in reasons:
                reason.status = POSSIBLE
                reason.message += UNPLACED
        if found.subject and (decision := self.compromised.get(found.pk)):
            logs = list(dict.fromkeys([*logs, *decision.logs]))
            if not reasons:
                reasons = [HitReason(decision.status, COMPROMISED, next(iter(logs), None), None, True)]
        if not reasons:
            return None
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
            found.execution,
        )

    def _classify(self, candidates: Candidates) -> tuple[list[Candidate], list[Hit]]:
        """Works on each as it arrives, so `_hit` may ask the database nothing."""
        batch, hits = [], []
        with closing(candidates):
            for found in candidates:
                batch.append(found)
                if hit := self._hit(found):
                    hits.append(hit)
        return batch, hits

    def _running(self, narrowing: Narrowing, after: Position, limit: int) -> Candidates:
        wanted = (
            run
            for run in self.activities.running
            if (narrowing.logs is None or run.execution in narrowing.executions)
            and (not after.at or (run.at, run.pk) < (after.at, after.pk))
        )
        for run in islice(wanted, limit):
            log = CandidateLog("", True, run.components, [])
            in_scope = self.query.scope.holds(run.at, run.heard_at, run.repository)
            yield Candidate(run.pk, run.at, in_scope, run.repository, run.reporter, None, [], [], log, run.execution)

    def batches(
        self, narrowing: Narrowing = EVERYWHERE, after: Position = START, size: int = BATCH, largest: int = BATCH
    ) -> Iterator[tuple[list[Candidate], list[Hit]]]:
        """What was looked at, and the hits among it, stage by stage and newest first.

        The first batch has `size` candidates, and later ones grow to `largest`.
        """
        if not self.matched.ids_that_hit and not self.compromised:
            return
        also = {*self.compromised, *self.activities.late}
        finder = CandidateFinder(self.workspace, self.query, self.matched, narrowing, also)
        stages: dict[Stage, Callable[[Position, int], Candidates]] = {
            Stage.EXECUTIONS: partial(self._running, narrowing),
            Stage.SUBJECTS: finder.subjects,
            Stage.LOGS: finder.logs_without_subject,
        }
        for stage, fetch in list(stages.items())[list(stages).index(after.stage) :]:
            position = after if stage == after.stage else START
            limit = min(size, largest)
            while True:
                batch, hits = self._classify(fetch(position, limit))
                if batch:
                    yield batch, hits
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
                return HitPage(found[:limit], Position(stage_of(last.subject, last.execution), last.ended_at, last.id))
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
