"""The only module that deletes a log. A caller takes these steps:

1. `finish_reading`, before it takes the write lock.
2. `destroy`, under the lock, once it has checked the holds under it. From then on nobody can read the log,
   and its key is gone unless a stored log begins with the same bytes.
3. `remove_bodies`, once that has committed. It destroys that key too: see `compaction`.
4. `registry_copies.delete_copies` where that applies, and `deletion_records.sign_deletions`.

After a restore or a crash, `reapply_ledger` does again whatever the database has lost.
"""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from django.db.models import QuerySet

from apeportal.core.batching import in_batches
from apeportal.jobs.models import JobFile
from apeportal.storage import store
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records import compaction, workings
from evidence.records.captions import destroy_captions
from evidence.records.models import Log
from evidence.records.remote_keys import SignerAway
from evidence.records.revisions import revise
from evidence.records.sessions import save_in_sessions
from reviews.assessments import findings
from reviews.gate.cases import remember_owners
from reviews.gate.contents import finish_matching
from reviews.retention import ledger
from reviews.retention.deletion_records import restore_record, sign_leftovers
from reviews.retention.erasure.elsewhere import remove_traces
from reviews.retention.erasure.executions import erase_with_logs
from reviews.retention.holds import held
from reviews.retention.models import AppliedEntry, Deletion, Erasure, Inventory, Restriction
from reviews.retention.restrictions import impose
from reviews.retention.vacuum import purge

logger = logging.getLogger(__name__)


def finish_reading(workspace: Workspace, logs: Sequence[Log]) -> None:
    """Looks for the findings of logs that are about to be deleted. Without those, their commits would escalate."""
    findings.screen(workspace, [log.pk for log in logs])
    finish_matching(workspace, logs)


def destroy(actor: Actor, entry: ledger.Entry) -> None:
    """Writes the entry to the ledger, and destroys the logs, notes, files, names and events that it lists."""
    ledger.append(actor.workspace, entry)
    _apply(actor, entry, _undeleted_logs(actor.workspace, entry))


def _apply(actor: Actor, entry: ledger.Entry, logs: dict[str, Log]) -> None:
    """Carries out an entry. Of its logs, only those in `logs` are deleted."""
    requests = _request_of(actor.workspace, entry)
    erasure = requests.first()
    by_state = defaultdict(list)
    deletions = []
    for deleted in entry.logs:
        if log := logs.get(deleted.digest):
            by_state[deleted.state].append(log)
            deletions.append(deleted.to_deletion(log, erasure))
    for state, group in by_state.items():
        destroy_logs(actor, group, state, entry.at)
    Deletion.objects.bulk_create(deletions)
    remove_traces(actor, entry)
    if entry.ends_as:
        requests.filter(ran_at=None).update(state=entry.ends_as, ran_at=entry.at)


def destroy_logs(actor: Actor, logs: Sequence[Log], state: str, at: datetime) -> None:
    """Forgets each log's key, and destroys what was derived from its text."""
    erase_with_logs(actor, logs)
    findings.settle(actor, logs)
    Inventory.objects.filter(log__in=logs).delete()
    ids = [log.pk for log in logs]
    remember_owners(actor.workspace, Log.objects.filter(pk__in=ids))
    destroy_captions(actor.workspace, ids)
    Log.objects.filter(pk__in=ids).update(state=state, deleted_at=at, owner="", restricted=False)
    compaction.forget_keys(actor.workspace, ids)
    workings.destroy_with(ids)
    for file in JobFile.objects.of(actor.workspace).filter(logs__overlap=[log.digest for log in logs]).defer("logs"):
        file.destroy()
    revise(actor.workspace, logs=ids)


def remove_bodies(workspace: Workspace, logs: QuerySet[Log]) -> None:
    """Removes the ciphertext of those of the logs that are deleted.

    Safe to repeat: a log keeps its blob's name until the blob is seen to be gone.
    """
    for batch in in_batches(logs.filter(state__in=Log.DELETED, key=None).exclude(blob="").only("blob")):
        for log in batch:
            store.destroy(log.blob)
        Log.objects.filter(pk__in=[log.pk for log in batch]).update(blob="")
    compaction.part_from_deleted(workspace)  # last, since it needs room


def _request_of(workspace: Workspace, entry: ledger.Entry) -> QuerySet[Erasure]:
    """The entry's request. It is empty if the entry has none, or one that this database does not know."""
    return Erasure.objects.of(workspace).filter(uuid__in=[entry.request] if entry.request else [])


def _undeleted_logs(workspace: Workspace, entry: ledger.Entry) -> dict[str, Log]:
    """By digest, the entry's logs that are not deleted yet. An unknown one gets a row, to be its tombstone."""
    digests = [deleted.digest for deleted in entry.logs]
    logs = Log.objects.of(workspace).filter(digest__in=digests)
    unknown = set(digests).difference(logs.values_list("digest", flat=True))
    save_in_sessions(workspace, [Log(workspace=workspace, digest=digest, dated_at=entry.at) for digest in unknown])
    return {log.digest: log for log in logs.exclude(state__in=Log.DELETED)}


def finish_reading_before_reapply(workspace: Workspace) -> None:
    """Does `finish_reading` for the logs that a restore has brought back. `reapply_ledger` itself parses no log."""
    for name in ledger.unapplied(workspace):
        with contextlib.suppress(ledger.PassedOver):
            digests = [deleted.digest for deleted in ledger.read(workspace, name).logs]
            finish_reading(workspace, list(Log.objects.of(workspace).filter(digest__among=digests)))


def reapply_ledger(workspace: Workspace) -> None:
    """Applies every entry that this database has not applied."""
    names = ledger.unapplied(workspace)
    if not names:
        return
    actor = Actor.portal(workspace)
    for name in names:
        with actor.acting():  # which also waits for an entry that is being written
            if not AppliedEntry.objects.of(workspace).filter(name=name).exists():
                _reapply_entry(actor, name)
    remove_bodies(workspace, Log.objects.of(workspace))
    try:
        sign_leftovers(actor)
    except SignerAway as outage:  # this runs at start-up, which must not depend on a signer
        logger.warning("Deletion records of workspace %s will be signed later. %s", workspace, outage)
    purge()


def _reapply_entry(actor: Actor, name: str) -> None:
    """Applies one entry, apart from its held logs, which are restricted instead."""
    workspace = actor.workspace
    try:
        entry = ledger.read(workspace, name)
    except ledger.PassedOver as reason:
        logger.warning("Ledger entry %s of workspace %s %s, and was passed over.", name, workspace, reason)
        record(actor, reason.action, name)
        AppliedEntry.objects.create(workspace=workspace, name=name)
        return
    logs = _undeleted_logs(workspace, entry)
    on_hold = held(workspace, [log for log in logs.values() if log.state == Log.State.PRESENT])
    _restrict_once(actor, on_hold)
    going = {digest: log for digest, log in logs.items() if log not in on_hold}
    _apply(actor, entry, going)
    if going or entry.ends_as == Erasure.State.INCOMPLETE:
        _request_of(workspace, entry).update(tally_json={})  # it was counted before this happened
    if entry.record:
        restore_record(workspace, entry.record, _request_of(workspace, entry))
    if going:
        record(actor, "ledger.replay", name, logs=sorted(going))
    if not on_hold:  # otherwise it is reapplied until the holds have ended
        AppliedEntry.objects.create(workspace=workspace, name=name)


def _restrict_once(actor: Actor, logs: set[Log]) -> None:
    """Restricts held logs that the ledger would delete. A restriction that an officer has lifted stays lifted."""
    earlier = Restriction.objects.filter(log__in=logs, cause=Restriction.Cause.LEDGER).values_list("log", flat=True)
    impose(actor, [log for log in logs if log.pk not in earlier], Restriction.Cause.LEDGER)
