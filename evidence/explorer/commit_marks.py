"""Where in a log's timeline each commit of its session was made."""

import bisect
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from apeportal.workspaces.models import Workspace
from evidence.formats.logs.session import Event
from evidence.records.dossiers import subjects_citing
from evidence.records.logs import body
from evidence.records.models import Log, Subject
from evidence.records.outline import Outline

NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass
class CommitMark:
    subject: Subject
    # The log of this session that its evidence cites.
    log: Log
    # The last event before it. None if it lies outside this log, or if nothing says where it lies.
    event: int | None = None
    # The cited log is, byte for byte, the beginning of the log that is shown.
    cites_these_bytes: bool = False


def _beginnings(log: Log, snapshots: Sequence[Log]) -> set[Log]:
    """Those snapshots, given shortest first, with which the log begins. Sharing its session id proves nothing."""
    found = {log}
    if shorter := [snapshot for snapshot in snapshots if snapshot.size < log.size]:
        data, hashed, end = memoryview(body(log)), hashlib.sha256(), 0
        for snapshot in shorter:
            hashed.update(data[end : snapshot.size])
            end = snapshot.size
            if hashed.hexdigest() == snapshot.digest:
                found.add(snapshot)
    return found


def _last_event_by(moment: datetime | None, times: Sequence[datetime]) -> int | None:
    if not moment or not times or times[-1] == NEVER or moment < times[0]:
        return None
    return bisect.bisect(times, moment) - 1


def commit_marks(workspace: Workspace, outline: Outline, log: Log, events: Sequence[Event] = ()) -> list[CommitMark]:
    """One for each commit of the session, oldest first. Without `events`, none has a place."""
    citing = subjects_citing(workspace, outline.logs)
    own = outline.recording_of(log)
    beginnings = _beginnings(log, [snapshot for snapshot in own.snapshots if citing[snapshot.pk]]) if events else set()
    # Events without a time take that of the one before, and a clock that jumps back is ignored.
    times = list(itertools.accumulate((event.at or NEVER for event in events), max))
    marks: dict[Subject, CommitMark] = {}
    # Where a commit cites several logs, the last one here places it: a snapshot of this log, or else the latest log.
    others = sorted(set(outline.logs).difference(own.snapshots), key=lambda other: other.ended_at or NEVER)
    for cited in [*others, *own.snapshots]:
        is_own = outline.recording_of(cited) is own
        if not events or (is_own and cited.events > log.events):  # it was made after this snapshot
            event = None
        elif cited in beginnings or (is_own and not cited.ended_at):
            event = min(cited.events, len(events)) - 1
        elif log != own.longest and cited.ended_at and cited.ended_at > times[-1]:
            event = None
        else:
            event = _last_event_by(cited.ended_at, times)
        for subject in citing[cited.pk]:
            marks[subject] = CommitMark(subject, cited, event, cited in beginnings)
    return sorted(marks.values(), key=lambda mark: (mark.subject.ended_at, mark.log.size, mark.subject.pk))
