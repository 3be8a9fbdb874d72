"""Deciding where logs are cut, so that a snapshot's file holds only what the one before it lacks.

A plan does the reading and encrypting, without the lock. Under the lock, `is_outdated` says whether to plan again,
and the rows are pointed at the new files. A file is never changed: a log that is cut anew gets a new file and key.

A claimed session id only says which logs are worth comparing. Their bytes decide.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import QuerySet

from apeportal.db.locks import try_share_lock_until_commit
from apeportal.db.prepared import ANY_TEXT, FEW_IDS, execute
from apeportal.errors import Refusal
from apeportal.storage import cipher, store
from apeportal.workspaces.models import Workspace
from evidence.formats.prefixes import longest_prefix
from evidence.formats.values import sha256
from evidence.records import bodies
from evidence.records.facts import LogFacts
from evidence.records.models import Leftover, Log
from evidence.records.prepared import PreparedLog
from evidence.records.sessions import recording_key

# A backup holds this lock. No stored log gets a new file meanwhile, so the files that its dump names stay to be copied.
FILES_STAY = "log files stay"
# Any number of unrelated logs can claim one id. These bound the work for each.
MOST_KIN = 1000
MOST_LONGER_READ = 8
# A smaller file would seldom lose a whole disk block.
WORTH_COMPACTING = 128 * 2**10
COLUMNS = ("digest", "state", "blob", "key", "length", "prefix", "prefix_length", "claimed_id", "format", "started_at")
NEWEST_KIN = f"""
SELECT id FROM (
    SELECT id, row_number() OVER (PARTITION BY claimed_id, format, started_at ORDER BY id DESC) AS age
      FROM records_log
     WHERE workspace_id = %s AND claimed_id <> '' AND claimed_id = {ANY_TEXT} AND state = 'present'
       AND length IS NOT NULL AND (started_at IS NULL OR started_at = ANY((SELECT %s::timestamptz[])::timestamptz[]))
) kin WHERE age <= %s
"""


class Cut(NamedTuple):
    """A file for a log, which holds its bytes from the end of its prefix."""

    blob: str
    key: bytes
    ciphertext: bytes
    # A digest.
    prefix: str | None
    prefix_length: int | None
    length: int
    is_compact: bool


@dataclass
class Plan:
    # By digest: the files of new logs, and the new files of stored ones.
    cuts: dict[str, Cut] = field(default_factory=dict)
    # The stored ones among those, as they were read.
    stored: dict[str, Log] = field(default_factory=dict)
    # By id, the lengths of the stored logs that were examined and stay as they are.
    unchanged: dict[int, int] = field(default_factory=dict)

    def write(self) -> None:
        if self.cuts:
            store.write({cut.blob: cut.ciphertext for cut in self.cuts.values()})

    def discard(self) -> None:
        """Removes the files that no row has taken."""
        for cut in self.cuts.values():
            store.delete(cut.blob)


@dataclass
class _Snapshot:
    """A log as the plan has it so far."""

    digest: str
    length: int
    prefix: str | None = None
    start: int = 0
    row: Log | None = None
    # Its bytes from `start` on, if it is to get a new file.
    piece: bytes | None = None


def _snapshot_of(log: Log, length: int) -> _Snapshot:
    return _Snapshot(log.digest, length, log.prefix.digest if log.prefix else None, log.prefix_length or 0, log)


def with_columns(logs: QuerySet[Log]) -> list[Log]:
    """Fetches rows with what a plan needs of them."""
    return list(logs.select_related("prefix").only(*COLUMNS, "size", "prefix__digest").order_by("pk"))


def _stored_kin(workspace: Workspace, logs: Sequence[Log | LogFacts]) -> dict[object, dict[str, _Snapshot]]:
    """The newest stored logs of the same recordings as these, by their recording and their digest."""
    values = [workspace.pk, list({log.claimed_id for log in logs}), list({log.started_at for log in logs}), MOST_KIN]
    ids = [pk for (pk,) in execute(NEWEST_KIN, values, keep_plan=len(logs) <= FEW_IDS)]
    kin: dict[object, dict[str, _Snapshot]] = defaultdict(dict)
    for log in with_columns(Log.objects.filter(pk__in=ids, state=Log.State.PRESENT)) if ids else ():
        kin[recording_key(log)][log.digest] = _snapshot_of(log, log.length or 0)
    return kin


def _is_sound(prefix: _Snapshot) -> bool:
    """A damaged prefix would take a sound log down with it."""
    return prefix.row is None or bodies.is_intact(prefix.row.pk)


def _prefix_among(kin: Mapping[str, _Snapshot], data: bytes) -> _Snapshot | None:
    """The longest of the kin with which the data begins."""
    digest = longest_prefix(data, ((other.length, other.digest) for other in kin.values()))
    return kin[digest] if digest and _is_sound(kin[digest]) else None


def _piece_of(snapshot: _Snapshot) -> bytes:
    if snapshot.piece is not None:
        return snapshot.piece
    assert snapshot.row
    try:
        return bodies.read(snapshot.row, snapshot.start)
    except Refusal:
        return b""


def _slot_in(kin: dict[str, _Snapshot], new: _Snapshot, data: bytes) -> bytes:
    """Cuts a log after its prefix, and the longer ones that begin with it after it. Returns its piece."""
    prefix = _prefix_among(kin, data)
    new.prefix, new.start = (prefix.digest, prefix.length) if prefix else (None, 0)
    piece = data[new.start :]
    longer = [
        other
        for other in kin.values()
        if other.length > new.length and (other.prefix, other.start) == (new.prefix, new.start)
    ]
    for other in sorted(longer, key=lambda other: other.length)[:MOST_LONGER_READ] if piece else ():
        if (theirs := _piece_of(other)).startswith(piece):
            other.prefix, other.start, other.piece = new.digest, new.length, theirs[len(piece) :]
    kin[new.digest] = new
    return piece


def _slot_in_new(kin: dict[str, _Snapshot], log: PreparedLog) -> None:
    """As `_slot_in`, but without the log's bytes if it has no kin, or is known to follow the longest."""
    new = _Snapshot(log.digest, log.length)
    kin.pop(log.digest, None)  # another import has just stored it
    longest = max(kin.values(), key=lambda other: other.length, default=None)
    if longest and longest.digest == log.follows and (log.beginning is None or _is_sound(longest)):
        new.prefix, new.start = longest.digest, longest.length
    elif longest:
        piece = _slot_in(kin, new, log.data())
        new.piece = None if new.start == log.start else piece
    kin[log.digest] = new


def _cut(snapshot: _Snapshot, *, compact: bool) -> Cut:
    assert snapshot.piece is not None
    key = cipher.new_key()
    is_small = len(snapshot.piece) < WORTH_COMPACTING
    ciphertext = cipher.encrypt(snapshot.piece, key, compact=compact and not is_small)
    start = snapshot.start or None
    return Cut(store.new_name(), key, ciphertext, snapshot.prefix, start, snapshot.length, compact or is_small)


def _cut_new(log: PreparedLog, place: _Snapshot | None) -> Cut:
    """It keeps the ciphertext that a helper has made, if that starts at the right byte."""
    prefix, start = (place.prefix, place.start) if place else (None, 0)
    key, ciphertext = log.key, log.body
    if key is None or start != log.start:
        key = cipher.new_key()
        ciphertext = cipher.encrypt(log.data()[start:], key)
    is_small = log.length - start < WORTH_COMPACTING
    return Cut(store.new_name(), key, ciphertext, prefix, start or None, log.length, is_small)


def _add_cuts(plan: Plan, snapshots: Iterable[_Snapshot], compact: Callable[[_Snapshot], bool]) -> None:
    for snapshot in snapshots:
        if snapshot.piece is not None:
            plan.cuts[snapshot.digest] = _cut(snapshot, compact=compact(snapshot))
            if snapshot.row:
                plan.stored[snapshot.digest] = snapshot.row


def plan_for_new(workspace: Workspace, logs: Sequence[PreparedLog]) -> Plan:
    """The files for logs that have just arrived, and for the stored logs that begin with them."""
    plan = Plan()
    arrivals = defaultdict(list)
    for log in logs:
        if log.facts.claimed_id:
            arrivals[recording_key(log.facts)].append(log)
    stored = _stored_kin(workspace, [log.facts for log in logs]) if arrivals else {}
    places: dict[str, _Snapshot] = {}
    for key, arrived in arrivals.items():
        kin = stored.get(key, {})
        if not kin and len(arrived) == 1:
            continue
        for log in sorted(arrived, key=lambda log: log.length):
            _slot_in_new(kin, log)
        places |= kin
        _add_cuts(plan, kin.values(), lambda _: False)
    plan.cuts |= {log.digest: _cut_new(log, places.get(log.digest)) for log in logs if log.digest not in plan.cuts}
    return plan


def plan_for_stored(workspace: Workspace, logs: Sequence[Log], *, compact: bool) -> Plan:
    """The files for those of these logs that have a better prefix by now, or are to be compressed further.

    One that cannot be read is left out: `audit` reports it.
    """
    plan = Plan()
    stored = _stored_kin(workspace, logs)
    examined = set()
    for log in sorted(logs, key=lambda log: log.length or log.size):
        try:
            data = bodies.read(log)
        except Refusal:
            continue
        if sha256(data) != log.digest:
            continue
        kin = stored.setdefault(recording_key(log) if log.claimed_id else log.digest, {})
        snapshot = kin.pop(log.digest) if log.digest in kin else _snapshot_of(log, len(data))
        examined.add(log.digest)
        before = snapshot.prefix
        piece = _slot_in(kin, snapshot, data)
        if snapshot.piece is not None or snapshot.prefix != before or (compact and len(piece) >= WORTH_COMPACTING):
            snapshot.piece = piece
        else:
            plan.unchanged[log.pk] = len(data)
    for kin in stored.values():
        _add_cuts(plan, kin.values(), lambda snapshot: compact and snapshot.digest in examined)
    return plan


def _prefixes(workspace: Workspace, cuts: Iterable[Cut]) -> dict[str, Log]:
    digests = {cut.prefix for cut in cuts if cut.prefix}
    rows = Log.objects.of(workspace).filter(digest__among=digests).only("digest", "state") if digests else ()
    return {log.digest: log for log in rows}


def is_outdated(workspace: Workspace, plan: Plan) -> bool:
    """Whether a log that the plan builds on was deleted or lost since. Call it under the write lock."""
    for digest, log in _prefixes(workspace, plan.cuts.values()).items():
        is_arriving = log.state in Log.ABSENT and digest in plan.cuts and digest not in plan.stored
        if log.state != Log.State.PRESENT and not is_arriving:
            return True
    return False


def point_at(log: Log, cut: Cut) -> None:
    """Gives a row its file. `link` must follow, once its prefix has a row."""
    log.blob = cut.blob
    log.key = cut.key
    log.length = cut.length
    log.prefix_id = None
    log.prefix_length = cut.prefix_length
    log.is_compact = cut.is_compact


def link(workspace: Workspace, logs: Sequence[tuple[Log, Cut]]) -> None:
    """Saves which log is the prefix of each."""
    prefixes = _prefixes(workspace, (cut for _, cut in logs))
    linked = []
    for log, cut in logs:
        if cut.prefix:
            log.prefix_id = prefixes[cut.prefix].pk
            linked.append(log)
    Log.objects.bulk_update(linked, ["prefix"])


def move_stored(workspace: Workspace, plan: Plan) -> None:
    """Moves the plan's stored logs to their new files. Call it under the write lock, after storing the new logs.

    Any that cannot move now stays as it is, for `compaction` to look at.
    """
    logs = Log.objects.filter(pk__in=[log.pk for log in plan.stored.values()], state=Log.State.PRESENT)
    may_move = try_share_lock_until_commit(FILES_STAY)
    moving = [log for log in logs.only(*COLUMNS) if may_move and log.blob == plan.stored[log.digest].blob]
    logs.exclude(pk__in=[log.pk for log in moving]).update(is_compact=False)
    Leftover.objects.bulk_create(Leftover(workspace=workspace, name=log.blob) for log in moving)
    cuts = [(log, plan.cuts.pop(log.digest)) for log in moving]
    for log, cut in cuts:
        point_at(log, cut)
    Log.objects.bulk_update(moving, ["blob", "key", "length", "prefix", "prefix_length", "is_compact"])
    link(workspace, cuts)
