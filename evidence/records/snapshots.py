"""Analysing logs so that what a snapshot shares with a shorter one is worked on once.

Snapshots that are asked for together go to one helper, shortest first. For those that come one by one, the progress
on an earlier one is kept as a working.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from apeportal.core import budget
from apeportal.core.processes import map_ahead
from apeportal.errors import Refusal
from evidence.formats.packing import is_packed
from evidence.records import workings
from evidence.records.bodies import prefixes_of
from evidence.records.facts import PARSING
from evidence.records.logs import analyse_each, body, content
from evidence.records.models import Log, Working
from evidence.records.progress import Progress, Relay, run_leg

# Saving goes over the whole progress. So it waits until this many bytes are unsaved, and this share of the log.
LEAST_UNSAVED = 2**17
LEAST_UNSAVED_SHARE = 1 / 16
# More chains than this at once are a backlog, whose sessions have ended.
MOST_CHAINS_SAVED = 5

Result = TypeVar("Result")


def beginnings(log: Log, snapshots: Sequence[Log]) -> set[Log]:
    """Those snapshots, given shortest first, with which the log begins. Sharing its session id proves nothing.

    The log is read only for those that the store has not linked to it, such as deleted ones.
    """
    shorter = [snapshot for snapshot in snapshots if snapshot.size < log.size]
    is_plain = not log.is_loose and log.length == log.size
    linked = prefixes_of([log.pk]).get(log.pk, []) if shorter and log.prefix_id and is_plain else []
    found = {log, *(snapshot for snapshot in shorter if snapshot.pk in linked and not snapshot.is_loose)}
    if unlinked := [snapshot for snapshot in shorter if snapshot not in found]:
        data = memoryview(content(log))
        hashed = hashlib.sha256()
        end = 0
        for snapshot in unlinked:
            hashed.update(data[end : snapshot.size])
            end = snapshot.size
            if hashed.hexdigest() == snapshot.digest:
                found.add(snapshot)
    return found


@dataclass
class Chain:
    """Logs of which each begins with the one before."""

    logs: list[Log]
    # The ids of the shortest and of the logs with which that begins, longest first.
    beginnings: list[int]
    # Of the kind of progress.
    name: str
    resumed: Working | None = None
    calls: list[budget.Call] = field(default_factory=list)

    @property
    def is_worth_saving(self) -> bool:
        size = self.logs[-1].size
        unsaved = size - (self.resumed.log.size if self.resumed else 0)
        return unsaved >= max(LEAST_UNSAVED, size * LEAST_UNSAVED_SHARE)

    def save(self, log: Log, progress: bytes | None) -> None:
        """Keeps the progress up to this log, in place of any on its beginnings."""
        if progress:
            workings.discard(Working.objects.filter(name=self.name, log__in=self.beginnings))
            workings.save(log, {self.name: progress})


def _chains(logs: Sequence[Log], name: str) -> list[Chain]:
    """The longest come first. A log that begins with no other, and that no other here begins with, is in none."""
    free = {log.pk: log for log in logs if log.length and not log.is_loose and log.over_budget != PARSING}
    prefixes = prefixes_of([log.pk for log in free.values() if log.prefix_id])
    chains = []
    for log in sorted(free.values(), key=lambda log: -log.size):
        if log.pk in free and log.pk in prefixes:
            line = [log.pk, *prefixes[log.pk]]
            members = [free.pop(pk) for pk in line if pk in free][::-1]
            chains.append(Chain(members, line[line.index(members[0].pk) :], name))
    return chains


def _find_progress(chains: Sequence[Chain], name: str) -> None:
    rows = Working.objects.filter(name=name, log__in=[pk for chain in chains for pk in chain.beginnings])
    saved = {row.log_id: row for row in rows.select_related("log").order_by("pk")}
    for chain in chains:
        chain.resumed = next((saved[pk] for pk in chain.beginnings if pk in saved), None)


def _prepare(chain: Chain, relay: Relay, may_save: bool, most_seconds: float) -> Chain:
    """Gives the chain its calls, unless its logs have to be read one by one."""
    try:
        longest = body(chain.logs[-1])
    except Refusal:
        return chain
    return _with_calls(chain, longest, relay, may_save, most_seconds)


def _with_calls(chain: Chain, longest: bytes, relay: Relay, may_save: bool, most_seconds: float) -> Chain:
    if is_packed(longest):
        return chain
    relay.saved = workings.read(chain.resumed) if chain.resumed else None
    if relay.saved is None:
        chain.resumed = None
    for log in chain.logs:
        saves = may_save and log is chain.logs[-1] and chain.is_worth_saving
        seconds = budget.Call((), log.size, most_seconds).seconds
        chain.calls.append(budget.Call((longest, log.length, relay, saves), len(longest), seconds))
    return chain


def _run(chain: Chain) -> tuple[Chain, list[Any]]:
    calls, chain.calls = chain.calls, []
    return chain, budget.run_each(run_leg, calls)


def analyse_snapshots(
    logs: Iterable[Log],
    function: Callable[..., Result],
    begin: type[Progress],
    most_seconds: float = float("inf"),
    *,
    afresh: bool = False,
) -> Iterator[tuple[Log, Result | Refusal]]:
    """As `analyse_each`, in any order. Beside a snapshot's content, the function gets the progress on a shorter one.

    With `afresh`, no working is read or saved.
    """
    alone = dict.fromkeys(logs)
    name = begin.__name__
    chains = _chains(list(alone), name)
    if chains and not afresh:
        _find_progress(chains, name)
    may_save = not afresh and len(chains) <= MOST_CHAINS_SAVED
    tasks = (_prepare(chain, Relay(function, begin), may_save, most_seconds) for chain in chains)
    for chain, outcomes in map_ahead(ThreadPoolExecutor(2), _run, tasks, lambda chain: chain.logs[-1].size):
        for log, outcome in zip(chain.logs, outcomes, strict=False):
            del alone[log]
            result, progress = (outcome, None) if isinstance(outcome, Refusal) else outcome
            chain.save(log, progress)
            yield log, result
    yield from analyse_each(alone, function, most_seconds=most_seconds)


def analyse_arrival(
    data: bytes, prefix: Log, function: Callable[..., Result], begin: type[Progress], most_seconds: float
) -> tuple[Result, Callable[[Log], None]] | None:
    """As `analyse_snapshots`, for a log that is not stored yet and begins with one that is. None if that fails.

    With the result comes a function that keeps the progress, once the log has a row.
    """
    beginnings = [prefix.pk, *prefixes_of([prefix.pk]).get(prefix.pk, ())]
    chain = Chain([Log(size=len(data), length=len(data))], beginnings, begin.__name__)
    _find_progress([chain], chain.name)
    _, outcomes = _run(_with_calls(chain, data, Relay(function, begin), True, most_seconds))
    if not outcomes or isinstance(outcomes[0], Refusal):
        return None
    result, progress = outcomes[0]
    return result, lambda log: chain.save(log, progress)
