"""Rebuilding the index from the stored bytes, after a reader has improved."""

from collections.abc import Callable
from dataclasses import dataclass, field

from apeportal.batching import in_batches
from apeportal.budget import OverBudget
from apeportal.errors import Refusal
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.bulk import save_many
from evidence.explorer.signals import logs_reread
from evidence.records.examining import PARSING, index_of
from evidence.records.logs import analyse_each, index_logs
from evidence.records.models import About, Citation, Log, Statement
from evidence.records.revisions import revise
from evidence.records.standing import Keyring
from evidence.records.statements import describe, judge_afresh, link, with_envelopes

BATCH = 500
# An import's options or the file's path may have given these, and the log cannot give them again.
LABELS = ("repository", "owner", "parent_id")


@dataclass
class Reindexed:
    logs: int = 0
    statements: int = 0
    damaged: list[dict[str, str]] = field(default_factory=list)


def _reindex_logs(actor: Actor, batch: list[Log], done: Reindexed) -> None:
    read, damaged, over_budget = {}, {}, []
    for log in batch:
        log.over_budget = ""  # a newer reader gets another try
    for log, outcome in analyse_each(batch, index_of):
        if isinstance(outcome, OverBudget):
            # What an earlier reader found in it stays.
            over_budget.append(log.pk)
        if isinstance(outcome, Refusal):
            damaged[log.pk] = str(outcome)
        else:
            read[log.pk] = outcome
    with actor.acting(Role.ADMIN):
        # Fetched again under the lock: one may have been deleted, restricted or cited since.
        logs = list(Log.objects.of(actor.workspace).filter(pk__in=[*read, *damaged], state=Log.State.PRESENT))
        done.damaged += [{"digest": log.digest, "reason": damaged[log.pk]} for log in logs if log.pk in damaged]
        fresh = [
            (log, read[log.pk][0] | {name: label for name in LABELS if (label := getattr(log, name))}, read[log.pk][1])
            for log in logs
            if log.pk in read
        ]
        index_logs(actor.workspace, fresh)
        Log.objects.filter(pk__in=over_budget).update(over_budget=PARSING)
        logs_reread.send(Log, actor=actor, logs=[log for log, _, _ in fresh])
    done.logs += len(fresh)


def _reindex_statements(actor: Actor, batch: list[Statement]) -> None:
    workspace, ids = actor.workspace, [statement.pk for statement in batch]
    describe(workspace, batch)
    keyring = Keyring(workspace)
    for statement in batch:
        judge_afresh(keyring, statement)  # a statement of another kind needs a key for that purpose
    save_many(batch)
    About.objects.of(workspace).filter(statement__in=ids).delete()
    Citation.objects.of(workspace).filter(statement__in=ids).delete()
    link(workspace, batch)
    revise(workspace, statements=ids)


def reindex(actor: Actor, progress: Callable[[Reindexed], object]) -> Reindexed:
    """Each batch is a transaction of its own, so the portal stays in use and an interrupted run does no harm."""
    actor.require(Role.ADMIN)
    done, statements = Reindexed(), with_envelopes(Statement.objects.of(actor.workspace))
    while True:
        with actor.acting(Role.ADMIN):
            if not (batch := next(statements, [])):
                break
            _reindex_statements(actor, batch)
        done.statements += len(batch)
        progress(done)
    for logs in in_batches(Log.objects.of(actor.workspace).filter(state=Log.State.PRESENT), BATCH):
        _reindex_logs(actor, logs, done)
        progress(done)
    record(actor, "reindex", logs=done.logs, statements=done.statements, damaged=len(done.damaged))
    return done
