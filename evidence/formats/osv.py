"""Advisories in the Open Source Vulnerability format: one record, a list of them, or a zip."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from apeportal.core.text import storable
from apeportal.errors import Invalid, TooLarge
from evidence.formats.components import ecosystem_name, package_key
from evidence.formats.json_records import read_records, refuse_oversize
from evidence.formats.values import Json, canonical, items, mapping, mappings, moment, text
from evidence.formats.versions import NATIVE, SEMVER, Interval, Versions, rank
from evidence.formats.zips import UNREADABLE, open_zip

LARGEST_RECORD = 16 * 2**20
LARGEST_UNPACKED = 4 * 2**30
LONGEST_NAME = 300
EVENTS = ("introduced", "fixed", "last_affected", "limit")
RANGE_EXAMPLE = '{"type": "SEMVER", "events": [{"introduced": "1.0.16"}, {"fixed": "2.0.0"}]}'


class Affected(NamedTuple):
    # As `package_key` gives it.
    package: str
    versions: Versions


@dataclass
class Record:
    identifier: str
    aliases: list[str]
    modified_at: datetime | None
    withdrawn_at: datetime | None
    affected: list[Affected]
    content: Json

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name.upper() for name in (self.identifier, *self.aliases)))

    @property
    def details(self) -> str:
        return storable(text(self.content.get("details")))

    @property
    def references(self) -> list[str]:
        return [storable(text(entry.get("url"))) for entry in mappings(self.content.get("references"))]

    @property
    def data(self) -> bytes:
        return canonical(self.content)


def _intervals(events: list[tuple[str, str]], scheme: str) -> Iterator[Interval]:
    """The affected intervals of an OSV range.

    Events may come in any order. A version must also lie below one of the limits, if there are any.
    """
    limits = [version for name, version in events if name == "limit"]
    ceilings = [()] if not limits or "*" in limits else [(("<", limit),) for limit in limits]
    is_open = ("introduced", "0") in events
    start: tuple[tuple[str, str], ...] = ()
    spans = []
    steps = [event for event in events if event[0] != "limit" and event != ("introduced", "0")]
    steps.sort(key=lambda step: rank(step[1], scheme))
    for _, tied in itertools.groupby(steps, key=lambda step: rank(step[1], scheme)):
        # A version that ends one span and begins the next is affected.
        order = ("fixed", "introduced", "last_affected") if is_open else EVENTS
        for name, version in sorted(tied, key=lambda step: order.index(step[0])):
            if name == "introduced" and not is_open:
                is_open = True
                start = ((">=", version),)
            elif name != "introduced" and is_open:
                is_open = False
                spans.append((*start, ("<" if name == "fixed" else "<=", version)))
    for span in [*spans, start] if is_open else spans:
        yield from (Interval((*span, *ceiling), scheme) for ceiling in ceilings)


def _versions(entry: Json, ecosystem: str) -> Versions:
    native = ecosystem if ecosystem in NATIVE else SEMVER
    listed = [version for item in items(entry.get("versions")) if (version := text(item).strip())]
    intervals = [Interval((("=", version),), native) for version in listed]
    incomplete = False
    for given in items(entry.get("ranges")):
        kind = text(mapping(given).get("type")).upper()
        steps = mappings(mapping(given).get("events"))
        events = [(name, text(version).strip()) for step in steps for name, version in step.items()]
        scheme = SEMVER if kind == "SEMVER" else native
        names = {name for name, _ in events}
        bounds = [version for name, version in events if (name, version) not in (("introduced", "0"), ("limit", "*"))]
        is_ordered = all(rank(version, scheme) is not None for version in bounds)
        is_whole = kind in ("SEMVER", "ECOSYSTEM", "GIT") and "introduced" in names and names <= set(EVENTS)
        if not is_whole or (kind == "SEMVER" and not is_ordered):
            raise Invalid(f"The range {json.dumps(given)[:200]} cannot be read. One looks like {RANGE_EXAMPLE}.")
        if kind == "GIT" or not is_ordered:
            incomplete = incomplete or not listed  # a list spells out what such a range holds
        else:
            intervals.extend(_intervals(events, scheme))
    return Versions(tuple(intervals), incomplete or not intervals)


def _time(identifier: str, content: Json, name: str) -> datetime | None:
    """A record's time, or None. Go's database writes the year 1 where it has none."""
    given = content.get(name)
    if given and not moment(given) and not text(given).startswith("0001-01-01"):
        raise Invalid(f'{identifier}: "{name}" is not a time such as 2026-05-26T20:50:05Z.')
    return moment(given)


def read_record(value: Any) -> Record:
    content = mapping(value)
    if not 0 < len(identifier := storable(text(content.get("id"))).strip()) <= LONGEST_NAME:
        raise Invalid('It is not an OSV record, which is JSON with an "id" and a list of "affected" packages.')
    affected = []
    for entry in mappings(content.get("affected")):
        package = mapping(entry.get("package"))
        if 0 < len(name := storable(text(package.get("name"))).strip()) <= LONGEST_NAME:
            ecosystem = ecosystem_name(storable(text(package.get("ecosystem"))))[:50]
            try:
                affected.append(Affected(package_key(ecosystem, name), _versions(entry, ecosystem)))
            except Invalid as error:
                raise Invalid(f"{identifier}: {error}") from None
    modified_at = _time(identifier, content, "modified")
    withdrawn_at = _time(identifier, content, "withdrawn")
    if not affected and not withdrawn_at:
        raise Invalid(f'{identifier} names no package under "affected", so there is nothing to search for.')
    aliases = [
        alias
        for item in items(content.get("aliases"))
        if 0 < len(alias := storable(text(item)).strip()) <= LONGEST_NAME
    ]
    return Record(identifier, aliases, modified_at, withdrawn_at, affected, content)


def _documents(data: bytes) -> Iterator[tuple[str, bytes]]:
    if not data.startswith(b"PK"):
        yield "", re.sub(rb"\A\s*```\w*|```\s*\Z", b"", data)  # pasted from a chat or a ticket
        return
    try:
        with open_zip(io.BytesIO(data)) as archive:
            members = [
                member
                for member in archive.infolist()
                if member.filename.lower().endswith(".json") and not member.filename.startswith("__MACOSX/")
            ]
            sizes = [member.file_size for member in members]
            if max(sizes, default=0) > LARGEST_RECORD or sum(sizes) > LARGEST_UNPACKED:
                limits = f"{LARGEST_RECORD >> 20} MB for one file or {LARGEST_UNPACKED >> 30} GB in all"
                raise TooLarge(f"Unpacked, the zip is over the limit of {limits}.")
            for member in members:
                with archive.open(member) as file:
                    yield f"{member.filename}: ", file.read(LARGEST_RECORD)
    except UNREADABLE:
        raise Invalid("The zip is damaged, or needs a password.") from None


def _flaw(document: bytes) -> str:
    try:
        json.loads(document)
    except (ValueError, RecursionError) as error:
        return f" ({error})"
    return ""


def read_advisories(data: bytes) -> Iterator[Record | Invalid]:
    """Each record, or why it cannot be read. One bad record does not stop the rest."""
    refuse_oversize(len(data))
    is_empty = True
    for where, document in _documents(data):
        records = read_records(document)
        if any(record.value is None for record in records):
            is_empty = False
            yield Invalid(f"{where}It is not valid JSON in UTF-8{_flaw(document)}.")
            continue
        for record in records:
            for value in items(mapping(record.value).get("vulns", record.value)):
                is_empty = False
                try:
                    yield read_record(value)
                except Invalid as error:
                    yield Invalid(f"{where}{error}")
    if is_empty:
        yield Invalid("It holds no OSV record.")
