"""Time every feature through each interface: python -m benchmarks --sessions 20000 [FEATURE...]

A feature is a module in benchmarks/features with `measure(bench)`, which returns its figures by name.
"""

import argparse
import importlib
import json
import pkgutil
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import features, workload
from benchmarks.harness import PASSWORD, Bench, Sought, disk_bytes, measure_command
from tests.programs import Installation

ROLES = [f"--role={role}" for role in ("reviewer", "auditor", "compliance", "collector", "admin")]
# These run last, in this order: they make every verdict stale, or delete logs.
DISTURBING = ["gate", "retention", "logs"]
JUDGE_EVERYTHING = """
from apeportal.workspaces.models import Workspace
from reviews.gate.tasks import judge_changed
judge_changed(Workspace.named("default"))
"""
COUNT_SESSIONS = "from evidence.records.models import Session; print(Session.objects.count())"


def show(feature: str, figures: dict[str, Any]) -> None:
    for name, figure in figures.items():
        print(f"{feature}: {name}: {json.dumps(figure)}", flush=True)


def add_user(apeportal: Installation) -> None:
    apeportal.run("user", "add", "bench", "--email=bench@example.com", *ROLES, "--password-stdin", stdin=PASSWORD)


def stored_bytes(home: Path) -> int:
    return disk_bytes(home / "logs", home / "postgres/base")


def fill(apeportal: Installation, folder: Path, source: Path) -> None:
    add_user(apeportal)
    apeportal.run("trust", "add", next(source.glob("*.pub")), "--name=workload")
    empty, imported = stored_bytes(folder / "home"), measure_command(apeportal, "import", source / "registry")
    judged = measure_command(apeportal, "shell", "--no-imports", "-c", JUDGE_EVERYTHING)
    sessions = int(apeportal.run("shell", "--no-imports", "-c", COUNT_SESSIONS).stdout)
    show("import", {"sessions": sessions, "command": imported, "sessions/s": round(sessions / imported["seconds"])})
    rate = round(sessions / (imported["seconds"] + judged["seconds"]))
    show("import", {"findings and verdicts": judged, "sessions/s with those": rate})
    show("import", {"KB stored per session": round((stored_bytes(folder / "home") - empty) / sessions / 1000, 1)})


def main() -> None:
    names = (module.name for module in pkgutil.iter_modules(features.__path__))
    every = sorted(names, key=lambda name: (DISTURBING.index(name) if name in DISTURBING else -1, name))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=every)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--events", type=int, default=40)
    parser.add_argument("--keep", type=Path, help="work in this folder, and reuse what an earlier run left there")
    parser.add_argument("--workload", type=Path, help="a folder with registry/ and a .pub, in place of generating one")
    for name, default in Sought()._asdict().items():
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, help="what trace_store searches for")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        apeportal, source = Installation(folder / "home"), args.workload or folder / "workload"
        if not source.exists():
            workload.write(source, args.sessions, args.events)
        if not (folder / "home").exists():
            with apeportal.database_running():
                fill(apeportal, folder, source)
        began = time.perf_counter()
        with apeportal.up() as up:
            show("up", {"seconds to start": round(time.perf_counter() - began, 1)})
            bench = Bench(folder, args.sessions, apeportal, up.url)
            bench.sought = Sought(args.common_tool, args.rare_tool, args.text)
            for name in args.features:
                show(name, importlib.import_module(f"{features.__name__}.{name}").measure(bench))


if __name__ == "__main__":
    main()
