"""The letter that tells a person what was erased, and what stays."""

from collections import Counter
from datetime import date

from django.template.loader import render_to_string
from django.utils import timezone

from apeportal.errors import Conflict
from evidence.registries.protocol import Outcome
from reviews.retention.erasure.elsewhere import Going, Staying
from reviews.retention.erasure.preview import preview
from reviews.retention.models import Erasure
from reviews.retention.registry_copies import count_expired_copies

# By fate, in the letter's order. Each follows "3 task records are".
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
    Staying.COLUMNS: "Names of tasks or projects that include your details, and that other records relied on",
    Staying.LABELS: "Names of other files, their owners or their sources that include your details",
    Staying.NOTES: "Staff notes that mention you, and that were needed for a legal matter or another request",
}
OTHER_RECORDS = "Other records that mention you, such as comments, notes or our history of who did what"


def _in_plain_words(counts: dict[str, int], words: dict[str, str]) -> list[tuple[str, int]]:
    plain: Counter[str] = Counter()
    for what, count in counts.items():
        plain[words.get(what, OTHER_RECORDS)] += count
    return list(plain.items())


def _kept_by_reason(fates: Counter[str], *, is_open: bool) -> dict[str, int]:
    kept = {}
    if not is_open:
        kept[NOT_ERASED] = sum(fates[fate] for fate in UNFINISHED)
    for fate, reason in REASONS.items():
        if is_open or fate not in UNFINISHED:
            kept[reason] = fates[fate]
    return {reason: count for reason, count in kept.items() if count}


def write_letter(erasure: Erasure) -> str:
    """The letter as plain text, for the officer to address and send. It says how things stand now."""
    if erasure.kind != Erasure.Kind.ERASURE or erasure.receipt is None:
        raise Conflict("The letter is written once an erasure has run.")
    found = preview(erasure)
    is_open = erasure.state not in Erasure.CLOSED
    fates = found.log_fates + found.event_fates  # to its reader, either is the record of a task
    kept = _kept_by_reason(fates, is_open=is_open)
    outcomes: Counter[str] = Counter()
    for (_, outcome), count in found.copies.items():
        outcomes[outcome] += count
    context = {
        "erasure": erasure,
        "today": timezone.now(),
        "is_open": is_open,
        "will_go_on": is_open and bool(erasure.reason.key),
        "fates": dict(fates),
        "has_events": bool(found.event_fates),
        "kept": list(kept.items()),
        "kept_count": sum(kept.values()),
        "floor_ends": found.floor_ends and date.fromisoformat(found.floor_ends),
        "went": _in_plain_words(erasure.went, dict(WENT.items())),
        "stays": _in_plain_words(erasure.survey.staying or {}, dict(STAYS.items())),
        "copies_gone": outcomes[Outcome.GONE],
        "copies_refused": outcomes[Outcome.REFUSED],
        "copies_not_ours": outcomes[Outcome.NOT_OURS],
        "copies_pending": outcomes[Outcome.PENDING],
        "expired_copies": count_expired_copies(erasure.workspace, apart_from=erasure) if erasure.terms_id else 0,
        "records": sorted(found.records | {erasure.receipt.digest}) if found.records else [],
    }
    return render_to_string("retention/letter.txt", context)
