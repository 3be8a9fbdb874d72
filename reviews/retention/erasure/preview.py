"""What a request will do or has done: the fate of each log, the totals, and the basis that an approval must quote."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from django.utils import timezone

from apeportal.core.batching import in_batches
from apeportal.jobs.models import Job
from evidence.formats.values import canonical
from evidence.records.models import Log
from reviews.retention.erasure.elsewhere import files_since_search
from reviews.retention.erasure.executions import EventsRow, events_rows
from reviews.retention.erasure.unlisted import MOST_OFFERED, other_snapshots
from reviews.retention.holds import counted_from, kept_by, months_after
from reviews.retention.models import CopyOutcome, Deletion, Erasure, Item, Redaction, Tally

# A page counts this many logs as it opens. A job counts a larger request.
COUNTED_AT_ONCE = 200
# Few enough for JavaScript to read the number exactly.
BASIS_BYTES = 6


@dataclass
class Row:
    """A log in a request, with what keeps it now or how it was deleted."""

    item: Item
    # "hold" or "floor", as things stand.
    kept_by: str | None
    floor_ends: datetime
    deletion: Deletion | None
    redacted_copy: str | None

    @property
    def copies(self) -> list[CopyOutcome]:
        return self.deletion.copies if self.deletion else []

    @property
    def is_ours(self) -> bool:
        """Whether this request deleted the log."""
        return self.deletion is not None and self.deletion.erasure_id == self.item.erasure_id

    @property
    def is_outstanding(self) -> bool:
        item = self.item
        deletion = self.deletion
        if deletion and (deletion.erasure_id or deletion.cause != Deletion.Cause.RETENTION):
            return False
        return item.choice != Item.Choice.KEEP and item.kept != Item.Kept.UNREDACTABLE

    @property
    def fate(self) -> str:
        """A deleted state, a reason for staying, or the choice that waits to be carried out.

        "freed" is a log that had to stay, and that nothing keeps any longer. "doubtful" is one that is kept, and
        that nothing shows to be about the person.
        """
        item = self.item
        if item.log.state in Log.DELETED:
            return item.log.state if self.is_ours and item.log.state != Log.State.EXPIRED else "gone"
        if item.kept in (Item.Kept.LATE, Item.Kept.UNREDACTABLE):
            return item.kept
        if item.choice == Item.Choice.KEEP:
            is_unnamed = item.source == Item.Source.SESSION and not item.matches
            return "doubtful" if item.source in Item.DOUBTFUL or is_unnamed else Item.Kept.CHOICE
        if item.approved and self.kept_by != Item.Kept.HOLD:
            return item.choice
        return self.kept_by or ("freed" if item.kept else item.choice)


def rows(erasure: Erasure, items: Sequence[Item]) -> list[Row]:
    logs = [item.log for item in items]
    keepers = kept_by(erasure.workspace, logs)
    starts = counted_from(erasure.workspace, logs)
    records = Deletion.objects.filter(log__in=logs).select_related("record").defer("record__body")
    deletions = {deletion.log_id: deletion for deletion in records}
    redactions = Redaction.objects.of(erasure.workspace).filter(original__in=[log.digest for log in logs])
    copies = dict(redactions.values_list("original", "copy"))
    return [
        Row(
            item,
            None if item.log.state in Log.DELETED else keepers[item.log],
            months_after(starts[item.log]),
            deletions.get(item.log_id),
            copies.get(item.log.digest),
        )
        for item in items
    ]


def _all_rows(erasure: Erasure, shown: Sequence[Row]) -> Iterator[Row]:
    """Every row of the request. Those in `shown` are reused, so that the totals and the basis agree with them."""
    known = {row.item.pk: row for row in shown}
    for batch in in_batches(erasure.items.select_related("log"), 1000, "log_id"):
        others = [item for item in batch if item.pk not in known]
        fresh = {row.item.pk: row for row in rows(erasure, others)} if others else {}
        for item in batch:
            yield known.get(item.pk) or fresh[item.pk]


@dataclass
class Preview:
    """What approving a request would delete now."""

    # A fingerprint of exactly that. An approval must quote it.
    basis: int = 0
    # The ids of the items that are to go, by what keeps them: None, "floor" or "hold".
    items: dict[str | None, list[int]] = field(default_factory=dict)
    # The same for execution events. "late" keeps those that have changed since the search.
    events: dict[str | None, list[int]] = field(default_factory=dict)
    # The blobs of stored files that are to go, and that are newer than the search.
    new_files: list[str] = field(default_factory=list)
    # By fate, how many logs have it, and how many executions.
    log_fates: Counter[str] = field(default_factory=Counter)
    event_fates: Counter[str] = field(default_factory=Counter)
    floor_ends: str = ""
    # By place and outcome, the copies of what has been deleted.
    copies: Counter[tuple[str, str]] = field(default_factory=Counter)
    records: set[str] = field(default_factory=set)


def preview(erasure: Erasure, shown: Sequence[Row] = (), shown_events: Sequence[EventsRow] | None = None) -> Preview:
    """Works out the preview, from every log and execution of the request."""
    found = Preview(new_files=files_since_search(erasure))
    fingerprint = hashlib.sha256(canonical([str(erasure.uuid), str(erasure.returned_at), erasure.redacted_kinds]))
    for row in _all_rows(erasure, shown):
        item = row.item
        found.log_fates[str(row.fate)] += 1
        if row.is_outstanding:
            found.items.setdefault(row.kept_by, []).append(item.pk)
            if row.kept_by != Item.Kept.HOLD:
                fingerprint.update(canonical([item.log.digest, item.choice, row.kept_by, item.strays]))
        if row.fate == Item.Kept.FLOOR:
            found.floor_ends = max(found.floor_ends, str(row.floor_ends.date()))
        if row.deletion and row.is_ours:
            found.copies.update((copy.place, copy.outcome.value) for copy in row.deletion.copies)
            if row.deletion.record:
                found.records.add(row.deletion.record.digest)
    for events in events_rows(erasure) if shown_events is None else shown_events:
        found.event_fates[str(events.fate)] += 1
        if events.fate == Item.Kept.FLOOR:
            found.floor_ends = max(found.floor_ends, str(events.floor_ends.date()))
        if events.is_outstanding:
            keeper = Item.Kept.LATE if events.has_changed else events.kept_by
            found.events.setdefault(keeper, []).append(events.item.pk)
            if keeper in (None, Item.Kept.FLOOR):
                fingerprint.update(canonical([str(events.item.execution_id), events.item.last_delivery, keeper]))
    fingerprint.update(canonical(sorted(erasure.trace_blobs + found.new_files)))
    found.basis = int.from_bytes(fingerprint.digest()[:BASIS_BYTES])
    return found


def is_large(erasure: Erasure) -> bool:
    return erasure.items.order_by("log")[COUNTED_AT_ONCE:].exists()


def count(erasure: Erasure, shown: Sequence[Row] = (), shown_events: Sequence[EventsRow] | None = None) -> Tally:
    found = preview(erasure, shown, shown_events)
    return Tally(
        basis=found.basis,
        held=[] if erasure.approver_id else found.items.get(Item.Kept.HOLD, []),
        held_events=[] if erasure.approver_id else found.events.get(Item.Kept.HOLD, []),
        fates=dict(found.log_fates + found.event_fates),
        new_files=len(found.new_files),
        floor_ends=found.floor_ends,
        copies=[(place, outcome, number) for (place, outcome), number in sorted(found.copies.items())],
        records=sorted(found.records),
    )


def keep_tally(erasure: Erasure) -> None:
    """Counts a large request and stores its totals, unless it has changed meanwhile: that starts another count."""
    stored = {}
    if is_large(erasure):
        others = sorted(other_snapshots(erasure).values_list("pk", flat=True))[:MOST_OFFERED]
        stored = msgspec.to_builtins(msgspec.structs.replace(count(erasure), others=others, counted_at=timezone.now()))
    Erasure.objects.filter(pk=erasure.pk, revision=erasure.revision).update(tally_json=stored)


def recount(job: Job) -> None:
    """The job that counts a large request."""
    keep_tally(Erasure.objects.of(job.workspace).get(pk=job.arguments["erasure"]))


def _is_held_since_count(tally: Tally, shown: Sequence[Row], shown_events: Sequence[EventsRow]) -> bool:
    logs = {row.item.pk for row in shown if row.is_outstanding and row.kept_by == Item.Kept.HOLD}
    events = {row.item.pk for row in shown_events if row.fate == Item.Kept.HOLD}
    return bool(logs.difference(tally.held) or events.difference(tally.held_events))


def summary(
    erasure: Erasure, shown: Sequence[Row] = (), shown_events: Sequence[EventsRow] | None = None
) -> Tally | None:
    """The totals to show. None for a large request that is not counted, or whose totals miss a hold that is shown."""
    if not is_large(erasure):
        return count(erasure, shown, shown_events)
    tally = erasure.tally
    if tally and erasure.state == Erasure.State.PROPOSED and _is_held_since_count(tally, shown, shown_events or ()):
        return None
    return tally
