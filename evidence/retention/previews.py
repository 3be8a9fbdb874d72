"""What a request will do or has done, for its page, the API and the letter."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime

from django.template.loader import render_to_string
from django.utils import timezone

from apeportal.batching import in_batches
from apeportal.errors import Conflict
from apeportal.jobs.models import Job
from evidence.formats.values import Json
from evidence.records.models import Log
from evidence.retention.keeping import counted_from, kept_by, months_after
from evidence.retention.models import Deletion, Erasure, Item, Redaction

# A page counts this many logs as it opens. A job counts a larger request.
COUNTED_AT_ONCE = 200


@dataclass
class Row:
    item: Item
    # "hold" or "floor": as things stand or, once the log has been dealt with, as they stood.
    kept_by: str | None
    floor_ends: datetime
    deletion: Deletion | None
    redacted_copy: str | None

    @property
    def is_ours(self) -> bool:
        return self.deletion is not None and self.deletion.erasure_id == self.item.erasure_id

    @property
    def fate(self) -> str:
        """A deleted state, a reason for having stayed, a keeper, or the choice that waits to be carried out."""
        item = self.item
        if item.log.state in Log.DELETED:
            return item.log.state if self.is_ours and item.log.state != Log.State.EXPIRED else "gone"
        if item.choice == Item.Choice.KEEP and not item.kept:
            return Item.Kept.CHOICE
        return item.kept or self.kept_by or item.choice


def rows(erasure: Erasure, items: Sequence[Item]) -> list[Row]:
    logs = [item.log for item in items]
    keepers, starts = kept_by(erasure.workspace, logs), counted_from(erasure.workspace, logs)
    records = Deletion.objects.filter(log__in=logs).select_related("record").defer("record__body")
    deletions = {deletion.log_id: deletion for deletion in records}
    redactions = Redaction.objects.of(erasure.workspace).filter(original__in=[log.digest for log in logs])
    copies = dict(redactions.values_list("original", "copy"))

    def keeper(item: Item) -> str | None:
        if item.kept or item.log.state in Log.DELETED:
            return item.kept if item.kept in (Item.Kept.HOLD, Item.Kept.FLOOR) else None
        return keepers[item.log]

    return [
        Row(item, keeper(item), months_after(starts[item.log]), deletions.get(item.log_id), copies.get(item.log.digest))
        for item in items
    ]


def is_large(erasure: Erasure) -> bool:
    return erasure.items.order_by("log")[COUNTED_AT_ONCE:].exists()


def count(erasure: Erasure) -> Json:
    """Reads every log of the request."""
    fates: Counter[str] = Counter()
    copies: Counter[tuple[str, str]] = Counter()
    floor_ends, records = "", set()
    for batch in in_batches(erasure.items.select_related("log"), 1000, "log_id"):
        for row in rows(erasure, batch):
            fates[str(row.fate)] += 1
            if row.fate == Item.Kept.FLOOR:
                floor_ends = max(floor_ends, str(row.floor_ends.date()))
            if row.deletion and row.is_ours:
                copies.update((copy["place"], copy["outcome"]) for copy in row.deletion.copies or ())
                records.add(row.deletion.record.digest if row.deletion.record else "")
    return {
        "fates": dict(fates),
        "floor_ends": floor_ends,
        "copies": [(place, outcome, number) for (place, outcome), number in sorted(copies.items())],
        "records": sorted(records - {""}),
    }


def keep_tally(erasure: Erasure) -> None:
    """Stores nothing if the request has changed meanwhile: that change starts another count."""
    tally = count(erasure) | {"counted_at": timezone.now().isoformat()} if is_large(erasure) else {}
    Erasure.objects.filter(pk=erasure.pk, basis=erasure.basis, approver=erasure.approver_id).update(tally=tally)


def recount(job: Job) -> None:
    keep_tally(Erasure.objects.of(job.workspace).get(pk=job.arguments["erasure"]))


def summary(erasure: Erasure) -> Json:
    """Empty for a large request that waits to be counted."""
    if not is_large(erasure):
        return count(erasure)
    return erasure.tally and erasure.tally | {"counted_at": datetime.fromisoformat(erasure.tally["counted_at"])}


def letter(erasure: Erasure) -> str:
    """Plain text for the officer to address and send. It is written from counts, and names nobody."""
    if erasure.kind != Erasure.Kind.ERASURE or erasure.receipt is None:
        raise Conflict("The letter is written once an erasure has run.")
    found = summary(erasure) or count(erasure)
    outcomes: Counter[str] = Counter()
    for _, outcome, number in found["copies"]:
        outcomes[outcome] += number
    context = {
        "erasure": erasure,
        "today": timezone.now(),
        "fates": found["fates"],
        "kept": [(why, found["fates"][why], label) for why, label in Item.Kept.choices if why in found["fates"]],
        "floor_ends": found["floor_ends"] and date.fromisoformat(found["floor_ends"]),
        "outcomes": sorted(outcomes.items()),
    }
    return render_to_string("retention/letter.txt", context)
