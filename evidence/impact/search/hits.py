"""Runs a search: from a component to the subjects and logs that it touched."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple, Self, cast

import msgspec
from django.core.cache import caches

from apeportal.db.sight import current_limit
from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.values import sha256
from evidence.impact.activity import Activities, activities_listing, catch_up
from evidence.impact.models import Triage
from evidence.impact.search.candidates import Candidate, Candidates, Narrowing, Position, Stage, stage_of
from evidence.impact.search.classify import AFFECTED, POSSIBLE, CandidateLog, Classifier, HitReason
from evidence.impact.search.component_match import match_components
from evidence.impact.search.matches import ComponentMatches
from evidence.impact.search.query import SIGNER, Query
from evidence.impact.search.sql import CandidateFinder

BATCH = 2000
SMALL_BATCH = 400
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
        # Hits can begin after many misses, as at the edge of a time window. All of that batch is then classified.
        largest = min(effort, BATCH, max(limit, SMALL_BATCH)) if effort else BATCH
        for batch, hits in self.batches(narrowing, after, limit + 1, largest):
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
