"""Which rows of the component catalogue bear on a query, and what each says. No log or subject is read here."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import translate
from typing import NamedTuple
from urllib.parse import unquote

from django.db.models import Q

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import read_digest
from evidence.formats.components import (
    REMOTE,
    Kind,
    Use,
    ecosystem_name,
    fold,
    key_of,
    mcp_parts,
    package_key,
    package_parts,
)
from evidence.formats.osv import Affected, Record, read_advisories
from evidence.formats.values import canonical, sha256
from evidence.formats.versions import EVERYTHING, Versions
from evidence.impact.models import Advisory, Label
from evidence.impact.search.labels import LABELLED_KINDS, is_same_package, names_itself, stem, stems
from evidence.impact.search.query import ADVISORY, ANY, SIGNER, Query
from evidence.records.models import Component, TrustedKey

MANY_PACKAGES = 20


class VersionMatch(Enum):
    INSIDE = auto()
    OUTSIDE = auto()
    UNRECORDED = auto()
    UNREADABLE = auto()


class LabelLink(Enum):
    """How a server or harness is known to be the package that is asked for."""

    NOT_NEEDED = auto()
    CONFIRMED = auto()
    SUGGESTED = auto()
    ONLY_IF_RECORDED = auto()


class Row(NamedTuple):
    pk: int
    kind: str
    name: str
    version: str
    use: str
    key: str

    @property
    def thing(self) -> str:
        """Rows of one thing share their versions within a log or a statement. Two installs of a package do not."""
        if self.kind == Kind.PACKAGE:
            label = package_parts(self.key)[2]
            return f"{Kind.MCP_SERVER}:{label}" if label else str(self.pk)
        return f"{self.kind}:{self.key}"


class ComponentMatch(NamedTuple):
    row: Row
    fit: VersionMatch
    # False for a row that shows nothing by itself, and only tells of another.
    is_sighting: bool = True
    is_guess: bool = False
    tie: LabelLink = LabelLink.NOT_NEEDED
    # Other things that its version holds for.
    lends_to: tuple[str, ...] = ()
    # For a package that the collector recorded behind a server's label: whether it is the one that is asked for.
    is_behind_label: bool | None = None


@dataclass
class ComponentMatches:
    by_id: dict[int, ComponentMatch] = field(default_factory=dict)
    # Package and label, for each tie that nobody has confirmed or rejected.
    suggestions: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The digest of the advisories and labels that went into it.
    basis: str = ""

    @property
    def sightings(self) -> list[int]:
        return [pk for pk, clue in self.by_id.items() if clue.is_sighting and clue.tie != LabelLink.ONLY_IF_RECORDED]


def _rows(workspace: Workspace, wanted: Q) -> list[Row]:
    return [Row(*row) for row in Component.objects.of(workspace).filter(wanted).values_list(*Row._fields)]


def _resembling(name: str) -> Q:
    """Narrows the catalogue to rows that could match, by a run of letters that every spelling keeps."""
    run = max(re.findall(r"[a-z0-9]+", name), key=len, default="")
    return Q(key__contains=run) | Q(name__icontains=run)


def _glob(pattern: str) -> Callable[[str], object]:
    return re.compile(translate(pattern.replace("[", "[[]"))).match


def _fit(row: Row, versions: Versions) -> VersionMatch:
    if versions.is_everything:
        return VersionMatch.INSIDE
    if not row.version.strip():
        return VersionMatch.UNRECORDED
    ecosystem = package_parts(row.key)[0] if row.kind == Kind.PACKAGE else ""
    return {True: VersionMatch.INSIDE, False: VersionMatch.OUTSIDE, None: VersionMatch.UNREADABLE}[
        versions.holds(row.version, ecosystem)
    ]


def _other_spellings(key: str) -> list[str]:
    """A pattern such as `mcp__ord*` has no key of its own, so a tool is tried in that spelling too."""
    return ["mcp__{}__{}".format(*parts)] if (parts := mcp_parts(key)) else []


def _named(workspace: Workspace, kind: str, name: str, versions: Versions) -> dict[int, ComponentMatch]:
    key = key_of(kind, name)
    by_key, by_name = _glob(key), _glob(fold(name))
    is_whole_provider = kind == Kind.MODEL and not key.strip("*")  # `anthropic/*` is not every model
    wanted = _resembling(key) | Q(version=read_digest(name)) if kind == Kind.CONTEXT else _resembling(key)
    return {
        row.pk: ComponentMatch(row, _fit(row, versions), is_guess=row.use == Use.GUESSED)
        for row in _rows(workspace, Q(kind=kind) & wanted)
        if by_name(fold(row.name))
        or (by_key(row.key) and not is_whole_provider)
        or (kind == Kind.TOOL and any(map(by_name, _other_spellings(row.key))))
        or (kind == Kind.CONTEXT and (row.version == read_digest(name) or by_key(row.key.rpartition("/")[2])))
    }


def _loose_spellings(server: str, tool: str) -> list[str]:
    """Gemini CLI can run the two names together, and Cursor can leave the server out."""
    return [f"mcp_{server}_{tool or '*'}", f"{server}__{tool or '*'}", *[f"mcp:{tool}"] * bool(tool.strip("*"))]


def _tools(workspace: Workspace, name: str, versions: Versions) -> dict[int, ComponentMatch]:
    parts = mcp_parts(name)
    clues = _named(workspace, Kind.TOOL, name, versions)
    if parts and not parts[1]:  # `mcp__orders` is every tool of that server, as in a harness's permissions
        clues |= _named(workspace, Kind.TOOL, f"mcp:{parts[0]}/*", versions)
    for spelling in _loose_spellings(*parts) if parts else ():
        for pk, clue in _named(workspace, Kind.TOOL, spelling, versions).items():
            if not mcp_parts(clue.row.key):
                clues.setdefault(pk, clue._replace(is_guess=True))
    if not versions.is_everything:
        servers: dict[str, set[str]] = {}
        for clue in clues.values():
            if parts := mcp_parts(clue.row.key):
                servers.setdefault(parts[0], set()).add(clue.row.thing)
        for row in _rows(workspace, Q(kind=Kind.MCP_SERVER, use=Use.CONNECTED, key__in=servers) & ~Q(version="")):
            clues[row.pk] = ComponentMatch(
                row, _fit(row, versions), is_sighting=False, lends_to=tuple(servers[row.key])
            )
    return clues


def _tie(row: Row, package: str, decisions: dict[str, bool], recorded: set[str]) -> LabelLink | None:
    if row.kind == Kind.TOOL and row.key != package_parts(package)[1]:
        return None
    if decisions.get(row.key, names_itself(package, row.kind, row.key)):
        return LabelLink.CONFIRMED
    if row.key not in decisions and stem(row.key) in stems(package):
        return LabelLink.SUGGESTED
    return LabelLink.ONLY_IF_RECORDED if row.thing in recorded else None


def _strength(clue: ComponentMatch) -> tuple[bool, bool, bool, bool]:
    return (
        clue.is_sighting,
        clue.fit != VersionMatch.OUTSIDE,
        clue.tie == LabelLink.CONFIRMED,
        clue.tie != LabelLink.ONLY_IF_RECORDED,
    )


def familiar_stems(workspace: Workspace) -> set[str]:
    """A package with none of these stems can match nothing in the workspace."""
    seen = Component.objects.of(workspace).filter(kind__in=[*LABELLED_KINDS, Kind.PACKAGE, Kind.TOOL])
    names = set()
    for kind, key in seen.values_list("kind", "key").distinct():
        steps = (package_parts(key)[1] if kind == Kind.PACKAGE else key).split("/")
        is_go = kind == Kind.PACKAGE and package_parts(key)[0] == "go"
        names |= {stem("/".join(steps[:end])) for end in range(2 if is_go else len(steps), len(steps) + 1)}
    confirmed = Label.objects.of(workspace).filter(confirmed=True).values_list("package", flat=True)
    names |= {stem(package_parts(package)[1]) for package in confirmed}
    return names


def _packages(workspace: Workspace, affected: Sequence[Affected]) -> ComponentMatches:
    merged: dict[str, Versions] = {}
    for package, versions in affected:
        known = merged.get(package, Versions(()))
        merged[package] = Versions(known.intervals + versions.intervals, known.incomplete or versions.incomplete)
    if len(merged) > MANY_PACKAGES:
        familiar = familiar_stems(workspace)
        merged = {package: versions for package, versions in merged.items() if not familiar.isdisjoint(stems(package))}
    names = {package: package_parts(package)[1] for package in merged}
    wanted = Q(kind__in=LABELLED_KINDS) | Q(kind=Kind.TOOL, key__in=names.values())
    wanted |= Q(kind=Kind.PACKAGE) & Q(Q(use=Use.CONNECTED), *map(_resembling, names.values()), _connector=Q.OR)
    rows = _rows(workspace, wanted)
    labels = list(Label.objects.of(workspace).order_by("pk").values_list("package", "label", "confirmed"))
    clues, decided = ComponentMatches(), []

    def add(clue: ComponentMatch) -> None:
        clues.by_id[clue.row.pk] = max(clue, clues.by_id.get(clue.row.pk, clue), key=_strength)

    for package, versions in merged.items():
        matches = _glob(names[package])
        is_glob = bool(set("*?") & set(package))
        recorded = set()
        for row in rows:
            if row.kind == Kind.PACKAGE:
                ecosystem, name, label = package_parts(row.key)
                in_glob = is_glob and (matches(name) or matches(fold(row.name)))
                if is_same_package(package, row.key) or (in_glob and package_parts(package)[0] in ("", ecosystem)):
                    is_guess, is_behind = row.use == Use.GUESSED, True if label else None
                    add(ComponentMatch(row, _fit(row, versions), is_guess=is_guess, is_behind_label=is_behind))
                    recorded.add(row.thing)
        decisions = {label: confirmed for known, label, confirmed in labels if is_same_package(known, package)}
        decided.append(decisions)
        for row in rows:
            if row.kind != Kind.PACKAGE and (tie := _tie(row, "" if is_glob else package, decisions, recorded)):
                add(ComponentMatch(row, _fit(row, versions), is_guess=row.use == Use.GUESSED, tie=tie))
                if tie == LabelLink.SUGGESTED and (package, row.key) not in clues.suggestions:
                    clues.suggestions.append((package, row.key))
    tied = {clue.row.thing for clue in clues.by_id.values()}
    for row in rows:
        if row.kind == Kind.PACKAGE and row.thing in tied and package_parts(row.key)[0] != REMOTE:
            add(ComponentMatch(row, VersionMatch.UNRECORDED, is_sighting=False, is_behind_label=False))
    clues.basis = sha256(canonical(decided))
    return clues


def read_package(name: str) -> str:
    """`npm:nx`, `pkg:npm/nx` or, for any ecosystem, `nx`."""
    if name.lower().startswith("pkg:"):
        name = unquote(name[4:]).replace("/", ":", 1)
    ecosystem, colon, rest = name.partition(":")
    return package_key(ecosystem_name(ecosystem), rest) if colon else package_key("", name)


def advisories_named(workspace: Workspace, name: str) -> list[Record]:
    """The record of that identifier, and those that an alias joins to it."""
    stored = Advisory.objects.of(workspace).order_by("identifier")
    names = {
        alias
        for names in stored.filter(names__contains=[name.upper()]).values_list("names", flat=True)
        for alias in names
    }
    if not names:
        raise Invalid(f"No advisory {name[:80]!r} has been added. Add its OSV record first.")
    bodies = stored.filter(names__overlap=list(names)).values_list("record", flat=True)
    return [record for body in bodies for record in read_advisories(bytes(body)) if isinstance(record, Record)]


def match_advisories(workspace: Workspace, records: Iterable[Record]) -> ComponentMatches:
    records = list(records)
    clues = _packages(workspace, [entry for record in records if not record.withdrawn_at for entry in record.affected])
    clues.basis = sha256(canonical([clues.basis, *(sha256(record.data) for record in records)]))
    clues.notes += [
        f"{record.identifier} was withdrawn on {record.withdrawn_at:%Y-%m-%d}, so it matches nothing."
        for record in records
        if record.withdrawn_at
    ]
    return clues


def _signers(workspace: Workspace, name: str) -> ComponentMatches:
    matches, digest = _glob(fold(name)), read_digest(name)
    keys = [
        key
        for key in TrustedKey.objects.of(workspace).only("name", "fingerprint")
        if matches(fold(key.name)) or (len(digest) >= 8 and key.fingerprint.startswith(digest))
    ]
    if not keys:
        raise Invalid(
            f"No key has the name or fingerprint {name[:80]!r}. Add the key under Keys to search for what it signed."
        )
    return ComponentMatches(
        {
            key.pk: ComponentMatch(Row(key.pk, SIGNER, key.name, "", Use.USED, key.name), VersionMatch.INSIDE)
            for key in keys
        }
    )


def match_components(workspace: Workspace, query: Query) -> ComponentMatches:
    if query.selector == SIGNER:
        return _signers(workspace, query.name)
    if query.selector == ADVISORY:
        return match_advisories(workspace, advisories_named(workspace, query.name))
    kinds = list(Kind) if query.selector == ANY else [query.selector]
    clues = (
        _packages(workspace, [Affected(read_package(query.name), query.range)])
        if Kind.PACKAGE in kinds
        else ComponentMatches()
    )
    if Kind.TOOL in kinds:
        clues.by_id = _tools(workspace, query.name, query.range) | clues.by_id
    for kind in set(kinds) - {Kind.PACKAGE, Kind.TOOL}:
        clues.by_id |= _named(workspace, kind, query.name, query.range)
    if Kind.TOOL in kinds and not mcp_parts(query.name):
        in_servers = f"mcp:*/{query.name}"
        if _tools(workspace, in_servers, EVERYTHING).keys() - clues.by_id.keys():
            clues.notes.append(f"An MCP server has a tool of that name, which is not counted. Search for {in_servers}.")
    if query.selector == ANY:
        suggested = {clue.row.key for clue in clues.by_id.values() if clue.tie == LabelLink.SUGGESTED}
        clues.suggestions = [(package, label) for package, label in clues.suggestions if label in suggested]
    return clues
