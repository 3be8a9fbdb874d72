"""Time the portal on real history: python -m benchmarks.history CLONE...

Each clone has Entire's checkpoints, and is attested first. With --key, the folders are registries that it has signed.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.__main__ import JUDGE_EVERYTHING, add_user, show, stored_bytes
from benchmarks.findings import attest_copy
from benchmarks.harness import PASSWORD, Bench, measure_command, timed
from tests.programs import Installation

SAMPLE = 12
DETECT_EVERYTHING = """
from apeportal.workspaces.models import Workspace
from reviews.retention import inventory
inventory.SECONDS_PER_RUN = 3600
inventory.scan_new_logs(Workspace.named("default"))
"""
# The largest of each, largest first.
LIST_LARGEST = f"""
import json
from django.db.models import Sum
from evidence.records.models import Citation, Log
from reviews.gate.models import Verdict
logs = Log.objects.filter(state="present").exclude(format="change").order_by("-size")
cited = Citation.objects.values_list("statement__about__subject__value").annotate(bytes=Sum("log__size"))
commits = [commit for commit, _ in cited.order_by("-bytes")]
waiting = set(Verdict.objects.filter(outcome="escalate").values_list("subject__value", flat=True))
escalated = [commit for commit in commits if commit in waiting]
print(json.dumps([things[:{SAMPLE}] for things in (list(logs.values_list("digest", flat=True)), commits, escalated)]))
"""


class Checkout(Installation):
    """The command of another checkout, to compare with."""

    def __init__(self, home: Path, root: Path) -> None:
        super().__init__(home, PYTHONPATH=str(root))
        self.root = root

    def command(self, *words: Any) -> list[str]:
        python, _, *rest = super().command(*words)
        return [python, str(self.root / "manage.py"), *rest]


def _script(apeportal: Installation, script: str) -> dict[str, float]:
    return measure_command(apeportal, "shell", "--no-imports", "-c", script)


def _take_in(apeportal: Installation, home: Path, registries: Sequence[Path], key: Path) -> None:
    add_user(apeportal)
    apeportal.run("trust", "add", key, "--name=ci")
    empty = stored_bytes(home)
    imported = sum(measure_command(apeportal, "import", registry)["seconds"] for registry in registries)
    judged = _script(apeportal, JUDGE_EVERYTHING)["seconds"]
    received = sum(path.stat().st_size for registry in registries for path in registry.rglob("*") if path.is_file())
    figures = {
        "seconds": {"import": round(imported, 2), "findings and verdicts": judged, "both": round(imported + judged, 2)},
        "MB": {"received": round(received / 1e6, 1), "stored": round((stored_bytes(home) - empty) / 1e6, 1)},
        "detection of personal data": _script(apeportal, DETECT_EVERYTHING),
    }
    show("history", figures)


def _each_once(ask: Callable[[str], object], address: str, names: Sequence[object]) -> dict[str, float]:
    """First views, since a reviewer seldom opens the same thing twice."""
    times = sorted(timed(lambda name=name: ask(address.format(name)), 1)["ms"] for name in names)
    return {"median_ms": times[len(times) // 2], "slowest_ms": times[-1]} if times else {}


def _features(bench: Bench) -> dict[str, Any]:
    logs, commits, escalated = json.loads(bench.apeportal.run("shell", "--no-imports", "-c", LIST_LARGEST).stdout)
    reviews = [review for commit in escalated if (review := bench.api.get(f"gate/{commit}/").json()["review"])]
    bench.open(f"sessions/{logs[-1]}/")  # starts the helpers
    lists = ("sessions/", "sessions/?q=fix", "subjects/", "repositories/", "reviews/", "findings/", "fleet/", "")
    lists += ("fleet/commits/", "retention/personal-data/")
    figures = {f"page, /{address}": timed(lambda address=address: bench.open(address), 5) for address in lists}
    for kind, ask, address, names in (
        ("page", bench.open, "reviews/{}/", reviews),
        ("page", bench.open, "subjects/{}/", commits),
        ("page", bench.open, "sessions/{}/", logs),
        ("API", bench.api.get, "reviews/{}/", reviews),
        ("API", bench.api.get, "gate/{}/", commits),
        ("API", bench.api.get, "subjects/{}/", commits),
        ("API", bench.api.get, "subjects/{}/lines/", commits),
        ("API", bench.api.get, "subjects/{}/agent-trace/", commits),
        ("API", bench.api.get, "findings/?log={}", logs),
        ("API", bench.api.get, "logs/{}/", logs),
    ):
        figures[f"{kind}, /{address.format('ID')}"] = _each_once(ask, address, names)

    def hold(log: str) -> None:
        placed = bench.api.post("holds/", json={"logs": [log], "reason": "Benchmark"}).json()
        bench.api.post(f"holds/{placed['id']}/release/", json={"reason": "Benchmark", "password": PASSWORD})

    def sign(review: str) -> None:
        if (found := bench.api.get(review).json())["state"] == "open":  # an earlier approval may have settled it
            fields = {"decision": "approve", "reason": "Timed.", "basis": found["basis"], "password": PASSWORD}
            bench.api.post(f"{review}sign-off/", json=fields)

    figures["API, hold a session and release it"] = _each_once(hold, "{}", logs[:3])
    figures["API, sign-off"] = _each_once(sign, "reviews/{}/", reviews[:3])
    commands = [("gate", commits[0]), ("findings", "list"), ("grep", "checkpoint"), ("impact", "--tool=Bash")]
    commands += [("retention", "add", "--months=6"), ("audit",), ("reindex",)]
    return figures | {f"command, {words[0]}": bench.command(*words) for words in commands}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--key", type=Path, help="the public key that signed the registries")
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[1], help="time this tree's code")
    parser.add_argument("--no-features", action="store_true", help="stop after verdicts and detection")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        apeportal = Checkout(folder / "home", args.checkout.resolve())
        registries, key = args.folders, args.key
        if not key:
            apeportal.run("keygen", folder / "ci")
            for clone in args.folders:
                attest_copy(apeportal, clone.resolve(), folder)
            registries, key = [folder / "registry"], folder / "ci.pub"
        with apeportal.database_running():
            _take_in(apeportal, folder / "home", registries, key)
        if not args.no_features:
            with apeportal.up() as up:
                show("history", _features(Bench(folder, 0, apeportal, up.url)))


if __name__ == "__main__":
    main()
