"""The rows of the component catalogue that bear on a query, and how each does."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from fnmatch import translate
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
from django.db.models import Q

from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind, Use, mcp_parts, package_parts, plain
from evidence.formats.values import canonical, sha256
from evidence.formats.versions import Versions
from evidence.records.models import Component

MOST_NAMED = 50
# As Cursor begins a tool of a server that it does not name.
NAMELESS = "mcp:"


class VersionMatch(Enum):
    """Where a row's version lies, compared with the range that is asked for."""

    INSIDE = auto()
    OUTSIDE = auto()
    UNRECORDED = auto()
    UNREADABLE = auto()


class LabelLink(IntEnum):
    """How a server or harness is known to be the package that is asked for, weakest first."""

    # Only in the logs in which the collector recorded the package behind its label.
    ONLY_IF_RECORDED = auto()
    SUGGESTED = auto()
    CONFIRMED = auto()
    NOT_NEEDED = auto()


class Spelling(Enum):
    """How a tool's name tells its server. Some harnesses run the two names together, or leave the server out."""

    STATED = auto()
    # A guess, which is certain in a log that has the server connected.
    LIKELY = auto()
    # It could as well be a tool of the harness, so it counts only in such a log.
    WEAK = auto()
    # It counts only in such a log, and is certain if that has no other server.
    NAMELESS = auto()


def server_identity(label: str) -> str:
    return f"{Kind.MCP_SERVER}:{plain(label)}"


def tool_identity(server: str, tool: str) -> str:
    return f"{Kind.TOOL}:{plain(server)}/{plain(tool)}"


class CatalogueRow(NamedTuple):
    """The columns of a `Component` that a search needs."""

    pk: int
    kind: str
    name: str
    version: str
    use: str
    key: str

    @property
    def identity(self) -> str:
        """Rows of one identity share their versions within a log or a statement. Two installs of a package do not."""
        if self.kind == Kind.PACKAGE:
            _, _, label = package_parts(self.key)
            return server_identity(label) if label else str(self.pk)
        if self.kind == Kind.MCP_SERVER:
            return server_identity(self.key)
        if self.kind == Kind.TOOL and (parts := mcp_parts(self.key)):
            return tool_identity(*parts)
        return f"{self.kind}:{self.key}"

    @property
    def is_connected_server(self) -> bool:
        return self.kind == Kind.MCP_SERVER and self.use == Use.CONNECTED


class ComponentMatch(NamedTuple):
    """A row that bears on the query, and how."""

    row: CatalogueRow
    version_match: VersionMatch
    # The components that it is a use of, or gives the version or the package of.
    identities: tuple[str, ...]
    # False for a row that makes no hit by itself.
    can_hit: bool = True
    is_guess: bool = False
    link: LabelLink = LabelLink.NOT_NEEDED
    spelling: Spelling = Spelling.STATED
    # For a package that the collector recorded behind a server's label: whether it is the one that is asked for.
    is_behind_label: bool | None = None
    # For a package that was reached through a label: why it may not be the one that is meant.
    doubt: str = ""

    @property
    def strength(self) -> tuple[int, ...]:
        """Where a row matches in several ways, the strongest match counts."""
        is_stated = self.spelling == Spelling.STATED and not self.is_guess
        return self.can_hit, self.version_match != VersionMatch.OUTSIDE, not self.doubt, self.link, is_stated


class Gap(msgspec.Struct, frozen=True):
    """Something that a search could not resolve or read."""

    text: str
    # From logs, so they go into nothing that is signed.
    names: tuple[str, ...] = ()
    # The parameters of a search that lists it.
    query: dict[str, str] = {}

    @property
    def without_names(self) -> str:
        return f"{self.text} ({len(self.names):,} in all)." if self.names else str(self)

    @property
    def encoded_query(self) -> str:
        return urlencode(self.query)

    def __str__(self) -> str:
        if not self.names:
            return f"{self.text}."
        more = f" and {len(self.names) - MOST_NAMED:,} more" if self.names[MOST_NAMED:] else ""
        return f"{self.text}: {', '.join(self.names[:MOST_NAMED])}{more}."


@dataclass
class ComponentMatches:
    by_id: dict[int, ComponentMatch] = field(default_factory=dict)
    # Package and label, for each link that nobody has confirmed or rejected.
    suggestions: list[tuple[str, str]] = field(default_factory=list)
    # Sentences that say why there are no hits, or fewer than might be expected.
    notes: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    # All that went into it besides each row itself: advisories, people's decisions, and what other rows showed.
    grounds: list[Any] = field(default_factory=list)

    @property
    def basis(self) -> str:
        return sha256(canonical(self.grounds))

    @property
    def ids_that_hit(self) -> list[int]:
        """A subject or log that lists none of these is no hit."""
        return [
            pk
            for pk, match in self.by_id.items()
            if match.can_hit
            and match.link != LabelLink.ONLY_IF_RECORDED
            and match.spelling in (Spelling.STATED, Spelling.LIKELY)
        ]

    def add(self, *matches: ComponentMatch) -> None:
        for match in matches:
            earlier = self.by_id.get(match.row.pk, match)
            strongest = max(match, earlier, key=lambda each: each.strength)
            identities = tuple(dict.fromkeys(earlier.identities + match.identities))
            self.by_id[match.row.pk] = strongest._replace(identities=identities)

    def suggest(self, package: str, label: str) -> None:
        if (package, label) not in self.suggestions:
            self.suggestions.append((package, label))

    def note_gaps(self, gaps: Iterable[Gap]) -> None:
        self.gaps += [gap for gap in gaps if gap not in self.gaps]


def catalogue_rows(workspace: Workspace, wanted: Q) -> list[CatalogueRow]:
    rows = Component.objects.of(workspace).filter(wanted).order_by("pk").values_list(*CatalogueRow._fields)
    return [CatalogueRow(*row) for row in rows]


def resembling(name: str) -> Q:
    """Narrows the catalogue to rows that could match, by a run of letters that every spelling keeps."""
    run = max(re.findall(r"[a-z0-9]+", name), key=len, default="")
    return Q(key__contains=run) | Q(name__icontains=run)


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def glob(pattern: str) -> Callable[[str], object]:
    return re.compile(translate(pattern.replace("[", "[[]"))).match


def plain_glob(pattern: str) -> Callable[[str], object]:
    """As `glob`, for names in their `plain` spelling."""
    return glob(re.sub(r"(?:[^\w*?]|_)+", "_", pattern).strip("_") or pattern)


def _match_version(row: CatalogueRow, versions: Versions) -> VersionMatch:
    if versions.is_everything:
        return VersionMatch.INSIDE
    if not row.version.strip():
        return VersionMatch.UNRECORDED
    ecosystem = package_parts(row.key)[0] if row.kind == Kind.PACKAGE else ""
    is_inside = versions.holds(row.version, ecosystem)
    if is_inside is None:
        return VersionMatch.UNREADABLE
    return VersionMatch.INSIDE if is_inside else VersionMatch.OUTSIDE


def match_row(row: CatalogueRow, versions: Versions, **how: Any) -> ComponentMatch:
    match = ComponentMatch(row, _match_version(row, versions), (row.identity,), is_guess=row.use == Use.GUESSED)
    return match._replace(**how)
