"""One identity for an MCP server, across the labels that people give it and the ways that harnesses respell those.

All of it is worked out from the catalogue when a search runs, so it holds for logs that are long deleted.
In this module a `label` is in its `plain` spelling.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from django.db.models import Q

from apeportal.db.prepared import execute
from apeportal.workspaces.models import Workspace
from evidence.findings.names import LEFT_OUT
from evidence.formats.addresses import is_digest
from evidence.formats.components import REMOTE, Kind, Use, fold, mcp_parts, package_parts, plain
from evidence.formats.values import sha256
from evidence.formats.versions import Versions
from evidence.impact.models import Label
from evidence.impact.search.labels import is_named_after, is_same_package, label_stems, own_names, stem, stems
from evidence.impact.search.matches import (
    NAMELESS,
    CatalogueRow,
    ComponentMatch,
    ComponentMatches,
    Gap,
    LabelLink,
    Spelling,
    VersionMatch,
    catalogue_rows,
    glob,
    is_pattern,
    match_row,
    plain_glob,
    server_identity,
    tool_identity,
)
from evidence.records.models import ERASED

# These start or reach other servers, so they do not tell which one a label is.
LAUNCHERS = {
    "npm:mcp-remote", "npm:supergateway", "npm:mcp-proxy", "npm:@smithery/cli", "npm:tsx", "npm:ts-node",
    "npm:dotenv-cli", "pypi:mcp-proxy", "pypi:mcp", "pypi:fastmcp", "pypi:uv",
    "remote:localhost", "remote:127.0.0.1", "remote:::1", "remote:0.0.0.0", "remote:host.docker.internal",
}  # fmt: skip
IN_SIGNED_LOGS = """
SELECT EXISTS (SELECT FROM (SELECT attested FROM records_log WHERE components && %s::int[] OFFSET 0) l WHERE attested)
"""

# By label, how it is known to be the server that is asked for.
Links = dict[str, LabelLink]


def is_hash(label: str) -> bool:
    return is_digest(label, "sha256")


def _is_remote(package: str) -> bool:
    return package_parts(package)[0] == REMOTE


class Servers:
    """What a workspace knows of its MCP servers: their labels, and the packages that were recorded behind those."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.rows: dict[str, list[CatalogueRow]] = defaultdict(list)
        # By label, then by package.
        self.behind: dict[str, dict[str, list[CatalogueRow]]] = defaultdict(lambda: defaultdict(list))
        self.by_package: dict[str, list[CatalogueRow]] = defaultdict(list)
        # Tools whose names do not state a server.
        self.loose_tools: list[CatalogueRow] = []
        loose = Q(kind=Kind.TOOL, key__regex="[-_:]") & ~Q(key__regex="^mcp:[^/]+/")
        for row in catalogue_rows(workspace, Q(kind=Kind.MCP_SERVER) | Q(kind=Kind.PACKAGE, use=Use.CONNECTED) | loose):
            package, _, label = row.key.partition(" ")
            if row.kind == Kind.MCP_SERVER:
                self.rows[plain(row.key)].append(row)
            elif row.kind == Kind.TOOL:
                self.loose_tools.append(row)
            elif label:
                self.behind[plain(label)][package].append(row)
                self.by_package[package].append(row)
        self.decisions = list(Label.objects.of(workspace).order_by("pk").values_list("package", "label", "confirmed"))

    @cached_property
    def tools(self) -> list[tuple[str, str, CatalogueRow]]:
        """Each tool that states its server: the label, its own plain name, and its row."""
        rows = catalogue_rows(self.workspace, Q(kind=Kind.TOOL, key__startswith=NAMELESS))
        return [(plain(parts[0]), plain(parts[1]), row) for row in rows if (parts := mcp_parts(row.key))]

    def spelled(self, label: str) -> str:
        """The label as people wrote it, if a configuration shows that."""
        rows = self.rows.get(label, [])
        return min(rows, key=lambda row: row.use != Use.CONNECTED).key if rows else label

    def decided(self, package: str) -> dict[str, bool]:
        """By label, people's word on whether it is the package."""
        return {plain(label): word for known, label, word in self.decisions if is_same_package(known, package)}

    def packages_of(self, label: str) -> set[str]:
        """The packages and hosts that the label is known to have stood for."""
        recorded = set(self.behind.get(label, ())) - LAUNCHERS
        confirmed = {package for package, known, word in self.decisions if word and plain(known) == label}
        return recorded | {new for new in confirmed if not any(is_same_package(new, old) for old in recorded)}

    def labels_of(self, package: str, rows: Collection[CatalogueRow], matched: ComponentMatches) -> Links:
        """The labels that are, or may be, the package. `rows` are its own."""
        recorded = {plain(label) for row in rows if (label := package_parts(row.key)[2])}
        decided = self.decided(package)
        likely = set() if is_pattern(package) or _is_remote(package) else stems(package)
        links = {}
        for label in sorted({*self.rows, *recorded, *decided}):
            if decided.get(label, is_named_after(package, Kind.MCP_SERVER, label)):
                links[label] = LabelLink.CONFIRMED
            elif label not in decided and (label in recorded or not likely.isdisjoint(label_stems(label))):
                links[label] = LabelLink.SUGGESTED
                if not is_pattern(package):
                    matched.suggest(package, self.spelled(label))
            elif label in recorded:
                links[label] = LabelLink.ONLY_IF_RECORDED
        links = self._with_hashed(links, package_parts(package)[1])
        matched.grounds.append([sorted(recorded), decided, sorted(filter(is_hash, links))])
        return links

    def _rows_behind_labels(self, package: str) -> list[CatalogueRow]:
        if package in self.by_package:
            return self.by_package[package]
        return [row for known, rows in self.by_package.items() if is_same_package(package, known) for row in rows]

    def _is_signed(self, package: str) -> bool:
        ids = [row.pk for row in self._rows_behind_labels(package)]
        return execute(IN_SIGNED_LOGS, [ids]).fetchall()[0][0]

    def _meant(self, label: str, packages: set[str]) -> set[str]:
        """Of the packages that a label has stood for, those that a search for it may mean. Ideally that is one."""
        tests = (
            lambda package: self.decided(package).get(label) is not False,
            lambda package: self.decided(package).get(label),
            self._is_signed,  # so that a log which nobody vouches for casts no doubt
            lambda package: not _is_remote(package),
            lambda package: is_named_after(package, Kind.MCP_SERVER, label),
            lambda package: stem(label) in stems(package),
        )
        for test in tests:
            if len(packages) > 1:
                packages = set(filter(test, packages)) or packages
        return {package for package in packages if self.decided(package).get(label) is not False}

    def named(self, name: str) -> dict[str, bool]:
        """The labels that a typed name or pattern gives, each with whether that is only a guess."""
        fits = plain_glob(fold(name))
        found = {} if is_pattern(name) else {plain(name): False}
        for label, rows in self.rows.items():
            if fits(label) or any(glob(fold(name))(row.key) for row in rows):
                found[label] = False
            elif guesses := [is_guess for own, is_guess in own_names(label) if fits(own)]:
                found[label] = all(guesses)
        return found

    def follow(self, name: str, versions: Versions, matched: ComponentMatches) -> tuple[Links, dict[str, str]]:
        """From a server's name to its packages, and on to their other labels.

        It adds the packages' rows behind those labels. It returns the labels, and any doubt about each package.
        """
        asked = self.named(name)
        links = dict.fromkeys(asked, LabelLink.NOT_NEEDED)
        everything = {package for label in self.behind for package in self.packages_of(label)}
        doubts = {package: "" for package in everything if plain(package_parts(package)[1]) == plain(name)}
        for label, is_guess in sorted(asked.items()):
            packages = self.packages_of(label)
            meant = self._meant(label, packages)
            shared = f"the label {self.spelled(label)} stands for several packages"
            for package in sorted(meant):
                if len(meant) > 1:
                    doubts.setdefault(package, shared)
                elif is_guess or _is_remote(package):
                    doubts.setdefault(package, "it only shares a host or part of a label with that server")
                else:
                    doubts[package] = ""
            if len(packages) > 1:
                names = tuple(sorted(package.removeprefix(":") for package in packages))
                matched.note_gaps(
                    [Gap("That label stands for several packages. Search for the one that you mean", names)]
                )
            # Whatever has the label is asked for, but a range can be meant for only one of them.
            for package in packages:
                doubt = "" if versions.is_everything or meant == {package} or len(packages) == 1 else shared
                rows = self.behind.get(label, {}).get(package, ())
                if not _is_remote(package):
                    matched.add(*(match_row(row, versions, is_behind_label=True, doubt=doubt) for row in rows))
        is_every_label = asked.keys() >= self.rows.keys() | self.behind.keys() and is_pattern(name)
        for package, doubt in [] if is_every_label else sorted(doubts.items()):
            rows = self._rows_behind_labels(package)
            elsewhere = [row for row in rows if plain(package_parts(row.key)[2]) not in asked]
            matched.add(*(match_row(row, versions, is_behind_label=True, doubt=doubt) for row in elsewhere))
            for label, link in self.labels_of(package, rows, matched).items():
                links[label] = max(links.get(label, link), min(link, LabelLink.SUGGESTED) if doubt else link)
        matched.suggestions = [pair for pair in matched.suggestions if plain(pair[1]) not in asked]
        links = self._with_hashed(links, name)
        matched.grounds.append([doubts, sorted(filter(is_hash, links))])
        return links, doubts

    def _with_hashed(self, links: Links, *names: str) -> Links:
        """Copilot's telemetry gives the sha256 of a label in its place. `names` are further spellings."""
        spellings = {*names, *links, *(row.name for label in links for row in self.rows.get(label, ()))}
        hashed = {
            sha256(name.encode(errors="replace")): links[plain(name)] for name in spellings if plain(name) in links
        }
        return links | {label: link for label, link in sorted(hashed.items()) if label in self.rows}

    def _loose_tools(
        self, links: Links, matched: ComponentMatches
    ) -> Iterator[tuple[str, str, CatalogueRow, Spelling]]:
        """The tools that may be of these servers though their names do not state it: label, own name, row and how."""
        nameless = [row for row in self.loose_tools if row.key.startswith(NAMELESS)]
        owners = defaultdict(set)
        for label, tool, _ in self.tools if nameless else ():
            owners[tool].add(label)
        for row in nameless:
            tool = plain(row.key.removeprefix(NAMELESS))
            is_known = bool(owners[tool]) and owners[tool] <= links.keys()
            if is_known:
                matched.grounds.append([tool, sorted(owners[tool])])
            for label in links:
                yield label, tool, row, Spelling.LIKELY if is_known else Spelling.NAMELESS
        for row in self.loose_tools:
            words = plain(row.key).split("_")
            has_prefix = row.key.startswith("mcp_")
            for start in {0, int(has_prefix)}:
                for end in range(start + 1, len(words)):
                    if (label := "_".join(words[start:end])) in links and row not in nameless:
                        is_marked = start or plain(row.key.partition("__")[0]) == label
                        yield label, "_".join(words[end:]), row, Spelling.LIKELY if is_marked else Spelling.WEAK

    def _other_packages(self, links: Links) -> Iterator[ComponentMatch]:
        """Another package behind a label shows that, in its log, the label meant something else."""
        for label in links:
            for package, rows in self.behind.get(label, {}).items():
                if package not in LAUNCHERS and not _is_remote(package):
                    for row in rows:
                        yield ComponentMatch(
                            row, VersionMatch.UNRECORDED, (row.identity,), can_hit=False, is_behind_label=False
                        )

    def _count_connected(self, matched: ComponentMatches) -> None:
        """Whose call it is that states no server depends on every server that its log has connected."""
        if any(match.spelling != Spelling.STATED for match in matched.by_id.values()):
            connected = (row for rows in self.rows.values() for row in rows if row.use == Use.CONNECTED)
            matched.add(*(ComponentMatch(row, VersionMatch.UNRECORDED, (), can_hit=False) for row in connected))

    def add_servers(
        self, links: Links, versions: Versions, matched: ComponentMatches, guessed: Collection[str] = ()
    ) -> None:
        """Adds every use of these servers."""
        if not links:
            return
        for label, link in links.items():
            for row in self.rows.get(label, ()):
                match = match_row(row, versions, link=link)
                matched.add(match._replace(is_guess=True) if label in guessed else match)
        for label, _, row, spelling in self._loose_tools(links, matched):
            identities = (server_identity(label),)
            matched.add(match_row(row, versions, identities=identities, link=links[label], spelling=spelling))
        for row in self.rows.get(plain(LEFT_OUT), ()):
            for label, link in links.items():
                nameless = match_row(row, versions, identities=(server_identity(label),), link=link, is_guess=False)
                matched.add(nameless._replace(spelling=Spelling.NAMELESS))
        matched.add(*self._other_packages(links))
        self._count_connected(matched)

    def add_tools(self, server: str, tool: str, versions: Versions, matched: ComponentMatches) -> None:
        """Adds the tools of that name or pattern, under every label of the server, and what gives their versions."""
        about_servers = ComponentMatches()
        links, _ = self.follow(server, versions, about_servers)
        guessed = self.named(server)
        fits = plain_glob(fold(tool))
        found = [(*entry, Spelling.STATED) for entry in self.tools if entry[0] in links]
        by_server: dict[str, set[str]] = defaultdict(set)
        for label, own_name, row, spelling in (*found, *self._loose_tools(links, about_servers)):
            if fits(own_name) or own_name == sha256(tool.encode(errors="replace")):
                is_exact = spelling != Spelling.STATED and not is_pattern(server + tool) and label in guessed
                identities = (tool_identity(label, own_name),)
                match = match_row(row, versions, identities=identities, link=links[label])
                match = match._replace(spelling=Spelling.LIKELY if is_exact else spelling)
                matched.add(match._replace(is_guess=True) if guessed.get(label) else match)
                by_server[server_identity(label)].update(identities)
        about_servers.add(*self._other_packages(links))
        for label in links:
            about_servers.add(
                *(match_row(row, versions) for row in self.rows.get(label, ()) if row.is_connected_server)
            )
        for match in about_servers.by_id.values():
            if tools := by_server.get(match.row.identity):
                matched.add(match._replace(can_hit=False, identities=tuple(sorted(tools))))
        self._count_connected(matched)
        matched.note_gaps(about_servers.gaps)
        matched.grounds += about_servers.grounds
        for package, label in about_servers.suggestions:
            if server_identity(label) in by_server:
                matched.suggest(package, label)

    def gaps(self, matched: ComponentMatches) -> Iterator[Gap]:
        """The servers and calls that could be the one that is asked for, and are not counted."""
        rows = [matched.by_id[pk].row for pk in matched.ids_that_hit]
        counted = {row.identity for row in rows}
        counted |= {server_identity(parts[0]) for row in rows if (parts := mcp_parts(row.key))}
        unknown = [
            self.spelled(label)
            for label, (row, *_) in self.rows.items()
            if row.identity not in counted and row.name not in (LEFT_OUT, ERASED) and not self.packages_of(label)
        ]
        if unknown:
            yield Gap(
                "No package is recorded for these MCP servers, so any of them could be it", tuple(sorted(unknown))
            )
        nameless = {row.name for row in self.loose_tools if row.key.startswith(NAMELESS)}
        if nameless or plain(LEFT_OUT) in self.rows:
            query = {Kind.MCP_SERVER.value: LEFT_OUT} if plain(LEFT_OUT) in self.rows else {}
            yield Gap("Some MCP calls name no server, so any of them could be to it", tuple(sorted(nameless)), query)
