"""A result summed up: counts, exposure over time, and a graph from the component through sessions to commits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from django.urls import reverse

from apeportal.web.charts import BarChart, Series
from apeportal.workspaces.models import Workspace
from evidence.explorer.layout import Column, Layout, Node
from evidence.formats.patterns import matches
from evidence.formats.statements import RUNTIME_EXECUTION
from evidence.impact.search.classify import AFFECTED, POSSIBLE
from evidence.impact.search.details import HitDetails
from evidence.impact.search.hits import Search
from evidence.impact.search.query import SELECTORS, Query
from evidence.records.models import Log, Subject
from evidence.runtime.models import Allowance

# The page sums up only this many of the newest subjects and logs, and says so.
MOST_SUMMED = 5000
# It names this many repositories and owners.
MOST_NAMED = 6
MOST_HITS_DRAWN = 12
# Of each hit, and of each other file of its sessions.
MOST_LOGS_DRAWN = 4
MOST_OTHER_COMMITS_DRAWN = 2


@dataclass
class Exposure:
    statuses: Counter[str] = field(default_factory=Counter)
    # The statuses of the subjects that an incident would stop at the gate.
    at_gate: Counter[str] = field(default_factory=Counter)
    repositories: Counter[str] = field(default_factory=Counter)
    owners: Counter[str] = field(default_factory=Counter)
    sessions: int = 0
    without_subject: int = 0
    # None if there are no hits.
    chart: BarChart | None = None
    # If the search was not read to its end: how far back it was read.
    back_to: datetime | None = None

    @property
    def leading_repositories(self) -> list[tuple[str, int]]:
        return self.repositories.most_common(MOST_NAMED)

    @property
    def leading_owners(self) -> list[tuple[str, int]]:
        return self.owners.most_common(MOST_NAMED)


def _at_no_gate(workspace: Workspace, subjects: list[int]) -> set[int]:
    """Those of the subjects for which only executions vouch, from a reporter that their gate does not allow."""
    reported = Subject.objects.of(workspace).filter(pk__in=subjects, process_type=RUNTIME_EXECUTION)
    allowances = list(Allowance.objects.of(workspace).values_list("reporter__username", "repository"))
    return {
        pk
        for pk, reporter, repository in reported.values_list("pk", "owner", "repository")
        if not any(name == reporter and matches(repository, [pattern]) for name, pattern in allowances)
    }


def exposure(search: Search) -> Exposure:
    hits, rest = search.page(MOST_SUMMED, effort=MOST_SUMMED)
    found = Exposure(back_to=rest.at if rest else None)
    by_day: dict[str, Counter[date]] = {AFFECTED: Counter(), POSSIBLE: Counter()}
    logs = set()
    at_no_gate = _at_no_gate(search.workspace, [hit.id for hit in hits if hit.subject])
    for hit in hits:
        found.statuses[hit.status] += 1
        by_day[hit.status][hit.ended_at.date()] += 1
        if hit.repository:
            found.repositories[hit.repository] += 1
        if hit.owner:
            found.owners[hit.owner] += 1
        if not hit.subject:
            found.without_subject += 1
        gravest = next((reason for reason in hit.reasons if reason.verified or reason.in_child), None)
        if gravest and hit.subject and hit.id not in at_no_gate:
            found.at_gate[gravest.status] += 1
        logs.update(hit.logs)
    found.sessions = Log.objects.of(search.workspace).filter(digest__among=logs).values("session").distinct().count()
    if days := [*by_day[AFFECTED], *by_day[POSSIBLE]]:
        affected = Series(AFFECTED, "bad", by_day[AFFECTED])
        possible = Series(POSSIBLE, "warn", by_day[POSSIBLE])
        found.chart = BarChart(min(days), max(days), affected, possible)
    return found


def _under_their_parents(nodes: list[Node]) -> list[Node]:
    place = {node: number for number, node in enumerate(nodes)}
    return sorted(nodes, key=lambda node: [place[above] for above in node.lineage()][::-1])


def hit_graph(query: Query, hits: Sequence[HitDetails]) -> Layout:
    """The first hits' sessions and commits, and the other files of those sessions with their own commits."""
    url = f"{reverse('impact')}?{query.encoded}"
    component = Node("subject", query.name, url, SELECTORS[query.selector], "quiet")
    # By digest, so that what several hits share is drawn once.
    logs: dict[str, Node] = {}
    commits: dict[str, Node] = {}
    statuses = {entry.hit.subject: entry.hit.status for entry in hits}

    def log_node(log: Log, name: str, detail: str, parent: Node | None = None) -> Node:
        node = Node("session", f"{name} {log.digest[:10]}", log.get_absolute_url(), log.state, detail=detail)
        node.parent = parent
        return logs.setdefault(log.digest, node)

    def commit_node(value: str, title: str) -> Node:
        state = statuses.get(value, "of the same session")
        node = Node(
            "commit", title or f"Commit {value[:10]}", reverse("subject", args=[value]), state, detail=value[:10]
        )
        return commits.setdefault(value, node)

    for entry in hits[:MOST_HITS_DRAWN]:
        hit = entry.hit
        sessions = [
            log_node(log, "Session", "" if hit.subject else "no commit") for log in entry.logs[:MOST_LOGS_DRAWN]
        ]
        for session in sessions:
            session.sources = [component]
        if hit.execution:
            url = reverse("execution", args=[hit.execution])
            logs[hit.execution] = Node("session", f"Execution {hit.execution[:8]}", url, "running", "quiet")
            logs[hit.execution].sources = [component]
        if hit.subject:
            commit_node(hit.subject, entry.title).sources += sessions or [component]
        for relative in entry.relatives[:MOST_LOGS_DRAWN]:
            log = log_node(relative.log, "Log", relative.label.lower(), parent=sessions[0])
            for subject in relative.subjects[:MOST_OTHER_COMMITS_DRAWN]:
                commit_node(subject.value, subject.shown_title).sources.append(log)
    return Layout(
        [
            Column("Component", 220, [component]),
            Column("Sessions", 250, _under_their_parents(list(logs.values()))),
            Column("Commits", 250, list(commits.values())),
        ]
    )
