"""A subject's graph: what it holds, what is folded away, and where each node is drawn."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import urlencode

from django.db.models import prefetch_related_objects
from django.urls import reverse

from apeportal.core.text import printable
from apeportal.web.templatetags.portal import ICONS, TONES
from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind, Use
from evidence.formats.statements import PORTAL_PREFIX, EvidenceKind
from evidence.formats.values import mapping, text
from evidence.records.models import Log, Statement, Subject
from evidence.records.selectors import KIND_LABELS, Dossier, components_by_id, dossiers, grouped
from evidence.records.sessions import recording_key
from evidence.records.uncited import uncited_logs

# Higher packages add a state to sessions: each gives (word, tone) by log digest.
BADGES: list[Callable[[Dossier], dict[str, tuple[str, str]]]] = []
MOST_SHOWN = {"sign-offs": 4, "evidence": 6, "sessions": 8, "components": 14}
MOST_VERDICTS = 3
# A subagent that makes the commit itself starts just after the last event of the log that the commit cites.
SPAWN_TIME = timedelta(minutes=1)
URGENCY = {"bad": 0, "warn": 1, "good": 2, "quiet": 2}


@dataclass(eq=False)
class Node:
    kind: str
    title: str
    url: str
    state: str
    tone: str = ""
    detail: str = ""
    badges: list[tuple[str, str]] = field(default_factory=list)
    parent: "Node | None" = None  # the session that this one is drawn under
    sources: list["Node"] = field(default_factory=list)  # the nodes that have an edge to this one

    def __post_init__(self) -> None:
        self.tone = self.tone or TONES.get(self.state.lower(), "quiet")
        self.title, self.detail, self.state = printable(self.title), printable(self.detail), printable(self.state)

    @property
    def urgency(self) -> int:
        return min(URGENCY[tone] for tone in (self.tone, *(tone for _, tone in self.badges)))

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent


def _statement_node(statement: Statement) -> Node:
    url, predicate = statement.envelopes.all()[0].get_absolute_url(), statement.claims.predicate
    title = statement.process_type or statement.predicate_type.removeprefix(PORTAL_PREFIX).removeprefix("https://")
    node = Node("evidence", title or statement.kind, url, statement.trust, detail=statement.result.lower())
    if statement.kind == EvidenceKind.SIGN_OFF:
        who, said = text(mapping(predicate.get("reviewer")).get("name")), text(predicate.get("decision"))
        said = {"approve": "approved", "reject": "rejected"}.get(said, said)
        return Node("sign-off", "Sign-off", url, said if statement.verified else statement.trust, detail=who)
    if statement.kind == EvidenceKind.ALIGNMENT:
        return Node("alignment", "Alignment", url, statement.result.lower() if statement.verified else statement.trust)
    if TONES.get(node.detail) == "bad":
        node.badges, node.detail = [(node.detail, "bad")], ""
    return node


class Graph:
    """`opened` names the groups that are not to be folded."""

    def __init__(self, workspace: Workspace, dossier: Dossier, opened: Collection[str] = ()) -> None:
        self.workspace, self.dossier, self.opened = workspace, dossier, {*opened} & {*MOST_SHOWN}
        prefetch_related_objects(dossier.evidence, "envelopes")
        subject = dossier.subject
        self.about_logs = dict(dossier.about_logs)
        self.stand_ins: dict[Node, Node] = {}
        self.bases = self._bases()
        self.root = self._subject_node(subject, "Commit" if subject.resource.is_commit else "Subject")
        self.root.kind, self.root.sources = "subject", list(self.bases)
        statements = {statement: _statement_node(statement) for statement in dossier.statements}
        for node in statements.values():
            node.sources = [self.root]
        self.logs = self._sessions(statements)
        self.verdicts = {node: self._verdicts(log, node) for log, node in self.logs.items()}
        self.sign_offs = self._fold("sign-offs", [n for n in reversed(statements.values()) if n.kind == "sign-off"])
        self.evidence = self._fold("evidence", [node for node in statements.values() if node.kind != "sign-off"])
        self.sessions = self._with_alignment(self._fold("sessions", self._as_tree()))
        self.components = self._fold("components", self._components())
        self._reroute()

    @property
    def nodes(self) -> list[Node]:
        return [*self.bases, self.root, *self.sign_offs, *self.evidence, *self.sessions, *self.components]

    @staticmethod
    def _subject_node(subject: Subject, name: str) -> Node:
        state, url = "verified" if subject.verified else "unverified", subject.get_absolute_url()
        return Node("base", f"{name} {subject.value[:10]}", url, state, detail=subject.repository.rpartition("/")[2])

    def _bases(self) -> list[Node]:
        stated = sorted(self.dossier.statements, key=lambda statement: not statement.verified)
        values = [base.value for statement in stated if (base := statement.claims.base_commit) and base.value]
        if not values:
            return []
        if known := Subject.objects.of(self.workspace).filter(value=values[0]).first():
            return [self._subject_node(known, "Base")]
        return [Node("base", f"Base {values[0][:10]}", f"{reverse('subjects')}?q={values[0]}", "no evidence")]

    def _uncited(self) -> list[Log]:
        """Of the sessions' other logs that had begun when the work ended, the longest snapshot of each."""
        processes = [statement for statement in self.dossier.statements if statement.kind == EvidenceKind.PROCESS]
        logs = uncited_logs(self.workspace, processes).order_by("size", "pk")
        ends = [statement.ended_at for statement in processes if statement.ended_at]
        ends += [log.ended_at for log in self.dossier.logs if log.ended_at]
        if ends:
            logs = logs.exclude(started_at__gt=max(ends) + SPAWN_TIME)
        longest = {(log.session_id, recording_key(log)): log for log in logs}
        for log in self.dossier.logs:
            longest.pop((log.session_id, recording_key(log)), None)
        return sorted(longest.values(), key=lambda log: log.started_at or log.dated_at)

    def _sessions(self, statements: dict[Statement, Node]) -> dict[Log, Node]:
        """The cited logs, and the rest of their sessions."""
        cited = set(self.dossier.logs)
        logs = self.dossier.logs + self._uncited()
        if uncited := [log.digest for log in logs if log not in cited]:
            judged = dossiers(self.workspace, list(Subject.objects.of(self.workspace).filter(value__in=uncited)))
            self.about_logs |= {one.subject.value: one.statements for one in judged}
            prefetch_related_objects([statement for one in judged for statement in one.statements], "envelopes")
        badges, nodes = [given(self.dossier) for given in BADGES], {}
        for log in logs:
            title = f"{'Subagent' if log.parent_id else 'Session'} {log.digest[:10]}"
            nodes[log] = node = Node("session", title, log.get_absolute_url(), log.shown_state)
            node.detail = f"{log.events:,} event{'s' * (log.events != 1)}" if log.received_at else ""
            node.badges = [badge[log.digest] for badge in badges if log.digest in badge]
            node.badges += [("partly unreadable", "warn")] * bool(log.unreadable_records)
            node.badges += [("not cited", "warn")] * (log not in cited)
        for statement, its_logs in self.dossier.citations.items():
            for log in its_logs:
                nodes[log].sources.append(statements[statement])
        return nodes

    def _as_tree(self) -> list[Node]:
        by_id = {log.claimed_id: node for log, node in reversed(self.logs.items()) if log.claimed_id}
        below: dict[Node | None, list[Node]] = defaultdict(list)
        for log, node in self.logs.items():
            # An uncited hook log or transcript is drawn under the cited log of the same agent.
            above = log.parent_id or ("" if node.sources else log.claimed_id)
            if (parent := by_id.get(above)) and node not in parent.lineage():
                node.parent = parent
            below[node.parent].append(node)
        ordered, pending = [], below[None][::-1]
        while pending:
            ordered.append(node := pending.pop())
            pending += below[node][::-1]
            cited_above = [source for above in node.lineage() if above is not node for source in above.sources]
            node.sources = [source for source in node.sources if source not in cited_above]
        return ordered

    def _verdicts(self, log: Log, session: Node) -> list[Node]:
        about = self.about_logs.get(log.digest, [])
        nodes = [
            _statement_node(statement) for statement in reversed(about) if statement.kind == EvidenceKind.ALIGNMENT
        ]
        for node in nodes:
            node.parent = session
        return sorted(nodes, key=lambda node: node.urgency)

    def _with_alignment(self, sessions: list[Node]) -> list[Node]:
        nodes = []
        for session in sessions:
            verdicts = list(self.verdicts.get(session, ()))
            if len(verdicts) > MOST_VERDICTS and "sessions" not in self.opened:
                verdicts[MOST_VERDICTS - 1 :] = [self._stand_in("sessions", verdicts[MOST_VERDICTS - 1 :], "verdicts")]
                verdicts[-1].parent = session
            nodes += [session, *verdicts]
        return nodes

    def _components(self) -> list[Node]:
        found = components_by_id(self.workspace, (pk for log in self.logs for pk in log.components))
        users = defaultdict(list)
        for log, node in self.logs.items():
            for component in (found[pk] for pk in log.components if pk in found):
                users[component.kind, component.key, component.version].append(node)
        return [
            Node(
                "component",
                f"{c.name} {c.version}".strip(),
                f"{reverse('impact')}?{urlencode({c.kind: c.name})}",
                c.use,
                "quiet",
                KIND_LABELS[Kind(c.kind)],
                sources=users[c.kind, c.key, c.version] + (users[c.kind, c.key, ""] if c.version else []),
            )
            for _, group in grouped(found.values())
            for c in sorted(group, key=lambda c: c.use != Use.USED)
        ]

    def _weight(self, node: Node) -> int:
        return min(one.urgency for one in (node, *self.verdicts.get(node, ())))

    def _stand_in(self, group: str, hidden: list[Node], noun: str = "") -> Node:
        """One node for many. It takes the state of the worst."""
        states = Counter(
            state
            for node in hidden
            for one in (node, *self.verdicts.get(node, ()))
            for state in ((one.state, one.tone), *one.badges)
        )
        troubles = sorted((state for state in states if URGENCY[state[1]] < 2), key=lambda state: URGENCY[state[1]])
        (word, tone), *others = troubles or [state for state, _ in states.most_common()]
        query = urlencode({"open": sorted({*self.opened, group})}, doseq=True)
        url = f"{reverse('graph-page', args=[self.dossier.subject.value])}?{query}"
        node = Node("folded", f"{len(hidden):,} more {noun or group}", url, f"{states[word, tone]:,} {word}", tone)
        node.badges = [(f"{states[state]:,} {state[0]}", state[1]) for state in others]
        self.stand_ins |= dict.fromkeys(hidden, node)
        return node

    def _fold(self, group: str, nodes: list[Node]) -> list[Node]:
        """Keeps those that most need a look."""
        most = MOST_SHOWN[group]
        if group in self.opened or len(nodes) <= most + 1:
            return nodes
        kept: set[Node] = set()
        for node in sorted(nodes, key=self._weight):
            if len(kept | (line := set(node.lineage()))) <= most:
                kept |= line
        hidden = [node for node in nodes if node not in kept]
        stand_in = self._stand_in(group, hidden)
        stand_in.sources = [source for node in hidden for above in node.lineage() for source in above.sources]
        return [*(node for node in nodes if node in kept), stand_in]

    def _reroute(self) -> None:
        for node in self.nodes:
            node.sources = list(dict.fromkeys(self.stand_ins.get(source, source) for source in node.sources))


# Each column's heading and width.
COLUMNS = (("Subject", 164), ("Evidence", 160), ("Sessions", 200), ("Components", 196))
MARGIN, TOP, GUTTER, GAP, INDENT, DEEPEST_INDENT = 12, 34, 34, 10, 16, 3
HEIGHT, SLIM_HEIGHT, LINE = 48, 24, 17
PADDING, CHARACTER = 10, 6.7


def _fitted(words: str, width: float) -> str:
    """Shortened in the middle, since names of models and tools differ at their ends."""
    most = max(int(width / CHARACTER), 3)
    start = most // 3
    return words if len(words) <= most else f"{words[:start]}…{words[start + 1 - most :]}"


class Line(NamedTuple):
    y: int
    words: str
    tone: str
    aside: str


@dataclass(eq=False)
class Box:
    number: int
    node: Node
    x: int
    y: int
    width: int

    @property
    def slim(self) -> bool:
        return self.node.kind in ("component", "alignment")

    @property
    def height(self) -> int:
        return SLIM_HEIGHT if self.slim else HEIGHT + LINE * len(self.node.badges)

    @property
    def middle(self) -> int:
        return self.y + (SLIM_HEIGHT if self.slim else HEIGHT) // 2

    @property
    def corner(self) -> str:
        """What a slim box says at its right edge."""
        node = self.node
        if node.kind == "component":
            return node.detail.replace("server", "").strip() if node.state == "used" else node.state
        return _fitted(f"{ICONS[node.tone]} {node.state}", self.width / 2) if self.slim else ""

    @property
    def title(self) -> str:
        return _fitted(self.node.title, self.width - 2 * PADDING - len(self.corner) * CHARACTER)

    @property
    def lines(self) -> list[Line]:
        node, room = self.node, self.width - PADDING
        aside = _fitted(node.detail, room - (len(node.state) + 2) * CHARACTER) if node.detail else ""
        return [
            Line(37 + LINE * number, _fitted(f"{ICONS[tone]} {word}", room), tone, "" if number else aside)
            for number, (word, tone) in enumerate([(node.state, node.tone), *node.badges])
        ]


class Edge(NamedTuple):
    start: int
    end: int
    path: str
    style: str


def _edge(start: Box, end: Box) -> Edge:
    if end.node.parent is start.node:
        path = f"M{start.x + INDENT // 2} {start.y + start.height}V{end.middle}H{end.x}"
    elif start.x == end.x:
        path = f"M{start.x + start.width // 2} {start.y + start.height}V{end.y}"
    else:
        x, bend = start.x + start.width, start.x + start.width + GUTTER // 2
        path = f"M{x} {start.middle}C{bend} {start.middle} {bend} {end.middle} {end.x} {end.middle}"
    return Edge(start.number, end.number, path, end.node.kind)


class Layout:
    def __init__(self, graph: Graph) -> None:
        stacks = ([*graph.bases, graph.root, *graph.sign_offs], graph.evidence, graph.sessions, graph.components)
        self.boxes: list[Box] = []
        self.headings: list[tuple[int, str]] = []
        x = MARGIN
        for (heading, width), nodes in zip(COLUMNS, stacks, strict=True):
            if nodes:
                self.headings.append((x, heading))
                self._stack(nodes, x, width, 2 * GAP if nodes is stacks[0] else GAP)
                x += width + GUTTER
        self.width, self.height = x - GUTTER + MARGIN, max(box.y + box.height for box in self.boxes) + MARGIN
        placed = {box.node: box for box in self.boxes}
        self.edges = [
            _edge(placed[source], box)
            for box in self.boxes
            for source in (*box.node.sources, box.node.parent)
            if source
        ]

    def _stack(self, nodes: list[Node], x: int, width: int, gap: int) -> None:
        y = TOP
        for node in nodes:
            indent = INDENT * min(sum(1 for _ in node.lineage()) - 1, DEEPEST_INDENT)
            self.boxes.append(box := Box(len(self.boxes), node, x + indent, y, width - indent))
            box.y += 0 if y == TOP else gap // 2 if box.slim else gap
            y = box.y + box.height
