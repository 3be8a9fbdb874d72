"""Resolves a query to the rows of the component catalogue that bear on it. No log or subject is read here."""

from collections.abc import Iterable, Iterator, Sequence

from django.db.models import Q

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import read_digest
from evidence.formats.components import (
    FROM_A_FILE,
    STAND_INS,
    UNREAD_LOCK_FILE,
    UNREADABLE,
    Kind,
    Use,
    fold,
    key_of,
    mcp_parts,
    model_parts,
    package_parts,
    plain,
)
from evidence.formats.osv import Affected, Record, read_advisories
from evidence.formats.values import sha256
from evidence.formats.versions import EVERYTHING, Versions
from evidence.impact.models import Advisory
from evidence.impact.search.labels import familiar_stems, is_named_after, is_same_package, read_package, stem, stems
from evidence.impact.search.matches import (
    CatalogueRow,
    ComponentMatch,
    ComponentMatches,
    Gap,
    LabelLink,
    catalogue_rows,
    glob,
    is_pattern,
    match_row,
    resembling,
)
from evidence.impact.search.query import ADVISORY, ANY, SIGNER, Query
from evidence.impact.search.servers import Servers
from evidence.records.models import TrustedKey

# With more packages than this, those that resemble nothing in the workspace are dropped first.
MANY_PACKAGES = 20
SHORTEST_FINGERPRINT = 8
# These may be a package by another name, as servers may.
PACKAGED_KINDS = (Kind.HARNESS, Kind.AGENT, Kind.PLUGIN)
UNNAMED_INSTALLS = {
    FROM_A_FILE: "Some sessions installed {}packages from a project's files, which their logs do not show",
    UNREADABLE: "Some sessions installed {}packages whose names could not be read",
    UNREAD_LOCK_FILE: "Some changes have {}lock files that could not be read in full",
}
LOCK_FILES = Gap(
    "Lock files are searched only for what a stored change adds to them. "
    "A package that was locked before, or that a script or another package installs, is not seen"
)


class UnknownAdvisory(Invalid):
    pass


def match_components(workspace: Workspace, query: Query) -> ComponentMatches:
    if query.selector == SIGNER:
        return _match_signers(workspace, query.name)
    if query.selector == ADVISORY:
        return _match_named_advisory(workspace, query.name)
    kinds = list(Kind) if query.selector == ANY else [Kind(query.selector)]
    name, versions = query.name, query.range
    tool = mcp_parts(name) if Kind.TOOL in kinds else None
    matched = ComponentMatches()
    for kind in kinds:
        if kind not in (Kind.PACKAGE, Kind.MCP_SERVER):
            matched.add(*_match_name(workspace, kind, name, versions))
    if Kind.PLUGIN in kinds:
        matched.add(*_match_parts_of_plugin(workspace, name, versions, matched))
    if Kind.TOOL in kinds and not tool:
        _match_bare_tool(workspace, name, versions, matched)
    if not tool and Kind.PACKAGE not in kinds and Kind.MCP_SERVER not in kinds:
        return matched

    is_something_else = bool(matched.by_id) and not tool
    servers = Servers(workspace)
    if tool:  # `mcp__orders` is every tool of that server, as in a harness's permissions
        servers.add_tools(tool[0], tool[1] or "*", versions, matched)
    else:
        if Kind.PACKAGE in kinds:
            _match_packages(servers, [Affected(read_package(name), versions)], matched)
        if Kind.MCP_SERVER in kinds:
            _match_server(servers, name, versions, matched)
    matched.note_gaps(servers.gaps(matched))
    if is_something_else and not any(m.row.kind in (Kind.PACKAGE, Kind.MCP_SERVER) for m in matched.by_id.values()):
        matched.gaps = []
    return matched


def _stored_advisories(workspace: Workspace, names: Iterable[str]) -> list[Record]:
    """The records that have, or once had, any of these names."""
    stored = Advisory.objects.of(workspace).filter(names__overlap=list(names)).order_by("identifier")
    bodies = stored.values_list("record", flat=True)
    return [record for body in bodies for record in read_advisories(bytes(body)) if isinstance(record, Record)]


def advisories_named(workspace: Workspace, name: str) -> list[Record]:
    """The record of that identifier, and those that an alias joins to it today. A withdrawn one joins none."""
    name = name.upper()
    named = [record for record in _stored_advisories(workspace, [name]) if name in record.names]
    if withdrawn := [record for record in named if record.withdrawn_at and record.identifier.upper() == name]:
        return withdrawn
    aliases = {alias for record in named if not record.withdrawn_at for alias in record.names}
    joined = [record for record in _stored_advisories(workspace, aliases) if not aliases.isdisjoint(record.names)]
    return joined or named


def _match_named_advisory(workspace: Workspace, name: str) -> ComponentMatches:
    records = advisories_named(workspace, name)
    matched = match_advisories(workspace, records)
    if any(not record.withdrawn_at for record in records):
        return matched
    related = _stored_advisories(workspace, {name.upper()}.union(*(record.names for record in records)))
    if not related:
        raise UnknownAdvisory(f"No advisory {name[:80]!r} has been added. Add its OSV record first.")
    if not records:
        matched.notes.append(f"No advisory has the alias {name} any more, so it matches nothing.")
    for record in related:
        if not record.withdrawn_at:
            matched.notes.append(f"{record.identifier} was an alias of it and still stands. Search for that too.")
    return matched


def match_advisories(workspace: Workspace, records: Iterable[Record]) -> ComponentMatches:
    matched = ComponentMatches()
    affected: list[Affected] = []
    for record in records:
        matched.grounds.append(sha256(record.data))
        if record.withdrawn_at:
            withdrawn = f"{record.identifier} was withdrawn on {record.withdrawn_at:%Y-%m-%d}, so it matches nothing."
            matched.notes.append(withdrawn)
        else:
            affected += record.affected
    if affected:
        servers = Servers(workspace)
        _match_packages(servers, affected, matched)
        matched.note_gaps(servers.gaps(matched))
    return matched


def _match_signers(workspace: Workspace, name: str) -> ComponentMatches:
    """Keys take the place of components, so the ids are those of `TrustedKey`."""
    matches_name = glob(fold(name))
    digits = read_digest(name)
    matched = ComponentMatches()
    for key in TrustedKey.objects.of(workspace).only("name", "fingerprint"):
        if matches_name(fold(key.name)) or (len(digits) >= SHORTEST_FINGERPRINT and key.fingerprint.startswith(digits)):
            row = CatalogueRow(key.pk, SIGNER, key.name, version="", use=Use.USED, key=key.name)
            matched.add(match_row(row, EVERYTHING))
    if not matched.by_id:
        raise Invalid(
            f"No key has the name or fingerprint {name[:80]!r}. Add the key under Keys to search for what it signed."
        )
    return matched


def _match_name(workspace: Workspace, kind: str, name: str, versions: Versions) -> Iterator[ComponentMatch]:
    key = key_of(kind, name)
    matches_key = glob(key)
    matches_name = glob(fold(name))
    is_whole_provider = kind == Kind.MODEL and not key.strip("*")  # `anthropic/*` is not every model
    # A model's snapshot and a plugin's marketplace are named in some logs, and not in others.
    split = {Kind.MODEL: model_parts, Kind.PLUGIN: _plugin_parts}.get(Kind(kind), lambda whole: (whole, ""))
    base, detail = split(key)

    def is_match(row: CatalogueRow) -> bool:
        if matches_name(fold(row.name)) or (matches_key(row.key) and not is_whole_provider):
            return True
        if kind == Kind.TOOL and (parts := mcp_parts(row.key)):
            # A pattern such as `*__list` has no key of its own, so a tool is tried in that spelling too.
            return bool(matches_name(f"mcp__{parts[0]}__{parts[1]}"))
        if kind == Kind.CONTEXT:  # by its digest, or the end of its path
            return row.version == read_digest(name) or bool(glob(f"*/{key}")(row.key.replace("\\", "/")))
        if kind == Kind.SKILL:  # without its plugin's prefix
            return bool(matches_key(row.key.rpartition(":")[2]))
        return split(row.key) == (base, detail) or (split(row.key)[0] == base and not detail)

    wanted = resembling(base)
    if kind == Kind.CONTEXT:
        wanted |= Q(version=read_digest(name))
    for row in catalogue_rows(workspace, Q(kind=kind) & wanted):
        if is_match(row):
            yield match_row(row, versions)
        elif split(row.key) == (base, ""):
            yield match_row(row, versions, is_guess=True)


def _plugin_parts(key: str) -> tuple[str, str]:
    """A plugin's name and its marketplace."""
    name, _, marketplace = key[1:].partition("@")
    return key[:1] + name, marketplace


def _match_parts_of_plugin(
    workspace: Workspace, name: str, versions: Versions, matched: ComponentMatches
) -> Iterator[ComponentMatch]:
    """A plugin's servers and skills carry its name, also in a log that does not list the plugin."""
    plugin, marketplace = _plugin_parts(fold(name))
    if is_pattern(plugin):
        return
    identity = f"{Kind.PLUGIN}:{plugin}"
    listed = [match for match in matched.by_id.values() if match.row.kind == Kind.PLUGIN]
    yield from (match._replace(identities=(identity,)) for match in listed)
    for row in catalogue_rows(workspace, Q(kind__in=[Kind.MCP_SERVER, Kind.SKILL]) & resembling(plugin)):
        is_server = row.kind == Kind.MCP_SERVER and plain(row.key).startswith(f"plugin_{plain(plugin)}_")
        if is_server or (row.kind == Kind.SKILL and row.key.startswith(f"{plugin}:")):
            # A server's version is not its plugin's.
            match = match_row(row._replace(version=""), versions, identities=(identity,))
            yield match._replace(is_guess=True) if marketplace else match


def _match_bare_tool(workspace: Workspace, name: str, versions: Versions, matched: ComponentMatches) -> None:
    """For a tool that was asked for without a server: a note on its namesakes, and the versions of its servers."""
    in_servers = f"mcp:*/{name}"
    if any(match.row.pk not in matched.by_id for match in _match_name(workspace, Kind.TOOL, in_servers, EVERYTHING)):
        matched.notes.append(f"An MCP server has a tool of that name, which is not counted. Search for {in_servers}.")
    tools = [match.row for match in matched.by_id.values() if match.row.kind == Kind.TOOL]
    by_label: dict[str, list[str]] = {}
    for tool in tools:
        if parts := mcp_parts(tool.key):
            by_label.setdefault(plain(parts[0]), []).append(tool.identity)
    if by_label and not versions.is_everything:
        for row in catalogue_rows(workspace, Q(kind=Kind.MCP_SERVER, use=Use.CONNECTED) & ~Q(version="")):
            if identities := by_label.get(plain(row.key)):
                matched.add(match_row(row, versions, can_hit=False, identities=tuple(identities)))


def _match_server(servers: Servers, name: str, versions: Versions, matched: ComponentMatches) -> None:
    """Matches the server under each of its labels, and the installs of its package."""
    links, doubts = servers.follow(name, versions, matched)
    guessed = [label for label, is_guess in servers.named(name).items() if is_guess]
    servers.add_servers(links, versions, matched, guessed)
    if doubts and not is_pattern(name):
        rows = _package_rows(servers.workspace, doubts)
        for package in doubts:
            for row in _rows_of_package(package, rows):
                if row.use != Use.CONNECTED:
                    matched.add(
                        match_row(row, versions, doubt="it is that server's package, and may not have run as it")
                    )


def _versions_by_package(workspace: Workspace, affected: Sequence[Affected]) -> dict[str, Versions]:
    merged: dict[str, Versions] = {}
    for package, versions in affected:
        known = merged.get(package, Versions(()))
        merged[package] = Versions(known.intervals + versions.intervals, known.incomplete or versions.incomplete)
    if len(merged) <= MANY_PACKAGES:
        return merged
    familiar = familiar_stems(workspace)
    return {package: versions for package, versions in merged.items() if not familiar.isdisjoint(stems(package))}


def _package_rows(workspace: Workspace, packages: Iterable[str], also: Q | None = None) -> list[CatalogueRow]:
    alike = [resembling(package_parts(package)[1]) for package in packages]
    return catalogue_rows(workspace, Q(kind=Kind.PACKAGE) & Q(*alike, also or Q(pk=None), _connector=Q.OR))


def _rows_of_package(package: str, rows: list[CatalogueRow]) -> Iterator[CatalogueRow]:
    wanted_ecosystem, wanted_name, _ = package_parts(package)
    matches_name = glob(wanted_name)
    for row in rows:
        ecosystem, name, _ = package_parts(row.key)
        fits = (
            is_pattern(package) and row.name not in STAND_INS and (matches_name(name) or matches_name(fold(row.name)))
        )
        if is_same_package(package, row.key) or (fits and wanted_ecosystem in ("", ecosystem)):
            yield row


def _unnamed_installs(rows: list[CatalogueRow], ecosystems: set[str]) -> Iterator[Gap]:
    for name, text in UNNAMED_INSTALLS.items():
        seen = {package_parts(row.key)[0] for row in rows if row.name == name}
        if "" in seen or (seen and "" in ecosystems):
            yield Gap(text.format(""), query={Kind.PACKAGE.value: name})
        else:
            for ecosystem in sorted(seen & ecosystems):
                yield Gap(text.format(f"{ecosystem} "), query={Kind.PACKAGE.value: f"{ecosystem}:{name}"})
    yield LOCK_FILES


def _label_link(row: CatalogueRow, package: str, decided: dict[str, bool]) -> LabelLink | None:
    """Whether a harness, agent, plugin or tool is the package. `decided` has people's word, by label."""
    if is_pattern(package) or (row.kind == Kind.TOOL and row.key != package_parts(package)[1]):
        return None
    if decided.get(plain(row.key), is_named_after(package, row.kind, row.key)):
        return LabelLink.CONFIRMED
    name = _plugin_parts(row.key)[0] if row.kind == Kind.PLUGIN else row.key
    return LabelLink.SUGGESTED if plain(row.key) not in decided and stem(name) in stems(package) else None


def _match_packages(servers: Servers, affected: Sequence[Affected], matched: ComponentMatches) -> None:
    """Matches the packages themselves, and the servers, harnesses and tools that are those packages by another name."""
    workspace = servers.workspace
    versions_by_package = _versions_by_package(workspace, affected)
    names = [package_parts(package)[1] for package in versions_by_package]
    package_rows = _package_rows(workspace, versions_by_package, also=Q(name__in=STAND_INS))
    labelled_rows = catalogue_rows(workspace, Q(kind__in=PACKAGED_KINDS) | Q(kind=Kind.TOOL, key__in=names))
    for package, versions in versions_by_package.items():
        own = list(_rows_of_package(package, package_rows))
        for row in own:
            _, _, label = package_parts(row.key)
            matched.add(match_row(row, versions, is_behind_label=True if label else None))
        servers.add_servers(servers.labels_of(package, own, matched), versions, matched)
        decided = servers.decided(package)
        for row in labelled_rows:
            if link := _label_link(row, package, decided):
                matched.add(match_row(row, versions, link=link))
                if link == LabelLink.SUGGESTED:
                    matched.suggest(package, row.key)
    matched.note_gaps(_unnamed_installs(package_rows, {package_parts(package)[0] for package, _ in affected}))
