"""The graph from a commit to its evidence, sessions and components, with long groups folded into one node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import timedelta
from itertools import chain
from urllib.parse import urlencode

from django.db.models import prefetch_related_objects
from django.template.defaultfilters import pluralize
from django.urls import reverse

from apeportal.web.templatetags.portal import TONES, shown
from apeportal.workspaces.models import Workspace
from evidence.explorer.commit_marks import SPAWN_TIME
from evidence.explorer.layout import GAP, URGENCY, Badge, Column, Node
from evidence.formats.components import Kind, Use
from evidence.formats.statements import PORTAL_PREFIX, EvidenceKind
from evidence.formats.values import mapping, text
from evidence.records.models import Log, Statement, Subject
from evidence.records.selectors import KIND_LABELS, Dossier, components_by_id, dossiers, grouped
from evidence.records.sessions import recording_key
from evidence.records.uncited import uncited_logs

# By group. Any more nodes are folded into one.
MOST_SHOWN = {"sign-offs": 4, "evidence": 6, "sessions": 8, "components": 14}
MOST_VERDICTS = 3


def _statement_node(statement: Statement) -> Node:
    url = statement.envelopes.all()[0].get_absolute_url()
    predicate = statement.claims.predicate
    title = statement.process_type or statement.predicate_type.removeprefix(PORTAL_PREFIX).removeprefix("https://")
    node = Node("evidence", title or statement.kind, url, statement.trust, detail=statement.result.lower())
    if statement.kind == EvidenceKind.SIGN_OFF:
        who = text(mapping(predicate.get("reviewer")).get("name"))
        said = text(predicate.get("decision"))
        said = {"approve": "approved", "reject": "rejected"}.get(said, said)
        return Node("sign-off", "Sign-off", url, said if statement.verified else statement.trust, detail=who)
    if statement.kind == EvidenceKind.ALIGNMENT:
        return Node("alignment", "Alignment", url, statement.result.lower() if statement.verified else statement.trust)
    if TONES.get(node.detail) == "bad":
        node.badges = [(node.detail, "bad")]
        node.detail = ""
    return node


def _in_chain(statements: Mapping[Statement, Node], lapses: Mapping[str, str]) -> list[Node]:
    """The sign-offs, numbered, with the latest first. Only one that stands keeps its colour."""
    numbers = {digest: number for number, digest in enumerate(lapses, 1)}
    sign_offs = [statement for statement, node in statements.items() if node.kind == "sign-off"]
    sign_offs.sort(key=lambda statement: numbers.get(statement.digest, 0), reverse=True)
    for statement in sign_offs:
        node = statements[statement]
        if len(numbers) > 1 and statement.digest in numbers:
            node.title += f" {numbers[statement.digest]} of {len(numbers)}"
        if statement.verified and (lapse := lapses.get(statement.digest, "not counted")):
            node.detail = f"{node.state}, {node.detail}"
            node.state = lapse
            node.tone = "quiet"
    return [statements[statement] for statement in sign_offs]


class Graph:
    """`opened` names the groups that are not to be folded. `badges` are further states of sessions, by log digest.

    `lapses` has the digests of the sign-offs in their order, each with why it no longer stands, if it does not.
    """

    def __init__(
        self,
        workspace: Workspace,
        dossier: Dossier,
        opened: Collection[str],
        badges: Mapping[str, Badge],
        lapses: Mapping[str, str],
    ) -> None:
        self.workspace = workspace
        self.dossier = dossier
        self.opened = MOST_SHOWN.keys() & opened
        self.badges = badges
        prefetch_related_objects(dossier.evidence, "envelopes")
        subject = dossier.subject
        self.about_logs = dict(dossier.about_logs)
        # For each node that is folded away, the one that is drawn in its place.
        self.stand_ins: dict[Node, Node] = {}
        self.bases = self._bases()
        self.root = self._subject_node(subject, "Commit" if subject.resource.is_commit else "Item")
        self.root.kind = "subject"
        self.root.sources = list(self.bases)
        statements = {statement: _statement_node(statement) for statement in dossier.statements}
        for node in statements.values():
            node.sources = [self.root]
        self.logs = self._sessions(statements)
        self.verdicts = {node: self._verdicts(log, node) for log, node in self.logs.items()}
        self.sign_offs = self._fold("sign-offs", _in_chain(statements, lapses))
        self.evidence = self._fold("evidence", [node for node in statements.values() if node.kind != "sign-off"])
        self.sessions = self._with_alignment(self._fold("sessions", self._as_tree()))
        self.components = self._fold("components", self._components())
        self._reroute()

    @property
    def nodes(self) -> list[Node]:
        return [*self.bases, self.root, *self.sign_offs, *self.evidence, *self.sessions, *self.components]

    @property
    def columns(self) -> list[Column]:
        return [
            Column("Commit", 220, [*self.bases, self.root, *self.sign_offs], gap=2 * GAP),
            Column("Evidence", 160, self.evidence),
            Column("Sessions", 200, self.sessions),
            Column("Components", 196, self.components),
        ]

    @staticmethod
    def _subject_node(subject: Subject, name: str) -> Node:
        state = "verified" if subject.verified else "unverified"
        url = subject.get_absolute_url()
        return Node("base", f"{name} {subject.value[:10]}", url, state, detail=subject.repository.rpartition("/")[2])

    def _bases(self) -> list[Node]:
        """The commit that the work started from, if evidence names one."""
        stated = sorted(self.dossier.statements, key=lambda statement: not statement.verified)
        values = [base.value for statement in stated if (base := statement.claims.base_commit) and base.value]
        if not values:
            return []
        if known := Subject.objects.of(self.workspace).filter(value=values[0]).first():
            return [self._subject_node(known, "Base")]
        return [Node("base", f"Base {values[0][:10]}", "", "no evidence")]

    def _uncited(self) -> list[Log]:
        """Of the sessions' other logs that had begun when the work ended, the longest snapshot of each."""
        processes = [statement for statement in self.dossier.statements if statement.kind == EvidenceKind.PROCESS]
        logs = uncited_logs(self.workspace, processes).order_by("size", "pk")
        ends = [statement.ended_at for statement in processes if statement.ended_at]
        ends += [log.ended_at for log in self.dossier.logs if log.ended_at]
        # `attest` dates its statement no earlier than the commit, which a subagent that began later cannot have made.
        made = [statement.claims.created_at for statement in processes if statement.claims.change]
        if made and all(made):
            logs = logs.exclude(started_at__gt=max(filter(None, made)) + timedelta(seconds=1))
        elif ends:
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
            prefetch_related_objects(list(chain.from_iterable(one.statements for one in judged)), "envelopes")
        nodes = {}
        for log in logs:
            title = f"{'Subagent' if log.parent_id else 'Session'} {log.digest[:10]}"
            node = Node("session", title, log.get_absolute_url(), log.shown_state)
            node.detail = f"{log.events:,} event{pluralize(log.events)}" if log.received_at else ""
            if log.digest in self.badges:
                node.badges.append(self.badges[log.digest])
            if log.unreadable_records:
                node.badges.append(("partly unreadable", "warn"))
            if log not in cited:
                node.badges.append(("not cited", "warn"))
            nodes[log] = node
        for statement, its_logs in self.dossier.citations.items():
            for log in its_logs:
                nodes[log].sources.append(statements[statement])
        return nodes

    def _as_tree(self) -> list[Node]:
        """The sessions, each subagent after its parent. An edge that reaches the parent is not repeated below it."""
        by_id = {log.claimed_id: node for log, node in reversed(self.logs.items()) if log.claimed_id}
        below: dict[Node | None, list[Node]] = defaultdict(list)
        for log, node in self.logs.items():
            # An uncited hook log or transcript is drawn under the cited log of the same agent.
            above = log.parent_id or ("" if node.sources else log.claimed_id)
            if (parent := by_id.get(above)) and node not in parent.lineage():
                node.parent = parent
            below[node.parent].append(node)
        ordered = []
        pending = below[None][::-1]
        while pending:
            node = pending.pop()
            ordered.append(node)
            pending += below[node][::-1]
            cited_above = node.parent.inherited_sources() if node.parent else []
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
        found = components_by_id(self.workspace, chain.from_iterable(log.components for log in self.logs))
        users = defaultdict(list)
        for log, node in self.logs.items():
            for component in (found[pk] for pk in log.components if pk in found):
                users[component.kind, component.key, component.version].append(node)
        nodes = []
        for _, group in grouped(found.values()):
            for component in sorted(group, key=lambda component: component.use != Use.USED):
                title = f"{component.name} {component.version}".strip()
                url = f"{reverse('impact')}?{urlencode({component.kind: component.name})}"
                node = Node("component", title, url, component.use, "quiet", KIND_LABELS[Kind(component.kind)])
                node.sources += users[component.kind, component.key, component.version]
                if component.version:  # a log that gives no version may have used this one
                    node.sources += users[component.kind, component.key, ""]
                nodes.append(node)
        return nodes

    def _urgency_with_verdicts(self, node: Node) -> int:
        return min(one.urgency for one in (node, *self.verdicts.get(node, ())))

    def _stand_in(self, group: str, hidden: list[Node], noun: str = "") -> Node:
        """One node for many. It takes the state of the worst."""
        states: Counter[Badge] = Counter()
        for node in hidden:
            for one in (node, *self.verdicts.get(node, ())):
                states.update([(one.state, one.tone), *one.badges])
        troubles = sorted((state for state in states if URGENCY[state[1]] < 2), key=lambda state: URGENCY[state[1]])
        (word, tone), *others = troubles or [state for state, _ in states.most_common()]
        query = urlencode({"open": sorted({*self.opened, group})}, doseq=True)
        url = f"{reverse('graph-page', args=[self.dossier.subject.value])}?{query}"
        title = f"{len(hidden):,} more {noun or group}"
        node = Node("folded", title, url, f"{states[word, tone]:,} {shown(word)}", tone)
        node.badges = [(f"{states[state]:,} {shown(state[0])}", state[1]) for state in others]
        self.stand_ins |= dict.fromkeys(hidden, node)
        return node

    def _fold(self, group: str, nodes: list[Node]) -> list[Node]:
        """Keeps the nodes that most need a look, with their parents, and puts one node in place of the rest."""
        most = MOST_SHOWN[group]
        if group in self.opened or len(nodes) <= most + 1:
            return nodes
        kept: set[Node] = set()
        for node in sorted(nodes, key=self._urgency_with_verdicts):
            with_node = kept.union(node.lineage())
            if len(with_node) <= most:
                kept = with_node
        hidden = [node for node in nodes if node not in kept]
        stand_in = self._stand_in(group, hidden)
        for node in hidden:
            stand_in.sources += node.inherited_sources()
        return [*(node for node in nodes if node in kept), stand_in]

    def _reroute(self) -> None:
        """Edges from nodes that are folded away start at their stand-ins."""
        for node in self.nodes:
            node.sources = list(dict.fromkeys(self.stand_ins.get(source, source) for source in node.sources))
