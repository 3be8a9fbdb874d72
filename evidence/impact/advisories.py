"""Keeping OSV records, and the table that ties their packages to the labels in logs."""

import itertools
from dataclasses import dataclass, field

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.batching import batches
from apeportal.errors import Invalid
from apeportal.text import storable
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.bulk import save_many
from apeportal.workspaces.models import Workspace
from evidence.formats.components import fold
from evidence.formats.osv import Record, read_advisories
from evidence.formats.values import sha256, text
from evidence.impact.clues import familiar_stems, read_package
from evidence.impact.incidents import redefining
from evidence.impact.labels import stems
from evidence.impact.models import Advisory, Label
from evidence.impact.saved import RESPONDERS, read_words

BATCH = 1000
LISTED = 100


@dataclass
class Added:
    new: int = 0
    revised: int = 0
    # Held already, in this revision or a later one.
    known: int = 0
    refused: int = 0
    # The first identifiers, and the first refusals.
    advisories: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"Advisories: {self.new:,} new, {self.revised:,} revised, {self.known:,} known, {self.refused:,} refused."
        )


def _supersedes(given: Record, held: Advisory) -> bool:
    """The later `modified` wins. Some databases leave it blank, and then the later arrival does."""
    is_older = given.modified_at and held.modified_at and given.modified_at < held.modified_at
    return not is_older and given.data != bytes(held.record)


def _store(actor: Actor, records: list[Record], added: Added) -> None:
    workspace, changed = actor.workspace, {}
    with actor.acting(*RESPONDERS):
        identifiers = [given.identifier for given in records]
        held = {row.identifier: row for row in Advisory.objects.of(workspace).filter(identifier__in=identifiers)}
        for identifier, given in zip(identifiers, records, strict=True):
            if not (row := held.get(identifier)):
                row = held[identifier] = Advisory(workspace_id=workspace.pk, identifier=identifier, names=[])
                added.new += 1
            elif _supersedes(given, row):
                row.revisions += 1
                added.revised += 1
            else:
                added.known += 1
                continue
            row.names = list(dict.fromkeys([*given.names, *row.names]))  # a saved search may rest on an old alias
            row.summary = storable(text(given.content.get("summary")))[:500]
            row.record, row.modified_at, row.withdrawn_at = given.data, given.modified_at, given.withdrawn_at
            row.packages = sorted({entry.package for entry in given.affected})
            row.stems, row.received_at = sorted({name for key in row.packages for name in stems(key)}), timezone.now()
            changed[identifier] = row
        if changed:
            with redefining(actor):
                save_many(list(changed.values()))
            digests = {name: sha256(bytes(row.record)) for name, row in itertools.islice(changed.items(), LISTED)}
            record(actor, "advisory.add", next(iter(changed)), count=len(changed), records=digests)
    added.advisories = list(dict.fromkeys([*added.advisories, *identifiers]))[:LISTED]


def add_advisories(actor: Actor, data: bytes) -> Added:
    """Takes what can be read, and is refused if nothing can."""
    actor.require(*RESPONDERS)
    added, entries = Added(), read_advisories(data)
    for batch in batches(entries, BATCH):
        refusals = [storable(str(entry)) for entry in batch if isinstance(entry, Invalid)]
        added.refused, added.refusals = added.refused + len(refusals), [*added.refusals, *refusals][:LISTED]
        if records := [entry for entry in batch if isinstance(entry, Record)]:
            _store(actor, records, added)
    if not added.advisories:
        raise Invalid(added.refusals[0])
    return added


def resembling_inventory(workspace: Workspace) -> QuerySet[Advisory]:
    """Advisories for a package whose name is like something that was seen. Only a search tells if they hit."""
    return Advisory.objects.of(workspace).filter(stems__overlap=list(familiar_stems(workspace)))


def decide_label(actor: Actor, package: str, label: str, confirmed: bool | None) -> None:
    """Confirms or rejects that logs mean this package by that label. None takes the decision back."""
    key = {"package": read_package(read_words(package, "a package", 300)), "label": fold(read_words(label, "a label"))}
    with actor.acting(*RESPONDERS), redefining(actor):
        Label.objects.of(actor.workspace).filter(**key).delete()
        if confirmed is not None:
            Label.objects.create(workspace=actor.workspace, confirmed=confirmed, decided_by=actor.name, **key)
        record(actor, "label.decide", key["package"], label=key["label"], confirmed=confirmed)
