"""The size of the log store, as an import leaves it and once it is compacted. It works on any workload."""

from typing import Any

from benchmarks.harness import Bench, disk_bytes

COMPACT = """
from apeportal.workspaces.models import Workspace
from evidence.records.compaction import compact_all
compact_all(Workspace.named("default"))
"""


def measure(bench: Bench) -> dict[str, Any]:
    def megabytes() -> float:
        return round(disk_bytes(bench.folder / "home/logs") / 1e6, 1)

    return {
        "MB": megabytes(),
        "compacting": bench.command("shell", "--no-imports", "-c", COMPACT),
        "MB, compacted": megabytes(),
    }
