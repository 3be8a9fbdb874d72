"""The size of the log store, as an import leaves it and once it is compacted. It works on any workload."""

from typing import Any

from benchmarks.harness import Bench, disk_bytes

COMPACT = """
from datetime import timedelta
from apeportal.workspaces.models import Workspace
from evidence.records import compaction
compaction.SETTLED_AFTER, compaction.SECONDS_PER_RUN = timedelta(), 3600
compaction.compact_when_idle(Workspace.named("default"))
"""


def measure(bench: Bench) -> dict[str, Any]:
    def megabytes() -> float:
        return round(disk_bytes(bench.folder / "home/logs") / 1e6, 1)

    return {
        "MB": megabytes(),
        "compacting": bench.command("shell", "--no-imports", "-c", COMPACT),
        "MB, compacted": megabytes(),
    }
