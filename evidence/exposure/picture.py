"""An incident's path as a drawing: component, commits, releases, artifacts and environments."""

import heapq

from django.urls import reverse
from django.utils.text import Truncator

from evidence.explorer.layout import Column, Layout, Node
from evidence.exposure.spread import (
    CLEAR,
    COMMITS_DRAWN,
    EXPOSED,
    POSSIBLE,
    UNKNOWN,
    Environment,
    Release,
    Spread,
    Suspect,
)
from evidence.impact.models import Incident, Triage
from evidence.impact.search.query import SELECTORS, Query
from evidence.impact.triage import UNTRIAGED
from evidence.records.models import Subject
from evidence.releases.models import Tag
from evidence.releases.whereabouts import MERGING

TONES = {EXPOSED: "bad", POSSIBLE: "warn", UNKNOWN: "warn", CLEAR: "good"}
# As a release or an artifact is said to be.
HOLDING = {EXPOSED: "affected", POSSIBLE: "possible", UNKNOWN: UNKNOWN, CLEAR: CLEAR}
LONGEST_TITLE = 23
MOST_REPOSITORIES = 4
MOST_ENVIRONMENTS = 10


def _more(count: int, noun: str, url: str) -> list[Node]:
    return [Node("folded", f"{count:,} more", url, noun if count == 1 else f"{noun}s")] if count > 0 else []


class Picture:
    """Draws what matters most, and counts the rest."""

    def __init__(self, incident: Incident, spread: Spread) -> None:
        self.incident = incident
        self.spread = spread
        self.holdings = spread.risks.holdings
        query = Query.stored(incident.search.query)
        url = f"{reverse('impact')}?{query.encoded}"
        self.component = Node("subject", query.name, url, SELECTORS[query.selector], "quiet", detail=query.versions)
        self.environments = spread.environments[:MOST_ENVIRONMENTS]
        self.commits = self._commit_nodes()
        # By commit and by digest.
        self.releases: dict[str, Node] = {}
        self.artifacts: dict[str, Node] = {}
        self.sizes = {tag.commit: tag.size for tag in self.holdings.tags}

    def _commit_nodes(self) -> dict[str, Node]:
        tracer = self.spread.tracer
        unmended = self.spread.risks.unmended(*(commit for one in self.environments for commit in one.commits))
        running = self.holdings.among(unmended)

        def rank(hit: Suspect) -> tuple[bool, ...]:
            is_cleared = hit.triage == Triage.State.CLEARED
            return is_cleared, hit.commit not in running, hit.commit not in tracer.known_merged

        drawn = heapq.nsmallest(COMMITS_DRAWN, self.spread.risks.hits, key=rank)
        subjects = list(Subject.objects.of(self.incident.workspace).filter(value__in=[hit.commit for hit in drawn]))
        Subject.share_titles(subjects)
        titles = {subject.value: subject.shown_title for subject in subjects}
        nodes = {}
        for hit in drawn:
            state = hit.status if hit.triage in (UNTRIAGED, Triage.State.INVESTIGATING) else hit.triage
            tone = {Triage.State.COMPROMISED.value: "bad", Triage.State.CLEARED.value: "good"}.get(state, "")
            url = reverse("subject", args=[hit.commit])
            title = Truncator(titles[hit.commit] or hit.commit[:10]).chars(LONGEST_TITLE)
            node = Node("commit", title, url, state, tone, hit.commit[:10])
            node.badges = [(MERGING[tracer.merged(hit.commit)], "quiet")]
            node.sources = [self.component]
            nodes[hit.commit] = node
        return nodes

    def _release(self, release: Release, repository: str, remark: str = "") -> Node:
        if release.commit not in self.releases:
            url = reverse("release", args=[release.commit])
            node = Node("release", release.name, url, HOLDING[release.state], TONES[release.state])
            node.detail = repository.rpartition("/")[2]
            unmended = self.spread.risks.unmended(release.commit)
            node.sources = [one for commit, one in self.commits.items() if self.holdings.of([commit]) & unmended]
            self.releases[release.commit] = node
        if remark:
            self.releases[release.commit].badges.append((remark, "quiet"))
        return self.releases[release.commit]

    def _what_runs(self, environment: Environment) -> list[Node]:
        is_artifact = environment.commits not in ([], [environment.subject])
        if environment.state == UNKNOWN and not is_artifact:
            return []
        tags = Tag.objects.of(self.incident.workspace).filter(commit__in=environment.commits).order_by("name")
        names = dict(tags.values_list("commit", "name"))
        releases = [
            self._release(Release(names.get(c, f"Untagged {c[:10]}"), c, environment.state), environment.repository)
            for c in environment.commits
        ]
        if not is_artifact:
            return releases
        digest = environment.subject
        state = environment.state
        name = environment.artifact.rpartition("/")[2] or digest[:10]
        node = Node("artifact", name, reverse("release", args=[digest]), HOLDING[state])
        node.tone = TONES[state]
        node.detail = digest[:10]
        node.sources = releases
        return [self.artifacts.setdefault(digest, node)]

    def _environment(self, environment: Environment) -> Node:
        title = " / ".join(filter(None, [environment.name, environment.service]))
        node = Node("environment", title, reverse("environments"), environment.state, TONES[environment.state])
        node.detail = environment.repository.rpartition("/")[2]
        if at := environment.exposed_until or environment.exposed_since:
            node.badges = [(f"since {at:%Y-%m-%d %H:%M}", "quiet")]
        node.sources = self._what_runs(environment)
        return node

    def layout(self) -> Layout:
        spread = self.spread
        for line in spread.lines[:MOST_REPOSITORIES]:
            if line.at_risk:
                self._release(line.at_risk[0], line.repository, "the first at risk")
                self._release(line.at_risk[-1], line.repository)
            if line.first_clear:
                self._release(line.first_clear, line.repository, "the first that is clear")
        environments = [self._environment(environment) for environment in self.environments]
        releases = sorted(self.releases.items(), key=lambda pair: (pair[1].detail, self.sizes.get(pair[0], 0)))
        undrawn = sum(release.commit not in self.releases for line in spread.lines for release in line.at_risk)
        page = self.incident.get_absolute_url()
        of_incident = f"?incident={self.incident.pk}"
        more_artifacts = len(set(spread.artifacts) - self.artifacts.keys())
        columns = {
            "Commits": [*self.commits.values(), *_more(spread.commit_count - len(self.commits), "commit", page)],
            "Releases": [
                *(node for _, node in releases),
                *_more(undrawn, "release", reverse("releases") + of_incident),
            ],
            "Artifacts": [
                *self.artifacts.values(),
                *_more(more_artifacts, "artifact", reverse("artifacts") + of_incident),
            ],
            "Environments": [
                *environments,
                *_more(len(spread.environments) - len(environments), "environment", reverse("environments")),
            ],
        }
        first = Column("Component", 160, [self.component])
        return Layout([first, *(Column(heading, 196, nodes) for heading, nodes in columns.items())])
