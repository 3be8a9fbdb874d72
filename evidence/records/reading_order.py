"""The order in which a folder is read: each file of evidence just after the logs that it cites.

Evidence that came before its logs would block until they come, and be summed up again for each. Evidence that all came
last would be stored on one core while the others rest.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from apeportal.core.batching import groups
from evidence.records.parse import Examined
from evidence.registries.protocol import EVIDENCE, Entry

# Files of evidence that are read before their logs, and kept in memory meanwhile.
MOST_WAITING = 5000
MOST_WAITING_BYTES = 16 * 2**20

Examiner = Callable[[Iterable[Entry]], Iterator[Examined]]


def _cited_paths(file: Examined) -> Iterator[str]:
    for claims in (item.claims for item in file.evidence):
        yield from (log.uri for log in claims.logs)
        if claims.change:
            yield claims.change.resource.uri


def _after_their_logs(files: list[Examined], logs: dict[str, Entry], examine: Examiner) -> Iterator[Examined]:
    """The logs, given by path, and among them each of the files once those that it cites have come."""
    awaited = set(logs)
    waiting = deque(files)
    for log in examine(logs.values()):
        yield log
        awaited.remove(log.entry.path)
        while waiting and awaited.isdisjoint(_cited_paths(waiting[0])):
            yield waiting.popleft()
    yield from waiting


def examine_in_order(entries: Iterable[Entry], examine: Examiner) -> Iterator[Examined]:
    """What `examine` makes of each entry."""
    unread = {entry.path: entry for entry in entries}
    evidence = [unread.pop(path) for path in list(unread) if path.startswith(f"{EVIDENCE}/")]
    rounds = list(groups(evidence, MOST_WAITING, lambda entry: entry.size, MOST_WAITING_BYTES)) or [[]]
    for group in rounds:
        files = list(examine(group))
        logs = {path: unread.pop(path) for file in files for path in _cited_paths(file) if path in unread}
        if group is rounds[-1]:  # what nothing cites can still bear on a verdict, so it comes as soon as it is known
            logs = unread | logs
        yield from _after_their_logs(files, logs, examine)
