"""Places for a graph's nodes and edges, in four columns."""

from dataclasses import dataclass
from typing import NamedTuple

from apeportal.web.templatetags.portal import ICONS
from evidence.explorer.graph import Graph, Node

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
