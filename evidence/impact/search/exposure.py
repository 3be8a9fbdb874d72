"""A result summed up: counts, exposure over time, and a graph from the component through sessions to subjects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import NamedTuple

from django.urls import reverse

from evidence.impact.search.classify import AFFECTED
from evidence.impact.search.hits import HitDetails, Search
from evidence.records.models import Log

# The page sums up only this many of the newest subjects and logs, and says so.
MOST_SUMMED = 5000
MOST_BARS, CHART_WIDTH, CHART_HEIGHT = 60, 600, 80
GRAPHED, ROW_HEIGHT, COLUMN_WIDTH, NODE_WIDTH = 12, 44, 290, 220
LEADING = 6


class Bar(NamedTuple):
    start: date
    end: date
    affected: int
    possible: int
    x: float
    width: float
    # Measured from the top: where the possible hits begin, and where the affected ones do.
    top: float
    middle: float

    @property
    def possible_height(self) -> float:
        return round(self.middle - self.top, 1)

    @property
    def affected_height(self) -> float:
        return round(CHART_HEIGHT - self.middle, 1)


@dataclass
class Exposure:
    statuses: Counter[str] = field(default_factory=Counter)
    # The statuses of the subjects that an incident would stop at the gate.
    at_gate: Counter[str] = field(default_factory=Counter)
    days: Counter[tuple[date, bool]] = field(default_factory=Counter)
    repositories: Counter[str] = field(default_factory=Counter)
    owners: Counter[str] = field(default_factory=Counter)
    sessions: int = 0
    without_subject: int = 0
    # If the search was not read to its end: how far back it was read.
    back_to: datetime | None = None

    @property
    def leading_repositories(self) -> list[tuple[str, int]]:
        return self.repositories.most_common(LEADING)

    @property
    def leading_owners(self) -> list[tuple[str, int]]:
        return self.owners.most_common(LEADING)

    @property
    def first_day(self) -> date:
        return min(self.days)[0]

    @property
    def last_day(self) -> date:
        return max(self.days)[0]

    @property
    def days_per_bar(self) -> int:
        return (self.last_day - self.first_day).days // MOST_BARS + 1

    @property
    def bars(self) -> list[Bar]:
        first, step = self.first_day, self.days_per_bar
        counts: Counter[tuple[int, bool]] = Counter()
        for (day, is_affected), count in self.days.items():
            counts[(day - first).days // step, is_affected] += count
        slots = sorted({slot for slot, _ in counts})
        scale = CHART_HEIGHT / max(counts[slot, True] + counts[slot, False] for slot in slots)
        pitch = CHART_WIDTH / (slots[-1] + 1)
        width, bars = min(pitch * 0.8, 24), []
        for slot in slots:
            start, affected, possible = first + timedelta(slot * step), counts[slot, True], counts[slot, False]
            middle = CHART_HEIGHT - affected * scale
            shape = (slot * pitch + (pitch - width) / 2, width, middle - possible * scale, middle)
            bars.append(Bar(start, start + timedelta(step - 1), affected, possible, *(round(n, 1) for n in shape)))
        return bars


def exposure(search: Search) -> Exposure:
    hits, rest = search.page(MOST_SUMMED, effort=MOST_SUMMED)
    found, logs = Exposure(back_to=rest and rest.at), set()
    for hit in hits:
        found.statuses[hit.status] += 1
        found.days[hit.ended_at.date(), hit.status == AFFECTED] += 1
        found.repositories[hit.repository] += 1
        found.owners[hit.owner] += 1
        found.without_subject += not hit.subject
        if gravest := next((reason for reason in hit.reasons if reason.verified or reason.in_child), None):
            found.at_gate[gravest.status] += 1
        logs.update(hit.logs)
    del found.repositories[""], found.owners[""]
    found.sessions = Log.objects.of(search.workspace).filter(digest__among=logs).values("session").distinct().count()
    return found


class Node(NamedTuple):
    x: int
    y: int
    label: str
    detail: str
    url: str


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[str]
    height: int


def graph(name: str, followed: Sequence[HitDetails]) -> Graph:
    nodes: dict[str, Node] = {"": Node(0, 0, name, "", "")}
    edges, row = [], 0

    def place(key: str, column: int, label: str, detail: str, url_name: str, source: str) -> None:
        nonlocal row
        if key not in nodes:
            while any((node.x, node.y) == (column * COLUMN_WIDTH, row * ROW_HEIGHT) for node in nodes.values()):
                row += 1
            url = reverse(url_name, args=[key.partition(" ")[2]])
            nodes[key] = Node(column * COLUMN_WIDTH, row * ROW_HEIGHT, label, detail, url)
        start, end = nodes[source], nodes[key]
        x, y, to_y = start.x + NODE_WIDTH, start.y + 19, end.y + 19
        if start.x == end.x:  # two logs of one session, in the same column
            edges.append(f"M{start.x} {y} C{start.x - 24} {y} {start.x - 24} {to_y} {start.x} {to_y}")
        else:
            edges.append(f"M{x} {y} C{x + 35} {y} {end.x - 35} {to_y} {end.x} {to_y}")

    for entry in followed[:GRAPHED]:
        hit = entry.hit
        row = max(node.y for node in nodes.values()) // ROW_HEIGHT + (len(nodes) > 1)
        sources = [f"log {log.digest}" for log in entry.logs[:4]]
        for key, log in zip(sources, entry.logs, strict=False):
            place(key, 1, f"Session {log.digest[:10]}", log.state if hit.subject else "no commit", "session", "")
        for source in (sources or [""]) if hit.subject else ():
            label = entry.title or f"Subject {str(hit.subject)[:10]}"
            place(f"subject {hit.subject}", 2, label, f"{str(hit.subject)[:10]} · {hit.status}", "subject", source)
        for relative in entry.relatives[:4]:
            key = f"log {relative.log.digest}"
            place(key, 1, f"Log {relative.log.digest[:10]}", relative.label.lower(), "session", sources[0])
            for subject in relative.subjects[:2]:
                detail = f"{subject.value[:10]} · of the same session"
                place(f"subject {subject.value}", 2, subject.title or "Subject", detail, "subject", key)
    return Graph(list(nodes.values()), edges, max(node.y for node in nodes.values()) + ROW_HEIGHT)
