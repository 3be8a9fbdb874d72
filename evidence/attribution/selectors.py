"""A subject's change with its lines traced, worked out from the stored bytes each time."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from django.core.cache import caches

from apeportal.core import budget
from apeportal.core.batching import batches
from apeportal.core.source import source_digest
from apeportal.db.sight import whole
from apeportal.errors import Refusal
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.attribution.activity import Activity, read_activity
from evidence.attribution.models import Share
from evidence.attribution.tracing import Range, trace, untraced
from evidence.explorer.sittings import note_reading
from evidence.formats.changes import Change, File, is_lock_file
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import sha256
from evidence.records.changes import CitedChange, changes_of, parsed_change
from evidence.records.logs import analyse_each
from evidence.records.models import Log, Subject
from evidence.records.selectors import Dossier, dossiers
from evidence.records.sessions import recording_key
from evidence.records.snapshots import beginnings

VERSION = source_digest("evidence/attribution", "evidence/findings", "evidence/formats")[:16]
# Ranges hold no text, so they may stay in memory while the rest of a long diff is loaded.
RANGES_KEPT_SECONDS = 600
SECONDS_FOR_SHARES = 3.0
SHARES_AT_ONCE = 200


def _cited_logs(dossier: Dossier) -> list[Log]:
    """Where any process evidence is verified, only its logs count."""
    processes = [statement for statement in dossier.statements if statement.kind == EvidenceKind.PROCESS]
    counted = [statement for statement in processes if statement.verified] or processes
    return list(dict.fromkeys(log for statement in counted for log in dossier.citations[statement]))


def _held_in(logs: Sequence[Log]) -> dict[Log, Log]:
    """For each log, the longest of these that begins with its very bytes."""
    snapshots = defaultdict(list)
    for log in sorted(logs, key=lambda log: log.size):
        snapshots[recording_key(log)].append(log)
    found: dict[Log, Log] = {}
    for *shorter, longest in snapshots.values():
        try:
            found |= dict.fromkeys(beginnings(longest, shorter), longest)
        except Refusal:  # reading it will say why
            continue
    return {log: found.get(log, log) for log in logs}


@dataclass
class Authorship:
    """What can be said about who wrote a subject's change. Nothing is read until it is asked for."""

    subject: Subject
    cited: CitedChange | None
    cited_logs: list[Log]
    # Why the change cannot be shown, and why each log could not be used. Both are filled in by reading.
    refusal: str = ""
    unread: dict[Log, str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(log.size for log in self.cited_logs) + (self.cited.log.size if self.cited else 0)

    @cached_property
    def change(self) -> Change | None:
        if self.cited is None:
            return None
        if self.cited.log.shown_state != Log.State.PRESENT:
            self.refusal = f"The change is {self.cited.log.shown_state}."
            return None
        try:
            return parsed_change(self.cited.log, self.subject)
        except Refusal as refusal:
            self.refusal = str(refusal)
            return None

    @cached_property
    def held_in(self) -> dict[Log, Log]:
        readable = [log for log in self.cited_logs if log.shown_state == Log.State.PRESENT]
        self.unread |= {log: f"It is {log.shown_state}." for log in self.cited_logs if log not in readable}
        return _held_in(readable)

    @cached_property
    def logs(self) -> list[Log]:
        """Those that an origin's number stands for. A write that several record goes to the first: a transcript."""

        def place(log: Log) -> tuple[object, ...]:
            return log.format.endswith("-hooks") or log.format == "otlp", log.started_at or log.dated_at, log.pk

        return sorted(set(self.held_in.values()), key=place)

    @cached_property
    def activities(self) -> list[Activity]:
        outcomes = dict(analyse_each(self.logs, read_activity))
        self.unread |= {log: str(outcome) for log, outcome in outcomes.items() if isinstance(outcome, Refusal)}
        return [outcome if isinstance(outcome := outcomes[log], Activity) else Activity() for log in self.logs]

    @cached_property
    def _ranges(self) -> list[list[Range]]:
        if not self.change or not self.cited:
            return []
        key = "ranges-" + sha256(" ".join(log.digest for log in (self.cited.log, *self.logs)).encode())
        if (known := caches["process"].get(key)) is not None:
            return known
        (ranges,) = budget.run_each(trace, [budget.Call((self.change, self.activities), self.size)])
        if isinstance(ranges, Refusal):
            self.refusal = f"Its lines could not be traced. {ranges}"
            return untraced(self.change)
        if self.unread.keys().isdisjoint(self.logs):
            caches["process"].set(key, ranges, RANGES_KEPT_SECONDS)
        return ranges

    @property
    def files(self) -> list[tuple[File, list[Range]]]:
        return list(zip(self.change.files, self._ranges, strict=True)) if self.change else []

    @cached_property
    def counts(self) -> tuple[int, int]:
        """How many added lines were traced, and how many there are. Lock files are left out."""
        files = [(file, ranges) for file, ranges in self.files if not is_lock_file(file.path)]
        traced = sum(end - start + 1 for _, ranges in files for start, end, origin in ranges if origin)
        return traced, sum(file.added for file, _ in files)


def _authorship(dossier: Dossier, changes: Sequence[CitedChange], *, whole_range: bool) -> Authorship:
    """A commit can be attested alone, and as the head of a range."""
    trusted = [one for one in changes if one.statement.trust == changes[0].statement.trust]
    if whole_range:  # even if it is absent: an approval is of the whole range, so a part must not stand in for it
        trusted.sort(key=lambda one: -len(one.statement.claims.source_commits))
    else:
        trusted.sort(key=lambda one: (one.log.state in Log.ABSENT, bool(one.statement.claims.source_commits)))
    return Authorship(dossier.subject, next(iter(trusted), None), _cited_logs(dossier))


def authorship_of(
    actor: Actor, dossier: Dossier, counts: Callable[[CitedChange], bool], *, whole_range: bool
) -> Authorship:
    """With the best of the changes that count. The trail records who read it."""
    actor.require(*READERS)
    changes = changes_of(actor.workspace, [dossier.subject])[dossier.subject.pk]
    found = _authorship(dossier, list(filter(counts, changes)), whole_range=whole_range)
    if found.cited and found.cited.log.shown_state == Log.State.PRESENT:
        note_reading(actor, found.cited.log)
    return found


def _share(found: Authorship, stored: Share | None) -> Share:
    subject = found.subject
    share = Share(workspace_id=subject.workspace_id, subject=subject, revision=subject.revision, version=VERSION)
    logs = [*found.cited_logs, *([found.cited.log] if found.cited else [])]
    if stored and any(log.state in Log.DELETED for log in logs):  # a deletion changes no figure
        share.agent, share.added = stored.agent, stored.added
    elif found.change and len(found.change.parents) < 2:  # a merge's lines are those of the commits that it brings
        share.agent, share.added = found.counts
    else:
        share.agent = share.added = 0
    return share


@whole()
def shares(
    workspace: Workspace, subjects: Collection[Subject], seconds: float = SECONDS_FOR_SHARES
) -> dict[int, Share]:
    """By subject id. Those that there is no time to work out are left out: ask again, and it goes on from there."""
    stored = {share.subject_id: share for share in Share.objects.of(workspace).filter(subject__in=subjects)}
    found = {
        subject.pk: share
        for subject in subjects
        if (share := stored.get(subject.pk)) and (share.revision, share.version) == (subject.revision, VERSION)
    }
    deadline = time.monotonic() + seconds
    fresh: list[Share] = []
    for batch in batches([subject for subject in subjects if subject.pk not in found], SHARES_AT_ONCE):
        changes = changes_of(workspace, batch)
        for dossier in dossiers(workspace, batch):
            if fresh and time.monotonic() > deadline:
                break
            one = _authorship(dossier, changes[dossier.subject.pk], whole_range=False)
            fresh.append(_share(one, stored.get(dossier.subject.pk)))
        if time.monotonic() > deadline:
            break
    fresh.sort(key=lambda share: share.subject_id)  # so that two askers cannot deadlock
    columns = ["revision", "version", "agent", "added"]
    Share.objects.bulk_create(fresh, update_conflicts=True, unique_fields=["subject"], update_fields=columns)
    return found | {share.subject_id: share for share in fresh}
