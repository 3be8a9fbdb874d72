"""Which releases and environments an incident has reached, since when, and which are clear again."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from itertools import chain, takewhile

import msgspec
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Count, OuterRef, Q, QuerySet
from django.db.models.lookups import Exact

from apeportal.db.bulk import with_ids
from evidence.impact.models import Incident, Status, Triage
from evidence.impact.selectors import in_repositories
from evidence.impact.triage import triage_list
from evidence.records.models import BY_REPOSITORY, INDEXED_LENGTH, Repository
from evidence.releases.deployments import Deployed, timelines
from evidence.releases.graph import Graph
from evidence.releases.holdings import Holdings, Tagged, within_reach
from evidence.releases.whereabouts import Tracer

EXPOSED = "exposed"
POSSIBLE = "possibly exposed"
UNKNOWN = "unknown"
CLEAR = "clear"
# The gravest first.
STATES = (EXPOSED, POSSIBLE, UNKNOWN, CLEAR)
OLDEST_FIRST = ("ended_at", "subject")
COMMITS_DRAWN = 6


class Suspect(msgspec.Struct, gc=False):
    """A hit of the incident."""

    commit: str
    repository: str
    status: str
    triage: str


def _hits(incident: Incident) -> QuerySet:
    return triage_list(incident).exclude(subject=None)


def _within_reach(incident: Incident, shipped: Collection[str] | None = None) -> Q:
    ids = incident.matches.values_list("pk", flat=True)
    first, *rest = (ids.filter(condition) for condition in within_reach(incident.workspace, shipped))
    return with_ids(list(first.union(*rest)))


def _worth_tracing(incident: Incident, names: Collection[str], deployed: list[Deployed]) -> Q:
    """Where nothing shipped can hold a repository's hits, they all give the same answer. The oldest stand for them."""
    reached = set(incident.matches.filter(_within_reach(incident)).values_list("repository", flat=True).distinct())
    unreached = [
        name
        for name in names
        if name not in reached and len(name) < INDEXED_LENGTH and not any(one.may_be_of([name]) for one in deployed)
    ]
    own = _hits(incident).filter(Exact(BY_REPOSITORY, OuterRef("name"))).order_by(*OLDEST_FIRST).values("pk")
    oldest = (ArraySubquery(hits[:COMMITS_DRAWN]) for hits in (own, own.exclude(triage=Triage.State.CLEARED)))
    rows = list(Repository.objects.of(incident.workspace).filter(name__in=unreached).values_list("name", *oldest))
    traced = set(names).difference(name for name, *_ in rows)
    return in_repositories(traced) | with_ids([pk for _, *ids in rows for pk in chain(*ids)])


class Risks:
    """What shipped commits hold of an incident. Make and use it within `histories.consistently`.

    A hit that was cleared did no harm. One that was remediated did, so it counts wherever its fix is not.
    """

    def __init__(
        self,
        incident: Incident,
        also_fixes: Collection[str] = (),
        *,
        only_in: Collection[str] | None = None,
        chosen: Q | None = None,
    ) -> None:
        """It has the `chosen` hits, or else those that a shipped commit may hold.

        With `only_in`, it answers for those shipped commits alone.
        """
        rows = _hits(incident).filter(chosen or _within_reach(incident, only_in)).order_by(*OLDEST_FIRST)
        self.hits = [Suspect(*row) for row in rows.values_list("commit", "repository", "status", "triage")]
        self.suspects = [hit for hit in self.hits if hit.triage != Triage.State.CLEARED]
        fixes = [*incident.fixes.values_list("commit", flat=True), *also_fixes]
        self.holdings = holdings = Holdings(incident.workspace, {*(hit.commit for hit in self.hits), *fixes})
        self._standing = holdings.of(hit.commit for hit in self.suspects)
        self._certain = holdings.of(
            hit.commit
            for hit in self.suspects
            if hit.status == Status.AFFECTED or hit.triage == Triage.State.COMPROMISED
        )
        # By fix, the hits that it mends.
        self.fixed = {fix: self._before(fix) for fix in fixes}

    def _before(self, fix: str) -> int:
        holdings = self.holdings
        for history in holdings.histories_of(fix):
            holdings.trace(Graph(history), fix)
        held = holdings.among(holdings.inside(fix)) - {fix}
        return holdings.of(hit.commit for hit in self.hits if hit.commit in held)

    def unmended(self, *shipped: str) -> int:
        """The hits that these hold without a fix, as `Holdings` gives sets."""
        found = 0
        for commit in shipped:
            held = self.holdings.inside(commit)
            standing = held & self._standing
            for fix, fixed in self.fixed.items():
                if held & self.holdings.exactly(fix):
                    standing &= ~fixed
            found |= standing
        return found

    def state_of(self, *shipped: str) -> str:
        unmended = self.unmended(*shipped)
        return CLEAR if not unmended else EXPOSED if unmended & self._certain else POSSIBLE


class Environment(msgspec.Struct):
    """What one repository or service runs in an environment."""

    name: str
    service: str
    repository: str
    state: str
    # What runs now, the artifact's name if it is one, and the commits that it is of.
    subject: str
    artifact: str
    commits: list[str]
    deployed_at: datetime
    # Its latest time of exposure, which has no end while it lasts; and when it was first exposed.
    exposed_since: datetime | None = None
    exposed_until: datetime | None = None
    first_exposed_at: datetime | None = None

    @property
    def is_exposed(self) -> bool:
        return self.state in (EXPOSED, POSSIBLE)


class Release(msgspec.Struct):
    name: str
    commit: str
    state: str


class Line(msgspec.Struct):
    """One repository's releases."""

    repository: str
    # Oldest first.
    at_risk: list[Release]
    first_clear: Release | None


class Spread:
    """Make and use it within `histories.consistently`."""

    def __init__(self, incident: Incident) -> None:
        places = timelines(incident.workspace)
        counts = dict(incident.matches.exclude(subject=None).values_list("repository").annotate(count=Count("*")))
        self.commit_count = sum(counts.values())
        self.risks = risks = Risks(incident, chosen=_worth_tracing(incident, counts, [now for now, *_ in places]))
        self.tracer = tracer = Tracer(
            incident.workspace, {hit.commit: hit.repository for hit in risks.hits}, risks.holdings
        )
        # There can be very many, so one stands for all that are alike.
        commits = [group[0] for group in tracer.alike(filter(tracer.is_commit, (hit.commit for hit in risks.suspects)))]
        self.gaps = list(dict.fromkeys(gap for commit in commits for gap in tracer.gaps(commit)))
        if uncited := incident.matches.filter(subject=None).count():
            self.gaps.append(f"No evidence ties {uncited:,} of the hits to a commit, so they cannot be followed.")
        self.is_counting = not incident.closed_at and not incident.search.is_current
        if self.is_counting:
            self.gaps.insert(0, "The incident's hits are still being counted.")
        # A deployment that cannot be traced is in doubt only for commits that it could hold.
        self._origins = {frozenset(tracer.repositories_of(commit)) for commit in commits}
        self._lost = tracer.earliest_lost(hit.commit for hit in risks.suspects)
        self._lost_unremediated = tracer.earliest_lost(
            hit.commit for hit in risks.suspects if hit.triage != Triage.State.REMEDIATED
        )
        groups = tracer.alike(hit.commit for hit in risks.hits)
        self._repositories = set().union(*(tracer.repositories_of(group[0]) for group in groups))
        self.lines = self._lines(risks.holdings.tags)
        found = filter(None, map(self._environment, places))
        self.environments = sorted(found, key=lambda one: (STATES.index(one.state), one.name, one.repository))
        builds = risks.holdings.builds
        self.artifacts = sorted({b.artifact for b in builds if b.artifact and risks.unmended(b.commit)})

    def _lines(self, tags: list[Tagged]) -> list[Line]:
        by_repository = defaultdict(list)
        for tag in tags:
            by_repository[tag.repository].append(tag)
        lines = []
        for repository, own in sorted(by_repository.items()):
            releases = [Release(tag.name, tag.commit, self.risks.state_of(tag.commit)) for tag in own]
            at_risk = [release for release in releases if release.state != CLEAR]
            whole = {tag.commit for tag in own if tag.is_whole}
            mended = (r for r in releases if r.state == CLEAR and r.commit in whole and self._has_fix(r.commit))
            lines.append(Line(repository, at_risk, next(mended, None)))
        return lines

    def _has_fix(self, commit: str) -> bool:
        holdings = self.risks.holdings
        return any(holdings.inside(commit) & holdings.exactly(fix) for fix in self.risks.fixed)

    def _state(self, deployed: Deployed) -> str:
        state = self.risks.state_of(*deployed.shipped)
        if state != CLEAR:
            return state
        has_fix = any(map(self._has_fix, deployed.shipped))
        lost = self._lost_unremediated if has_fix else self._lost
        may_hold_lost = any(self.tracer.may_hold_lost(deployed, commit) for commit in lost)
        return UNKNOWN if may_hold_lost or any(map(deployed.could_hold, self._origins)) else CLEAR

    def _environment(self, timeline: list[Deployed]) -> Environment | None:
        """None if the incident has nothing to do with it."""
        states = [(deployed, self._state(deployed)) for deployed in timeline]
        now, state = states[0]
        exposed = [place for place, (_, then) in enumerate(states) if then in (EXPOSED, POSSIBLE)]
        if state == CLEAR and not exposed and now.repository not in self._repositories:
            return None
        found = Environment(
            now.environment, now.service, now.repository, state, now.subject, now.name, now.commits, now.at
        )
        if exposed:
            latest = exposed[0]
            # Only a deployment that is known to be clear ends an exposure.
            earlier = takewhile(lambda pair: pair[1] != CLEAR, states[latest:])
            found.exposed_since = min(deployed.at for deployed, then in earlier if then != UNKNOWN)
            found.exposed_until = min((one.at for one, then in states[:latest] if then == CLEAR), default=None)
            found.first_exposed_at = timeline[exposed[-1]].at
        return found

    def as_json(self) -> dict[str, object]:
        parts = {"environments": self.environments, "releases": self.lines, "artifacts": self.artifacts}
        return msgspec.to_builtins(parts | {"gaps": self.gaps})
