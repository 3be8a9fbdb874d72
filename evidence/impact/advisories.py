"""OSV advisories, and the table that links packages to labels in logs."""

import itertools
from dataclasses import dataclass, field

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.core.text import storable
from apeportal.db.bulk import save_many
from apeportal.errors import Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.components import fold
from evidence.formats.osv import Record, read_advisories
from evidence.formats.values import sha256, text
from evidence.impact.incidents import changing_what_searches_match
from evidence.impact.models import Advisory, Label
from evidence.impact.saved_searches import RESPONDERS, read_words
from evidence.impact.search.labels import familiar_stems, read_package, stems

BATCH = 1000
LISTED = 100


@dataclass
class Added:
    """What became of the advisories in one file."""

    new: int = 0
    revised: int = 0
    # Stored already, in this revision or a later one.
    known: int = 0
    refused: int = 0
    # The first identifiers, and the first refusals.
    advisories: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"Advisories: {self.new:,} new, {self.revised:,} revised, {self.known:,} known, {self.refused:,} refused."
        )


def _supersedes(given: Record, stored: Advisory) -> bool:
    """The later `modified` wins. Some databases leave it blank, and then the later arrival does."""
    is_older = given.modified_at and stored.modified_at and given.modified_at < stored.modified_at
    return not is_older and given.data != bytes(stored.record)


def _store(actor: Actor, records: list[Record], added: Added) -> None:
    workspace = actor.workspace
    changed = {}
    with actor.acting(*RESPONDERS):
        identifiers = [given.identifier for given in records]
        stored = {row.identifier: row for row in Advisory.objects.of(workspace).filter(identifier__in=identifiers)}
        for identifier, given in zip(identifiers, records, strict=True):
            row = stored.get(identifier)
            if not row:
                row = stored[identifier] = Advisory(workspace_id=workspace.pk, identifier=identifier, names=[])
                added.new += 1
            elif _supersedes(given, row):
                row.revisions += 1
                added.revised += 1
            else:
                added.known += 1
                continue
            row.names = list(dict.fromkeys([*given.names, *row.names]))  # to say that an alias is gone
            row.summary = storable(text(given.content.get("summary")))[:500]
            row.record = given.data
            row.modified_at = given.modified_at
            row.withdrawn_at = given.withdrawn_at
            row.packages = sorted({entry.package for entry in given.affected})
            row.stems = sorted(set().union(*map(stems, row.packages)))
            row.received_at = timezone.now()
            changed[identifier] = row
        if changed:
            with changing_what_searches_match(actor):
                save_many(list(changed.values()))
            digests = {name: sha256(bytes(row.record)) for name, row in itertools.islice(changed.items(), LISTED)}
            record(actor, "advisory.add", next(iter(changed)), count=len(changed), records=digests)
    added.advisories = list(dict.fromkeys([*added.advisories, *identifiers]))[:LISTED]


def add_advisories(actor: Actor, data: bytes) -> Added:
    """Stores the OSV records of a file. It takes those that can be read, and is refused if none can."""
    actor.require(*RESPONDERS)
    added = Added()
    for batch in batches(read_advisories(data), BATCH):
        refusals = [storable(str(entry)) for entry in batch if isinstance(entry, Invalid)]
        added.refused += len(refusals)
        added.refusals = [*added.refusals, *refusals][:LISTED]
        if records := [entry for entry in batch if isinstance(entry, Record)]:
            _store(actor, records, added)
    if not added.advisories:
        raise Invalid(added.refusals[0])
    return added


def delete_advisory(actor: Actor, advisory: Advisory) -> None:
    """A search for it then matches nothing. A feed that still has it brings it back when that changes."""
    with actor.acting(*RESPONDERS), changing_what_searches_match(actor):
        Advisory.objects.of(actor.workspace).filter(pk=advisory.pk).delete()
        record(actor, "advisory.delete", advisory.identifier, sha256=sha256(bytes(advisory.record)))


def resembling_inventory(workspace: Workspace) -> QuerySet[Advisory]:
    """Advisories for a package whose name is like something that was seen. Only a search tells if they hit."""
    return Advisory.objects.of(workspace).filter(stems__overlap=list(familiar_stems(workspace)))


def decide_label(actor: Actor, package: str, label: str, confirmed: bool | None) -> None:
    """Confirms or rejects that logs mean this package by that label. None takes the decision back."""
    key = {"package": read_package(read_words(package, "a package", 300)), "label": fold(read_words(label, "a label"))}
    with actor.acting(*RESPONDERS), changing_what_searches_match(actor):
        Label.objects.of(actor.workspace).filter(**key).delete()
        if confirmed is not None:
            Label.objects.create(workspace=actor.workspace, confirmed=confirmed, decided_by=actor.name, **key)
        record(actor, "label.decide", key["package"], label=key["label"], confirmed=confirmed)
