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


def _after_their_logs(files: list[Examined], unread: dict[str, Entry], examine: Examiner) -> Iterator[Examined]:
    """These files, and the logs that they cite, which are taken out of `unread`."""
    awaited = {path: unread.pop(path) for file in files for path in _cited_paths(file) if path in unread}
    waiting = deque(files)
    for log in examine(list(awaited.values())):
        yield log
        del awaited[log.entry.path]
        while waiting and awaited.keys().isdisjoint(_cited_paths(waiting[0])):
            yield waiting.popleft()
    yield from waiting


def examine_in_order(entries: Iterable[Entry], examine: Examiner) -> Iterator[Examined]:
    """What `examine` makes of each entry. Files that no evidence cites come last."""
    unread = {entry.path: entry for entry in entries}
    evidence = [unread.pop(path) for path in list(unread) if path.startswith(f"{EVIDENCE}/")]
    for group in groups(evidence, MOST_WAITING, lambda entry: entry.size, MOST_WAITING_BYTES):
        yield from _after_their_logs(list(examine(group)), unread, examine)
    yield from examine(unread.values())
