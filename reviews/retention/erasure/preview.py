"""What a request will do or has done, for its page, the API and the letter."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from django.template.loader import render_to_string
from django.utils import timezone

from apeportal.core.batching import in_batches
from apeportal.errors import Conflict
from apeportal.jobs.models import Job
from evidence.formats.values import Json, canonical
from evidence.records.models import Log
from evidence.registries.protocol import Outcome
from reviews.retention.erasure.elsewhere import Going, Staying, files_since_search
from reviews.retention.erasure.executions import EventsRow, events_rows
from reviews.retention.holds import counted_from, kept_by, months_after
from reviews.retention.models import Deletion, Erasure, Item, Redaction
from reviews.retention.registry_copies import count_expired_copies

# A page counts this many logs as it opens. A job counts a larger request.
COUNTED_AT_ONCE = 200
# Few enough for JavaScript to read the number exactly.
BASIS_BYTES = 6


@dataclass
class Row:
    item: Item
    # "hold" or "floor", as things stand.
    kept_by: str | None
    floor_ends: datetime
    deletion: Deletion | None
    redacted_copy: str | None

    @property
    def is_ours(self) -> bool:
        return self.deletion is not None and self.deletion.erasure_id == self.item.erasure_id

    @property
    def is_outstanding(self) -> bool:
        item, deletion = self.item, self.deletion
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
    keepers, starts = kept_by(erasure.workspace, logs), counted_from(erasure.workspace, logs)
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
    """Rows that are on show are not worked out again, so that the totals and the basis agree with them."""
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
    fates: Counter[str] = field(default_factory=Counter)
    floor_ends: str = ""
    # By place and outcome, the copies of what has been deleted.
    copies: Counter[tuple[str, str]] = field(default_factory=Counter)
    records: set[str] = field(default_factory=set)


def preview(erasure: Erasure, shown: Sequence[Row] = (), shown_events: Sequence[EventsRow] | None = None) -> Preview:
    """Looks at every log of the request."""
    found = Preview(new_files=files_since_search(erasure))
    fingerprint = hashlib.sha256(canonical([str(erasure.uuid), str(erasure.returned_at), erasure.redacted_kinds]))
    for row in _all_rows(erasure, shown):
        item = row.item
        found.fates[str(row.fate)] += 1
        if row.is_outstanding:
            found.items.setdefault(row.kept_by, []).append(item.pk)
            if row.kept_by != Item.Kept.HOLD:
                fingerprint.update(canonical([item.log.digest, item.choice, row.kept_by, item.strays]))
        if row.fate == Item.Kept.FLOOR:
            found.floor_ends = max(found.floor_ends, str(row.floor_ends.date()))
        if row.deletion and row.is_ours:
            found.copies.update((copy["place"], copy["outcome"]) for copy in row.deletion.copies or ())
            if row.deletion.record:
                found.records.add(row.deletion.record.digest)
    for events in events_rows(erasure) if shown_events is None else shown_events:
        found.fates[str(events.fate)] += 1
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


def count(erasure: Erasure, shown: Sequence[Row] = (), shown_events: Sequence[EventsRow] | None = None) -> Json:
    found = preview(erasure, shown, shown_events)
    return {
        "basis": found.basis,
        "held": [] if erasure.approver_id else found.items.get(Item.Kept.HOLD, []),
        "held_events": [] if erasure.approver_id else found.events.get(Item.Kept.HOLD, []),
        "fates": dict(found.fates),
        "new_files": len(found.new_files),
        "floor_ends": found.floor_ends,
        "copies": [(place, outcome, number) for (place, outcome), number in sorted(found.copies.items())],
        "records": sorted(found.records),
    }


def keep_tally(erasure: Erasure) -> None:
    """Stores nothing if the request has changed meanwhile: that change starts another count."""
    tally = count(erasure) | {"counted_at": timezone.now().isoformat()} if is_large(erasure) else {}
    Erasure.objects.filter(pk=erasure.pk, revision=erasure.revision).update(tally=tally)


def recount(job: Job) -> None:
    keep_tally(Erasure.objects.of(job.workspace).get(pk=job.arguments["erasure"]))


def _is_held_since_count(tally: Json, shown: Sequence[Row], shown_events: Sequence[EventsRow]) -> bool:
    logs = {row.item.pk for row in shown if row.is_outstanding and row.kept_by == Item.Kept.HOLD}
    events = {row.item.pk for row in shown_events if row.fate == Item.Kept.HOLD}
    return bool(logs.difference(tally.get("held", ())) or events.difference(tally.get("held_events", ())))


def summary(erasure: Erasure, shown: Sequence[Row] = (), shown_events: Sequence[EventsRow] | None = None) -> Json:
    """Empty for a large request that waits to be counted, or whose totals would erase what is shown as held."""
    if not is_large(erasure):
        return count(erasure, shown, shown_events)
    if not erasure.tally:
        return {}
    if erasure.state == Erasure.State.PROPOSED and _is_held_since_count(erasure.tally, shown, shown_events or ()):
        return {}
    return erasure.tally | {"counted_at": datetime.fromisoformat(erasure.tally["counted_at"])}


# By fate, in the letter's order. Each follows "3 session logs are".
REASONS = {
    "hold": "under a legal hold: needed for a legal matter, an investigation or a review that is still open",
    "freed": "due to be erased once we have approved that, as our reason for waiting has ended",
    "erase": "due to be erased, which has not been done yet",
    "redact": "due to have your details removed, which has not been done yet",
    "choice": "kept by our decision",
    "unredactable": "kept because your details could not be removed without damaging the rest",
    "late": "newer than our search, and waiting for a decision",
    "floor": "less than six months old. We keep these records for at least six months, so that the work can be checked",
}
# A request that has ended promises nothing for these.
UNFINISHED = ("freed", "erase", "redact", "late")
NOT_ERASED = "still stored, and not erased under this request"
WENT = {
    Going.FILES: "Reports and saved searches that mentioned you",
    Going.COMPONENTS: "Names of software tools that included your details",
    Going.NOTES: "Staff notes that mentioned you",
}
STAYS = {
    Staying.FILES: "Reports, saved searches and staff notes that mention you or a similar name",
    Staying.COMPONENTS: "Names of software tools that include your details, and that other records relied on",
    Staying.COLUMNS: "Names of sessions or projects that include your details, and that other records relied on",
    Staying.LABELS: "Names of other files, their owners or their sources that include your details",
    Staying.NOTES: "Staff notes that mention you, and that were needed for a legal matter or another request",
}
OTHER_RECORDS = "Other records that mention you, such as comments, notes or our history of who did what"


def _in_plain_words(counts: dict[str, int], words: dict[str, str]) -> list[tuple[str, int]]:
    plain: Counter[str] = Counter()
    for what, count in counts.items():
        plain[words.get(what, OTHER_RECORDS)] += count
    return list(plain.items())


def write_letter(erasure: Erasure) -> str:
    """Plain text for the officer to address and send. It says how things stand now."""
    if erasure.kind != Erasure.Kind.ERASURE or erasure.receipt is None:
        raise Conflict("The letter is written once an erasure has run.")
    found = preview(erasure)
    is_open = erasure.state not in Erasure.CLOSED
    kept: Counter[str] = Counter()
    if not is_open:
        kept[NOT_ERASED] = sum(found.fates[fate] for fate in UNFINISHED)
    for fate, reason in REASONS.items():
        if is_open or fate not in UNFINISHED:
            kept[reason] = found.fates[fate]
    outcomes: Counter[str] = Counter()
    for (_, outcome), count in found.copies.items():
        outcomes[outcome] += count
    context = {
        "erasure": erasure,
        "today": timezone.now(),
        "is_open": is_open,
        "will_go_on": is_open and bool(erasure.reason.key),
        "fates": dict(found.fates),
        "kept": list((+kept).items()),
        "kept_count": kept.total(),
        "floor_ends": found.floor_ends and date.fromisoformat(found.floor_ends),
        "went": _in_plain_words(erasure.went, dict(WENT.items())),
        "stays": _in_plain_words(erasure.survey.get("staying", {}), dict(STAYS.items())),
        "copies_gone": outcomes[Outcome.GONE],
        "copies_refused": outcomes[Outcome.REFUSED],
        "copies_not_ours": outcomes[Outcome.NOT_OURS],
        "copies_pending": outcomes[Outcome.PENDING],
        "expired_copies": count_expired_copies(erasure.workspace, apart_from=erasure) if erasure.terms_id else 0,
        "records": sorted(found.records | {erasure.receipt.digest}) if found.records else [],
    }
    return render_to_string("retention/letter.txt", context)
