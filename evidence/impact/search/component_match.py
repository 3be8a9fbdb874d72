"""Resolves a query to the rows of the component catalogue that bear on it. No log or subject is read here."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import translate
from typing import NamedTuple

from django.db.models import Q

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import read_digest
from evidence.formats.components import REMOTE, Kind, Use, fold, key_of, mcp_parts, package_parts
from evidence.formats.osv import Affected, Record, read_advisories
from evidence.formats.values import canonical, sha256
from evidence.formats.versions import EVERYTHING, Versions
from evidence.impact.models import Advisory, Label
from evidence.impact.search.labels import (
    LABELLED_KINDS,
    familiar_stems,
    is_named_after,
    is_same_package,
    read_package,
    stem,
    stems,
)
from evidence.impact.search.query import ADVISORY, ANY, SIGNER, Query
from evidence.records.models import Component, TrustedKey

# With more packages than this, those that resemble nothing in the workspace are dropped first.
MANY_PACKAGES = 20
SHORTEST_FINGERPRINT = 8


class VersionMatch(Enum):
    """Where a row's version lies, compared with the range that is asked for."""

    INSIDE = auto()
    OUTSIDE = auto()
    UNRECORDED = auto()
    UNREADABLE = auto()


class LabelLink(Enum):
    """How a server or harness is known to be the package that is asked for."""

    NOT_NEEDED = auto()
    CONFIRMED = auto()
    SUGGESTED = auto()
    # Only in the logs in which the collector recorded the package behind its label.
    ONLY_IF_RECORDED = auto()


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
            return f"{Kind.MCP_SERVER}:{label}" if label else str(self.pk)
        return f"{self.kind}:{self.key}"


class ComponentMatch(NamedTuple):
    """A row that bears on the query, and how."""

    row: CatalogueRow
    version_match: VersionMatch
    # False for a row that makes no hit by itself, and only gives the version or the package of another.
    can_hit: bool = True
    is_guess: bool = False
    link: LabelLink = LabelLink.NOT_NEEDED
    # The identities of other rows that have this version: the tools of a server.
    gives_version_to: tuple[str, ...] = ()
    # For a package that the collector recorded behind a server's label: whether it is the one that is asked for.
    is_behind_label: bool | None = None

    @property
    def strength(self) -> tuple[bool, bool, bool, bool]:
        """Where a row matches several packages, the strongest match counts."""
        return (
            self.can_hit,
            self.version_match != VersionMatch.OUTSIDE,
            self.link == LabelLink.CONFIRMED,
            self.link != LabelLink.ONLY_IF_RECORDED,
        )


@dataclass
class ComponentMatches:
    by_id: dict[int, ComponentMatch] = field(default_factory=dict)
    # Package and label, for each link that nobody has confirmed or rejected.
    suggestions: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The digest of the advisories and labels that went into it.
    basis: str = ""

    @property
    def ids_that_hit(self) -> list[int]:
        """A subject or log that lists none of these is no hit."""
        return [pk for pk, match in self.by_id.items() if match.can_hit and match.link != LabelLink.ONLY_IF_RECORDED]

    def add(self, match: ComponentMatch) -> None:
        earlier = self.by_id.get(match.row.pk)
        if earlier is None or match.strength >= earlier.strength:
            self.by_id[match.row.pk] = match


def match_components(workspace: Workspace, query: Query) -> ComponentMatches:
    if query.selector == SIGNER:
        return _match_signers(workspace, query.name)
    if query.selector == ADVISORY:
        return match_advisories(workspace, advisories_named(workspace, query.name))
    kinds = list(Kind) if query.selector == ANY else [query.selector]
    matched = ComponentMatches()
    if Kind.PACKAGE in kinds:
        matched = _match_packages(workspace, [Affected(read_package(query.name), query.range)])
    if Kind.TOOL in kinds:
        matched.by_id = _match_tools(workspace, query.name, query.range) | matched.by_id
    for kind in set(kinds) - {Kind.PACKAGE, Kind.TOOL}:
        matched.by_id |= _match_name(workspace, kind, query.name, query.range)
    if Kind.TOOL in kinds and not mcp_parts(query.name):
        in_servers = f"mcp:*/{query.name}"
        if _match_tools(workspace, in_servers, EVERYTHING).keys() - matched.by_id.keys():
            note = f"An MCP server has a tool of that name, which is not counted. Search for {in_servers}."
            matched.notes.append(note)
    if query.selector == ANY:
        suggested = {match.row.key for match in matched.by_id.values() if match.link == LabelLink.SUGGESTED}
        matched.suggestions = [(package, label) for package, label in matched.suggestions if label in suggested]
    return matched


def advisories_named(workspace: Workspace, name: str) -> list[Record]:
    """The record of that identifier, and those that an alias joins to it."""
    stored = Advisory.objects.of(workspace).order_by("identifier")
    aliases: set[str] = set()
    for names in stored.filter(names__contains=[name.upper()]).values_list("names", flat=True):
        aliases.update(names)
    if not aliases:
        raise Invalid(f"No advisory {name[:80]!r} has been added. Add its OSV record first.")
    records = []
    for body in stored.filter(names__overlap=list(aliases)).values_list("record", flat=True):
        records += [record for record in read_advisories(bytes(body)) if isinstance(record, Record)]
    return records


def match_advisories(workspace: Workspace, records: Iterable[Record]) -> ComponentMatches:
    records = list(records)
    affected: list[Affected] = []
    notes = []
    for record in records:
        if record.withdrawn_at:
            notes.append(f"{record.identifier} was withdrawn on {record.withdrawn_at:%Y-%m-%d}, so it matches nothing.")
        else:
            affected += record.affected
    matched = _match_packages(workspace, affected)
    matched.basis = sha256(canonical([matched.basis, *(sha256(record.data) for record in records)]))
    matched.notes += notes
    return matched


def _match_signers(workspace: Workspace, name: str) -> ComponentMatches:
    """Keys take the place of components, so the ids are those of `TrustedKey`."""
    matches_name = _glob(fold(name))
    digits = read_digest(name)
    matched = ComponentMatches()
    for key in TrustedKey.objects.of(workspace).only("name", "fingerprint"):
        if matches_name(fold(key.name)) or (len(digits) >= SHORTEST_FINGERPRINT and key.fingerprint.startswith(digits)):
            row = CatalogueRow(key.pk, SIGNER, key.name, version="", use=Use.USED, key=key.name)
            matched.add(ComponentMatch(row, VersionMatch.INSIDE))
    if not matched.by_id:
        raise Invalid(
            f"No key has the name or fingerprint {name[:80]!r}. Add the key under Keys to search for what it signed."
        )
    return matched


def _rows(workspace: Workspace, wanted: Q) -> list[CatalogueRow]:
    rows = Component.objects.of(workspace).filter(wanted).values_list(*CatalogueRow._fields)
    return [CatalogueRow(*row) for row in rows]


def _resembling(name: str) -> Q:
    """Narrows the catalogue to rows that could match, by a run of letters that every spelling keeps."""
    run = max(re.findall(r"[a-z0-9]+", name), key=len, default="")
    return Q(key__contains=run) | Q(name__icontains=run)


def _glob(pattern: str) -> Callable[[str], object]:
    return re.compile(translate(pattern.replace("[", "[[]"))).match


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


def _match(row: CatalogueRow, versions: Versions) -> ComponentMatch:
    return ComponentMatch(row, _match_version(row, versions), is_guess=row.use == Use.GUESSED)


def _match_name(workspace: Workspace, kind: str, name: str, versions: Versions) -> dict[int, ComponentMatch]:
    key = key_of(kind, name)
    matches_key = _glob(key)
    matches_name = _glob(fold(name))
    is_whole_provider = kind == Kind.MODEL and not key.strip("*")  # `anthropic/*` is not every model

    def is_match(row: CatalogueRow) -> bool:
        if matches_name(fold(row.name)) or (matches_key(row.key) and not is_whole_provider):
            return True
        if kind == Kind.TOOL and (parts := mcp_parts(row.key)):
            # A pattern such as `mcp__ord*` has no key of its own, so a tool is tried in that spelling too.
            return bool(matches_name(f"mcp__{parts[0]}__{parts[1]}"))
        if kind == Kind.CONTEXT:  # by its digest or its file name
            return row.version == read_digest(name) or bool(matches_key(row.key.rpartition("/")[2]))
        return False

    wanted = _resembling(key)
    if kind == Kind.CONTEXT:
        wanted |= Q(version=read_digest(name))
    return {row.pk: _match(row, versions) for row in _rows(workspace, Q(kind=kind) & wanted) if is_match(row)}


def _loose_spellings(server: str, tool: str) -> list[str]:
    """Other names of an MCP tool. Gemini CLI can run the two names together, and Cursor can leave the server out."""
    spellings = [f"mcp_{server}_{tool or '*'}", f"{server}__{tool or '*'}"]
    if tool.strip("*"):
        spellings.append(f"mcp:{tool}")
    return spellings


def _match_tools(workspace: Workspace, name: str, versions: Versions) -> dict[int, ComponentMatch]:
    matches = _match_name(workspace, Kind.TOOL, name, versions)
    if parts := mcp_parts(name):
        server, tool = parts
        if not tool:  # `mcp__orders` is every tool of that server, as in a harness's permissions
            matches |= _match_name(workspace, Kind.TOOL, f"mcp:{server}/*", versions)
        for spelling in _loose_spellings(server, tool):
            for pk, match in _match_name(workspace, Kind.TOOL, spelling, versions).items():
                if not mcp_parts(match.row.key):
                    matches.setdefault(pk, match._replace(is_guess=True))
    if not versions.is_everything:
        matches |= _match_servers_of(workspace, matches.values(), versions)
    return matches


def _match_servers_of(
    workspace: Workspace, tools: Iterable[ComponentMatch], versions: Versions
) -> dict[int, ComponentMatch]:
    """The rows that give the versions of these tools' MCP servers, which are the tools' versions too."""
    by_server: dict[str, set[str]] = defaultdict(set)
    for tool in tools:
        if parts := mcp_parts(tool.row.key):
            by_server[parts[0]].add(tool.row.identity)
    servers = _rows(workspace, Q(kind=Kind.MCP_SERVER, use=Use.CONNECTED, key__in=by_server) & ~Q(version=""))
    return {
        row.pk: _match(row, versions)._replace(can_hit=False, gives_version_to=tuple(by_server[row.key]))
        for row in servers
    }


def _versions_by_package(workspace: Workspace, affected: Sequence[Affected]) -> dict[str, Versions]:
    merged: dict[str, Versions] = {}
    for package, versions in affected:
        known = merged.get(package, Versions(()))
        merged[package] = Versions(known.intervals + versions.intervals, known.incomplete or versions.incomplete)
    if len(merged) <= MANY_PACKAGES:
        return merged
    familiar = familiar_stems(workspace)
    return {package: versions for package, versions in merged.items() if not familiar.isdisjoint(stems(package))}


def _is_pattern(package: str) -> bool:
    return "*" in package or "?" in package


def _rows_of_package(package: str, rows: list[CatalogueRow]) -> Iterator[CatalogueRow]:
    wanted_ecosystem, wanted_name, _ = package_parts(package)
    matches_name = _glob(wanted_name)
    is_pattern = _is_pattern(package)
    for row in rows:
        ecosystem, name, _ = package_parts(row.key)
        fits_pattern = is_pattern and (matches_name(name) or matches_name(fold(row.name)))
        if is_same_package(package, row.key) or (fits_pattern and wanted_ecosystem in ("", ecosystem)):
            yield row


def _label_link(row: CatalogueRow, package: str, decisions: dict[str, bool], recorded: set[str]) -> LabelLink | None:
    """`decisions` are people's, by label. `recorded` has the identities that the package was seen behind."""
    if row.kind == Kind.TOOL and row.key != package_parts(package)[1]:
        return None
    if decisions.get(row.key, is_named_after(package, row.kind, row.key)):
        return LabelLink.CONFIRMED
    if row.key not in decisions and stem(row.key) in stems(package):
        return LabelLink.SUGGESTED
    return LabelLink.ONLY_IF_RECORDED if row.identity in recorded else None


def _match_packages(workspace: Workspace, affected: Sequence[Affected]) -> ComponentMatches:
    """Matches the packages themselves, and the servers, harnesses and tools that are those packages by another name."""
    versions_by_package = _versions_by_package(workspace, affected)
    names = [package_parts(package)[1] for package in versions_by_package]
    wanted = Q(kind__in=LABELLED_KINDS) | Q(kind=Kind.TOOL, key__in=names)
    wanted |= Q(kind=Kind.PACKAGE) & Q(Q(use=Use.CONNECTED), *map(_resembling, names), _connector=Q.OR)
    rows = _rows(workspace, wanted)
    package_rows = [row for row in rows if row.kind == Kind.PACKAGE]
    labelled_rows = [row for row in rows if row.kind != Kind.PACKAGE]
    labels = list(Label.objects.of(workspace).order_by("pk").values_list("package", "label", "confirmed"))

    matched = ComponentMatches()
    all_decisions = []
    for package, versions in versions_by_package.items():
        recorded = set()
        for row in _rows_of_package(package, package_rows):
            _, _, label = package_parts(row.key)
            matched.add(_match(row, versions)._replace(is_behind_label=True if label else None))
            recorded.add(row.identity)
        decisions = {label: confirmed for known, label, confirmed in labels if is_same_package(known, package)}
        all_decisions.append(decisions)
        exact_package = "" if _is_pattern(package) else package
        for row in labelled_rows:
            if link := _label_link(row, exact_package, decisions, recorded):
                matched.add(_match(row, versions)._replace(link=link))
                if link == LabelLink.SUGGESTED and (package, row.key) not in matched.suggestions:
                    matched.suggestions.append((package, row.key))

    # Another package behind one of those labels shows that, in its log, the label meant something else.
    identities = {match.row.identity for match in matched.by_id.values()}
    for row in package_rows:
        if row.identity in identities and package_parts(row.key)[0] != REMOTE:
            matched.add(ComponentMatch(row, VersionMatch.UNRECORDED, can_hit=False, is_behind_label=False))
    matched.basis = sha256(canonical(all_decisions))
    return matched
