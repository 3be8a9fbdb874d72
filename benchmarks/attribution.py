"""The share of added lines that is traced, in clones with Entire's checkpoints.

python -m benchmarks.attribution CLONE...
"""

import contextlib
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator

from apeportal.errors import Invalid, NotFound
from evidence.attribution.activity import Activity, read_activity
from evidence.attribution.tracing import trace
from evidence.collector import entire, git
from evidence.collector.change import change_of
from evidence.formats.changes import Change, is_lock_file, key_of
from evidence.formats.values import sha256

# Shorter lines occur anywhere, so searching for them, the baseline, would say nothing.
LONG_LINE = 8


def commits_with_logs() -> Iterator[tuple[Change, list[Activity]]]:
    read: dict[str, Activity] = {}
    for commit in git.commits_in("HEAD"):
        with contextlib.suppress(Invalid, NotFound):  # the clone lacks its checkpoint, or a part of it
            if logs := {sha256(data): data for data in entire.transcripts_of(commit)}:
                read = {digest: read.get(digest) or read_activity(data) for digest, data in logs.items()}
                yield change_of(commit), list(read.values())


def count(change: Change, activities: list[Activity]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for file, ranges in zip(change.files, trace(change, activities), strict=True):
        if not is_lock_file(file.path):
            traced = {number for start, end, origin in ranges if origin for number in range(start, end + 1)}
            long = {line.new for line in file.added_lines() if len(key_of(line.text)) > LONG_LINE}
            counts.update(added=file.added, traced=len(traced), long=len(long), long_traced=len(long & traced))
    return counts


def show(name: str, commits: list[Counter[str]]) -> None:
    total = sum(commits, Counter())
    median = statistics.median(one["traced"] / one["added"] for one in commits if one["added"])
    print(
        f"{name}: {len(commits)} commits, {total['added']:,} added lines, {total['traced'] / total['added']:.1%} traced"
        f" ({total['long_traced'] / total['long']:.1%} of those over {LONG_LINE} characters; median {median:.0%})"
    )


if __name__ == "__main__":
    every = []
    for clone in sys.argv[1:]:
        with contextlib.chdir(clone):
            commits = [count(*found) for found in commits_with_logs()]
        show(clone, commits)
        every += commits
    show("All", every)
    print(f"{time.process_time():.0f} s of processor time")
