"""Draws a graph as columns of boxes, for `explorer/drawing.svg`. A commit's page and impact search both use it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from django.template.loader import render_to_string

from apeportal.core.text import printable
from apeportal.web.templatetags.portal import ICONS, TONES, shown

# By tone. The lowest most needs a look.
URGENCY = {"bad": 0, "warn": 1, "good": 2, "quiet": 2}
NOT_XML = re.compile("[\ufffe\uffff]")
DEEPEST_INDENT = 3

# In pixels.
MARGIN = 12
TOP = 34
GUTTER = 34
GAP = 10
INDENT = 16
HEIGHT = 48
SLIM_HEIGHT = 24
LINE_HEIGHT = 17
PADDING = 10
CHARACTER_WIDTH = 6.7
BOLD_WIDTH = 7.4

# A word and its tone.
Badge = tuple[str, str]


@dataclass(eq=False)
class Node:
    kind: str
    title: str
    url: str  # empty if it has no page
    state: str
    tone: str = ""
    detail: str = ""
    badges: list[Badge] = field(default_factory=list)
    parent: "Node | None" = None  # the session that this one is drawn under
    sources: list["Node"] = field(default_factory=list)  # the nodes that have an edge to this one

    def __post_init__(self) -> None:
        self.tone = self.tone or TONES.get(self.state.lower(), "quiet")
        self.title = printable(self.title)
        self.detail = printable(self.detail)
        self.state = printable(self.state)

    @property
    def urgency(self) -> int:
        return min(URGENCY[tone] for tone in (self.tone, *(tone for _, tone in self.badges)))

    def lineage(self) -> Iterator["Node"]:
        """This node, its parent, and so on upward."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def inherited_sources(self) -> list["Node"]:
        """The sources of this node and of those above it."""
        return list(chain.from_iterable(node.sources for node in self.lineage()))


class Column(NamedTuple):
    heading: str
    width: int
    nodes: list[Node]
    gap: int = GAP


def _fitted(words: str, width: float, character_width: float = CHARACTER_WIDTH) -> str:
    """The words, shortened to this width. A name loses its middle, since models and tools differ at their ends."""
    most = max(int(width / character_width), 3)
    if len(words) <= most:
        return words
    if words.count(" ") > 2:
        return f"{words[: most - 1].rstrip()}…"
    start = most // 3
    return f"{words[:start]}…{words[start + 1 - most :]}"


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
        return SLIM_HEIGHT if self.slim else HEIGHT + LINE_HEIGHT * len(self.node.badges)

    @property
    def middle(self) -> int:
        return self.y + (SLIM_HEIGHT if self.slim else HEIGHT) // 2

    @property
    def corner(self) -> str:
        """What a slim box says at its right edge."""
        node = self.node
        if node.kind == "component":
            return node.detail.replace("server", "").strip() if node.state == "used" else node.state
        return _fitted(f"{ICONS[node.tone]} {shown(node.state)}", self.width / 2) if self.slim else ""

    @property
    def title(self) -> str:
        corner = len(self.corner) + 1 if self.corner else 0
        return _fitted(self.node.title, self.width - 2 * PADDING - corner * CHARACTER_WIDTH, BOLD_WIDTH)

    @property
    def lines(self) -> list[Line]:
        node = self.node
        room = self.width - PADDING
        aside = _fitted(node.detail, room - (len(shown(node.state)) + 2) * CHARACTER_WIDTH) if node.detail else ""
        return [
            Line(
                37 + LINE_HEIGHT * number, _fitted(f"{ICONS[tone]} {shown(word)}", room), tone, "" if number else aside
            )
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
        x = start.x + start.width
        bend = x + GUTTER // 2
        path = f"M{x} {start.middle}C{bend} {start.middle} {bend} {end.middle} {end.x} {end.middle}"
    return Edge(start.number, end.number, path, end.node.kind)


class Layout:
    """Stacks each column's nodes from the top. An empty column is left out."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.boxes: list[Box] = []
        self.headings: list[tuple[int, str]] = []
        x = MARGIN
        for column in columns:
            if column.nodes:
                self.headings.append((x, column.heading))
                self._stack(column, x)
                x += column.width + GUTTER
        self.width = x - GUTTER + MARGIN
        self.height = max(box.y + box.height for box in self.boxes) + MARGIN

        box_of = {box.node: box for box in self.boxes}
        self.edges: list[Edge] = []
        for box in self.boxes:
            self.edges += [_edge(box_of[source], box) for source in box.node.sources]
            if box.node.parent:
                self.edges.append(_edge(box_of[box.node.parent], box))

    def _stack(self, column: Column, x: int) -> None:
        y = TOP
        for number, node in enumerate(column.nodes):
            depth = len(list(node.lineage())) - 1
            indent = INDENT * min(depth, DEEPEST_INDENT)
            box = Box(len(self.boxes), node, x + indent, y, column.width - indent)
            if number:
                box.y += column.gap // 2 if box.slim else column.gap
            self.boxes.append(box)
            y = box.y + box.height

    def as_json(self, origin: str) -> bytes:
        """The nodes and edges as a file. `origin` makes the links absolute."""
        nodes = [
            {
                "id": box.number,
                "url": origin + box.node.url if box.node.url else None,
                "remarks": [word for word, _ in box.node.badges],
                "kind": box.node.kind,
                "title": box.node.title,
                "state": box.node.state,
                "detail": box.node.detail,
            }
            for box in self.boxes
        ]
        edges = [{"from": edge.start, "to": edge.end} for edge in self.edges]
        return json.dumps({"nodes": nodes, "edges": edges}, indent=2).encode()

    def as_svg(self, origin: str) -> bytes:
        drawing = render_to_string("explorer/drawing.svg", {"layout": self, "origin": origin})
        return NOT_XML.sub("\ufffd", drawing).strip().encode()
