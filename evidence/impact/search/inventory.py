"""Every component that was ever seen, by version, and the names that a search box can offer."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from itertools import chain

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Case, F, Func, Max, Min, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Length

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind, fold, key_of, package_parts
from evidence.formats.values import Json
from evidence.formats.versions import SEMVER, rank
from evidence.impact.models import Advisory
from evidence.impact.search.component_match import match_components
from evidence.impact.search.query import ADVISORY, ANY, ONE_NAME, SELECTORS, SIGNER, Query, split_versions
from evidence.records.models import Component, TrustedKey

ADVISORY_ID = re.compile(r"(?:CVE|GHSA|MAL|GO|PYSEC|RUSTSEC|OSV)-\w{4}-[\w-]+", re.IGNORECASE)
MOST_SUGGESTIONS = 12
MOST_NAMES_COMPARED = 20_000
# A package is one entry, whatever label it ran under. So is a server, however harnesses respell its label.
ENTRY_KEY = Case(
    When(kind=Kind.PACKAGE, then=Func("key", Value(" "), Value(1), function="split_part")),
    When(kind=Kind.MCP_SERVER, then=Func("key", Value("[-_.: ]+"), Value("-"), Value("g"), function="regexp_replace")),
    default=F("key"),
    output_field=TextField(),
)


@dataclass
class VersionSeen:
    version: str
    first_seen: datetime
    last_seen: datetime


@dataclass
class InventoryEntry:
    kind: str
    name: str
    first_seen: datetime
    last_seen: datetime
    ecosystem: str
    # Newest first.
    versions: list[VersionSeen]


def of_kind(components: QuerySet[Component], kind: str) -> QuerySet[Component]:
    return components if kind in ("", ANY) else components.filter(kind=kind)


def containing(components: QuerySet[Component], text: str) -> QuerySet[Component]:
    return components.filter(Q(key__contains=key_of(Kind.TOOL, text)) | Q(name__icontains=text))


def group(components: QuerySet) -> QuerySet:
    """One row for all the spellings and versions of a component. Lists break ties by its `pk`, that of the first."""
    rows = components.annotate(entry_key=ENTRY_KEY).values("kind", "entry_key")
    return rows.annotate(
        spelled=Min("name"), first=Min("first_seen"), last=Max("last_seen"), ids=ArrayAgg("id"), pk=Min("id")
    )


def _newest_first(versions: Collection[str]) -> list[str]:
    """Those that are no version numbers come last."""
    numbers = [version for version in versions if rank(version, SEMVER)]
    numbers.sort(key=lambda version: rank(version, SEMVER), reverse=True)
    return numbers + sorted(set(versions) - set(numbers), reverse=True)


def entries(rows: list[Json]) -> list[InventoryEntry]:
    """Adds their versions to rows of `group`."""
    components = Component.objects.in_bulk(list(chain.from_iterable(row["ids"] for row in rows)))
    found = []
    for row in rows:
        times: dict[str, list[datetime]] = defaultdict(list)
        for pk in row["ids"]:
            component = components[pk]
            times[component.version] += [component.first_seen, component.last_seen]
        versions = [VersionSeen(version, min(times[version]), max(times[version])) for version in _newest_first(times)]
        ecosystem = package_parts(row["entry_key"])[0] if row["kind"] == Kind.PACKAGE else ""
        found.append(InventoryEntry(row["kind"], row["spelled"], row["first"], row["last"], ecosystem, versions))
    return found


def suggestions(workspace: Workspace, text: str, selector: str) -> list[tuple[str, str]]:
    """Names that contain the text, each with what it names: components, shortest first, then keys and advisories."""
    components = containing(of_kind(Component.objects.of(workspace), selector), text)
    rows = group(components).order_by(Length("entry_key"), "entry_key")[:MOST_SUGGESTIONS]
    found = [(row["spelled"], SELECTORS[row["kind"]]) for row in rows]
    if selector in (ANY, SIGNER):
        keys = TrustedKey.objects.of(workspace).filter(name__icontains=text)[:MOST_SUGGESTIONS]
        found += [(name, SELECTORS[SIGNER]) for name in keys.values_list("name", flat=True)]
    if selector == ADVISORY or (selector == ANY and "-" in text):
        advisories = Advisory.objects.of(workspace).filter(identifier__startswith=text.upper()).order_by("-identifier")
        identifiers = advisories.values_list("identifier", flat=True)[:MOST_SUGGESTIONS]
        found += [(identifier, SELECTORS[ADVISORY]) for identifier in identifiers]
    return found[:MOST_SUGGESTIONS]


def near_names(workspace: Workspace, name: str) -> list[tuple[str, str]]:
    """Kinds and names that someone who found nothing may have meant. They never count as hits."""
    wanted = fold(name).strip("*")
    seen = Component.objects.of(workspace).values_list("kind", "name").distinct()[:MOST_NAMES_COMPARED]
    known = {fold(spelled): (kind, spelled) for kind, spelled in seen}
    overlapping = [folded for folded in known if wanted in folded or (len(folded) > 4 and folded in wanted)]
    near = [*difflib.get_close_matches(wanted, known, n=4, cutoff=0.8), *sorted(overlapping, key=len)[:4]]
    return [known[folded] for folded in dict.fromkeys(near)]


def read_search_box(workspace: Workspace, text: str, selector: str) -> dict[str, str]:
    """What was typed into the one box, as the parameters of a query."""
    text = text.strip().strip("`'\"“”‘’")  # as it is pasted from an advisory or a chat
    if text.startswith("{"):
        raise Invalid("That looks like an OSV record. Paste it under Advisories, and the portal will search for it.")
    is_component = Component.objects.of(workspace).filter(name__iexact=text).exists()
    if selector == ANY and not is_component:
        advisories = Advisory.objects.of(workspace).filter(names__contains=[text.upper()])
        if ADVISORY_ID.fullmatch(text) or advisories.exists():
            return {ADVISORY: text}
        if TrustedKey.objects.of(workspace).filter(Q(name__iexact=text) | Q(fingerprint=text.lower())).exists():
            return {SIGNER: text}
    if is_component or selector in (SIGNER, ADVISORY, Kind.CONTEXT):
        return {selector: text}
    name, versions = split_versions(text)
    if re.search(r"[\s,;]", name) and not match_components(workspace, Query.read({selector: name})).ids_that_hit:
        raise Invalid(f"Nothing has the name {name[:80]!r}. {ONE_NAME}")
    return {selector: name, "versions": versions} if versions else {selector: name}
