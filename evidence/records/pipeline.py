"""Fetching the files of an import, and spreading them over helper processes, which `parse` them."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from apeportal.core import budget
from apeportal.core.batching import batches, groups
from apeportal.core.processes import cores, map_ahead
from apeportal.errors import Invalid, Refusal
from evidence.formats.json_records import refuse_oversize
from evidence.formats.keys import PublicKey
from evidence.formats.packing import decompressed, is_compressed
from evidence.records.facts import LARGEST_QUICK, QUICK_SECONDS
from evidence.records.last_file import LastFile
from evidence.records.parse import WORTH_FOLLOWING, Examined, examine
from evidence.records.prepared import prepare_unread
from evidence.registries.folder import Folder
from evidence.registries.protocol import Entry, Source

BYTES_PER_TASK = 8 * 2**20
FILES_PER_TASK = 125
REMOTE_FILES_PER_TASK = 4
REMOTE_THREADS = 8
# How many bytes tell one session's files from another's, and how many files are sorted by them at a time.
OPENING = 500
MOST_SORTED = 5000

# Files that may be snapshots of one log, shortest first. One helper reads them in turn.
Series = list[Entry]


def _why_failed(error: Exception) -> str:
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory to read it."
    return f"The portal failed on it ({type(error).__name__})."  # the error's message could quote the file


def _examine_file(
    last: LastFile,
    entry: Entry,
    content: bytes | Folder,
    ape_types: Collection[str],
    keys: list[PublicKey],
    cited: bool,
    size: int,
) -> Examined | int:
    """Examines one file in a helper, and checks its signatures there, so that the importer need not.

    The helper reads a folder's file itself. The files of one task share `keys`, and those of one series `last`. For a
    compressed file that holds more than the `size` that its budget is for, it returns how much.
    """
    data = content if isinstance(content, bytes) else content.fetch(entry.path)
    if is_compressed(data) and (held := len(decompressed(data))) > size:
        return held
    folder = "" if isinstance(content, bytes) else str(content.root)
    try:
        found = examine(entry, data, ape_types, cited=cited, folder=folder, last=last)
    except RecursionError:
        raise Invalid("Its JSON is nested too deeply.") from None
    for item in found.evidence:
        if signers := item.envelope.signers({key: key for key in keys}):
            keys[:] = dict.fromkeys([*signers, *keys])  # the next envelope is likely by the same key
    return found


def _take_step(last: LastFile, step: Callable[..., Any], *arguments: Any) -> Any:
    """Parsing a file and screening it share a trip to a helper, but not a budget."""
    return step(last, *arguments)


def _refused(entry: Entry, error: Exception) -> Examined:
    """A file that could not be read. It gets no stamp, so that the next sync tries it again."""
    return Examined(entry._replace(stamp=""), refusals=[_why_failed(error)])


def _over_budget(entry: Entry, content: bytes | Folder) -> Examined:
    try:
        log = prepare_unread(content if isinstance(content, bytes) else content.fetch(entry.path), entry.path)
    except Exception as error:
        return _refused(entry, error)
    return Examined(entry, log.digest, log)


def fetch_and_examine(
    source: Source, ape_types: Collection[str], keys: list[PublicKey], cited: bool, screens: bool, task: list[Series]
) -> list[Examined]:
    """Fetches these files and has a helper examine them. One bad file never stops the rest."""
    examined: dict[Entry, Examined] = {}
    calls = []
    for series in task:
        last = LastFile()  # as their first argument, it makes them one input: the longest
        for entry in series:
            try:
                refuse_oversize(entry.size)
                content = source if isinstance(source, Folder) else source.fetch(entry.path)
            except Exception as error:
                examined[entry] = _refused(entry, error)
                continue
            size = len(content) if isinstance(content, bytes) else entry.size
            calls.append(budget.Call((last, _examine_file, entry, content, ape_types, keys, cited, size), size))
            if screens and WORTH_FOLLOWING <= size <= LARGEST_QUICK:
                calls.append(budget.Call((last, LastFile.screen), size, QUICK_SECONDS))
    for call, outcome in zip(calls, budget.run_each(_take_step, calls), strict=True):
        if call.arguments[1] is LastFile.screen:  # if it failed, the log is screened later, like any other
            continue
        entry, content = call.arguments[2:4]
        while isinstance(outcome, int):
            (outcome,) = budget.run_each(_take_step, [budget.Call((*call.arguments[:-1], outcome), outcome)])
        if isinstance(outcome, budget.OverBudget):
            examined[entry] = _over_budget(entry, content)
        elif isinstance(outcome, Refusal):
            examined[entry] = _refused(entry, outcome)
        else:
            examined[entry] = outcome
    return [examined[entry] for series in task for entry in series]


def _snapshots_together(folder: Folder, entries: Iterable[Entry]) -> Iterator[Series]:
    """Large files that open alike move up to the first of them."""
    for batch in batches(entries, MOST_SORTED):
        alike: dict[bytes | str, list[Entry]] = defaultdict(list)
        for entry in batch:
            try:
                opening = folder.fetch(entry.path, OPENING) if entry.size >= WORTH_FOLLOWING else entry.path
            except Refusal:  # reading it will say why
                opening = entry.path
            alike[opening].append(entry)
        for group in alike.values():
            group.sort(key=lambda entry: entry.size)
            yield from groups(group, FILES_PER_TASK, lambda entry: entry.size)


def _bytes_in(series: Series) -> int:
    return sum(entry.size for entry in series)


def examine_all(
    source: Source,
    entries: Iterable[Entry],
    ape_types: Collection[str],
    keys: list[PublicKey],
    *,
    cited: bool,
    remote: bool,
    on_every_core: bool,
    screens: bool = False,
) -> Iterator[Examined]:
    """Examines the files on several threads, each with one helper, and yields what they are.

    If it `screens`, large logs come with their findings, which spares parsing them again.
    """
    if remote:
        threads = REMOTE_THREADS
    elif on_every_core:
        threads = cores() + 1  # a helper rests while its thread takes in the results
    else:
        threads = 2
    files_per_task = REMOTE_FILES_PER_TASK if remote else FILES_PER_TASK
    series = _snapshots_together(source, entries) if isinstance(source, Folder) else batches(entries, 1)
    tasks = groups(series, files_per_task, _bytes_in, BYTES_PER_TASK)
    run = functools.partial(fetch_and_examine, source, ape_types, keys, cited, screens)
    for examined in map_ahead(ThreadPoolExecutor(threads), run, tasks, lambda task: sum(map(_bytes_in, task))):
        yield from examined
