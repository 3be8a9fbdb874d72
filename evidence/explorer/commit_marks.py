"""Where in a timeline the session's commits were made."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from apeportal.workspaces.models import Workspace
from evidence.explorer.timeline import NEVER
from evidence.formats.values import EARLIEST
from evidence.records.models import Log, Subject
from evidence.records.selectors import subjects_citing
from evidence.records.sessions import Outline
from evidence.records.snapshots import beginnings

# A subagent that makes the commit itself starts just after the last event of the log that the commit cites.
SPAWN_TIME = timedelta(minutes=1)


@dataclass
class CommitMark:
    """Where in a timeline a commit was made."""

    subject: Subject
    # The log of this session that its evidence cites.
    log: Log
    # The last event before it. None if it lies outside this log, or if nothing says where it lies.
    event: int | None = None
    # The cited log is, byte for byte, the beginning of the log that is shown.
    cites_these_bytes: bool = False


def _last_event_by(moment: datetime | None, times: Sequence[float]) -> int | None:
    if not moment or not times or times[-1] == NEVER or moment.timestamp() < times[0]:
        return None
    return bisect.bisect(times, moment.timestamp()) - 1


def commit_marks(workspace: Workspace, outline: Outline, log: Log, times: Sequence[float] = ()) -> list[CommitMark]:
    """One for each commit of the session, oldest first. Without the `times` of its events, none has a place."""
    citing = subjects_citing(workspace, outline.logs)
    own = outline.recording_of(log)
    prefixes = beginnings(log, [snapshot for snapshot in own.snapshots if citing[snapshot.pk]]) if times else set()
    marks: dict[Subject, CommitMark] = {}
    # Where a commit cites several logs, the last one here places it: a snapshot of this log, or else the latest log.
    others = sorted(set(outline.logs).difference(own.snapshots), key=lambda other: other.ended_at or EARLIEST)
    for cited in [*others, *own.snapshots]:
        is_own = outline.recording_of(cited) is own
        if not times or (is_own and cited.events > log.events):  # it was made after this snapshot
            event = None
        elif cited in prefixes or (is_own and not cited.ended_at):
            event = min(cited.events, len(times)) - 1
        elif log != own.longest and cited.ended_at and cited.ended_at.timestamp() > times[-1]:
            event = None
        else:
            event = _last_event_by(cited.ended_at, times)
        for subject in citing[cited.pk]:
            marks[subject] = CommitMark(subject, cited, event, cited in prefixes)
    if own.is_subagent and log.started_at:  # it has no part in the commits that were made before it began
        began = log.started_at - SPAWN_TIME
        marks = {
            subject: mark for subject, mark in marks.items() if subject.ended_at >= began or mark.log in own.snapshots
        }
    return sorted(marks.values(), key=lambda mark: (mark.subject.ended_at, mark.log.size, mark.subject.pk))
