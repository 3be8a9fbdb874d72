"""The share of added lines that is traced, in clones with Entire's checkpoints.

python -m benchmarks.attribution CLONE...

Lock files and merges are left out. No tracing can find a line that the cited logs do not hold, so it also gives the
share of longer lines that occur anywhere in a tool call, and how many of those are traced.
"""

import contextlib
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator

from apeportal.errors import Invalid, NotFound
from evidence.attribution.activity import read_activity
from evidence.attribution.tracing import trace
from evidence.collector import entire, git
from evidence.collector.change import change_of
from evidence.findings.tool_names import leaves
from evidence.formats.changes import Change, is_lock_file, key_of
from evidence.formats.logs.events import EventKind
from evidence.formats.logs.readers import read_log

# Shorter lines occur anywhere, so finding them would say nothing.
LONG_LINE = 8


def commits_with_logs() -> Iterator[tuple[Change, list[bytes]]]:
    for commit in git.commits_in("HEAD"):
        with contextlib.suppress(Invalid, NotFound):  # the clone lacks its checkpoint, or a part of it
            if len(commit.parents) < 2 and (logs := list(dict.fromkeys(entire.transcripts_of(commit)))):
                yield change_of(commit), logs


def _all_calls(logs: list[bytes]) -> str:
    calls = (event.data for data in logs for event in read_log(data).events if event.kind == EventKind.CALL)
    return key_of("\n".join(value for call in calls for _, value in leaves(call)))


def count(change: Change, logs: list[bytes]) -> Counter[str]:
    started = time.process_time()
    traced_files = trace(change, list(map(read_activity, logs)))
    counts = Counter(milliseconds=round(1000 * (time.process_time() - started)))
    calls = _all_calls(logs)
    for file, ranges in zip(change.files, traced_files, strict=True):
        if not is_lock_file(file.path):
            traced = {number for start, end, origin in ranges if origin for number in range(start, end + 1)}
            long = {line.new: key for line in file.added_lines() if len(key := key_of(line.text)) > LONG_LINE}
            held = {number for number, key in long.items() if key in calls}
            counts.update(added=file.added, traced=len(traced), long=len(long), held=len(held), both=len(held & traced))
    return counts


def show(name: str, commits: list[Counter[str]]) -> None:
    total = sum(commits, Counter())
    each = [one["traced"] / one["added"] for one in commits if one["added"]]
    print(
        f"{name}: {len(commits)} commits, {total['added']:,} added lines, {total['traced'] / total['added']:.1%} traced"
        f" (by commit: mean {statistics.mean(each):.1%}, median {statistics.median(each):.0%})."
        f" In a tool call: {total['held'] / total['long']:.1%}, of which {total['both'] / total['held']:.1%} traced."
        f" {total['milliseconds'] / len(commits):.0f} ms of processor time a commit."
    )


if __name__ == "__main__":
    every = []
    for clone in sys.argv[1:]:
        with contextlib.chdir(clone):
            commits = [count(*found) for found in commits_with_logs()]
        show(clone, commits)
        every += commits
    show("All", every)
