"""A subject's change with its lines traced, worked out from the stored bytes each time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from django.core.cache import caches

from apeportal.core import budget
from apeportal.errors import Refusal, Unavailable
from apeportal.workspaces.actors import READERS, Actor
from evidence.attribution.activity import Activity, read_activity
from evidence.attribution.tracing import Range, trace, untraced
from evidence.explorer.sittings import note_reading
from evidence.formats.changes import Change, File, is_lock_file
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import sha256
from evidence.records.changes import CitedChange, changes_of, parsed_change
from evidence.records.logs import analyse_each
from evidence.records.models import Log, Subject
from evidence.records.selectors import Dossier
from evidence.records.sessions import recording_key
from evidence.records.snapshots import beginnings

# Ranges hold no text, so they may stay in memory while the rest of a long diff is loaded.
RANGES_KEPT_SECONDS = 600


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
    # Some of the reading failed for a reason that may pass, such as a log store that did not answer.
    was_interrupted: bool = False

    def _reason(self, refusal: Refusal) -> str:
        self.was_interrupted |= isinstance(refusal, Unavailable)
        return str(refusal)

    @property
    def sources(self) -> list[Log]:
        """The logs and the change."""
        return [*self.cited_logs, self.cited.log] if self.cited else self.cited_logs

    @property
    def size(self) -> int:
        return sum(log.size for log in self.sources)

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
            self.refusal = self._reason(refusal)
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
        activities = []
        for log in self.logs:
            outcome = outcomes[log]
            if isinstance(outcome, Refusal):
                self.unread[log] = self._reason(outcome)
                outcome = Activity()
            activities.append(outcome)
        return activities

    @cached_property
    def _ranges(self) -> list[list[Range]]:
        if not self.change or not self.cited:
            return []
        key = "ranges-" + sha256(" ".join(log.digest for log in (self.cited.log, *self.logs)).encode())
        if (known := caches["process"].get(key)) is not None:
            return known
        (ranges,) = budget.run_each(trace, [budget.Call((self.change, self.activities), self.size)])
        if isinstance(ranges, Refusal):
            self.refusal = f"Its lines could not be traced. {self._reason(ranges)}"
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


def best_authorship(dossier: Dossier, changes: Sequence[CitedChange], *, whole_range: bool) -> Authorship:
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
    found = best_authorship(dossier, list(filter(counts, changes)), whole_range=whole_range)
    if found.cited and found.cited.log.shown_state == Log.State.PRESENT:
        note_reading(actor, found.cited.log)
    return found
