"""Everything that was ever seen, by version, and the names that a search box can offer."""

import difflib
import re

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Case, F, Func, Max, Min, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Length

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind, fold, key_of, package_parts
from evidence.formats.values import Json
from evidence.formats.versions import SEMVER, rank
from evidence.impact.models import Advisory
from evidence.impact.search.query import ADVISORY, ANY, SELECTORS, SIGNER, split_versions
from evidence.records.models import Component, TrustedKey

ADVISORY_ID = re.compile(r"(?:CVE|GHSA|MAL|GO|PYSEC|RUSTSEC|OSV)-\w{4}-[\w-]+", re.IGNORECASE)
OFFERED = 12
# A package is one thing, whatever label it ran under.
THING = Case(
    When(kind=Kind.PACKAGE, then=Func("key", Value(" "), Value(1), function="split_part")),
    default=F("key"),
    output_field=TextField(),
)


def _containing(workspace: Workspace, text: str, kind: str = "") -> QuerySet:
    rows = Component.objects.of(workspace).annotate(thing=THING)
    rows = rows.filter(kind=kind) if kind and kind != ANY else rows
    return rows.filter(Q(key__contains=key_of(Kind.TOOL, text)) | Q(name__icontains=text.strip())) if text else rows


def things(workspace: Workspace, text: str = "", kind: str = "") -> QuerySet:
    """One row for each thing. Its `pk` is that of its first spelling, by which lists break ties."""
    rows = _containing(workspace, text, kind).values("kind", "thing")
    return rows.annotate(
        spelled=Min("name"), first=Min("first_seen"), last=Max("last_seen"), ids=ArrayAgg("id"), pk=Min("id")
    )


def described(rows: list[Json]) -> list[Json]:
    """Rows of `things`, each with its versions, newest first."""
    components = Component.objects.in_bulk([pk for row in rows for pk in row["ids"]])
    entries = []
    for row in rows:
        periods: dict[str, list] = {}
        for component in map(components.__getitem__, row["ids"]):
            periods.setdefault(component.version, []).extend((component.first_seen, component.last_seen))
        ordered = sorted((v for v in periods if rank(v, SEMVER)), key=lambda v: rank(v, SEMVER), reverse=True)
        ordered += sorted(periods.keys() - set(ordered), reverse=True)
        entry = {"kind": row["kind"], "name": row["spelled"], "first_seen": row["first"], "last_seen": row["last"]}
        entry["ecosystem"] = package_parts(row["thing"])[0] if row["kind"] == Kind.PACKAGE else ""
        entry["versions"] = [
            {"version": v, "first_seen": min(periods[v]), "last_seen": max(periods[v])} for v in ordered
        ]
        entries.append(entry)
    return entries


def suggestions(workspace: Workspace, text: str, selector: str) -> list[tuple[str, str]]:
    """Names that contain the text, shortest first, each with what it names."""
    found = []
    if selector in (ANY, SIGNER):
        keys = TrustedKey.objects.of(workspace).filter(name__icontains=text)[:OFFERED]
        found += [(name, SELECTORS[SIGNER]) for name in keys.values_list("name", flat=True)]
    if selector == ADVISORY or (selector == ANY and "-" in text):
        advisories = Advisory.objects.of(workspace).filter(identifier__startswith=text.upper()).order_by("-identifier")
        found += [(name, SELECTORS[ADVISORY]) for name in advisories.values_list("identifier", flat=True)[:OFFERED]]
    rows = things(workspace, text, selector).order_by(Length("thing"), "thing")[:OFFERED]
    return [*((row["spelled"], SELECTORS[row["kind"]]) for row in rows), *found][:OFFERED]


def near_names(workspace: Workspace, name: str) -> list[tuple[str, str]]:
    """Kinds and names that someone who found nothing may have meant. They never count as hits."""
    wanted, known = fold(name).strip("*"), {}
    for kind, spelled in Component.objects.of(workspace).values_list("kind", "name").distinct()[:20_000]:
        known[fold(spelled)] = (kind, spelled)
    containing = [folded for folded in known if wanted in folded or (len(folded) > 4 and folded in wanted)]
    near = [*difflib.get_close_matches(wanted, known, 4, 0.8), *sorted(containing, key=len)[:4]]
    return [known[folded] for folded in dict.fromkeys(near)]


def read_box(workspace: Workspace, text: str, selector: str) -> dict[str, str]:
    """What was typed into the one box, as the parameters of a query."""
    if (text := text.strip()).startswith("{"):
        raise Invalid("That looks like an OSV record. Paste it under Advisories, and the portal will search for it.")
    is_component = Component.objects.of(workspace).filter(name__iexact=text).exists()
    if selector == ANY and not is_component:
        if (
            ADVISORY_ID.fullmatch(text)
            or Advisory.objects.of(workspace).filter(names__contains=[text.upper()]).exists()
        ):
            return {ADVISORY: text}
        if TrustedKey.objects.of(workspace).filter(Q(name__iexact=text) | Q(fingerprint=text.lower())).exists():
            return {SIGNER: text}
    if is_component or selector in (SIGNER, ADVISORY, Kind.CONTEXT):
        return {selector: text}
    name, versions = split_versions(text)
    return {selector: name} | ({"versions": versions} if versions else {})
