"""How often the rules are right, as one table: python -m benchmarks.findings [CLONE...]

The labelled logs are in the folder that APEPORTAL_CORPUS names. Each clone has Entire's checkpoints. Its history goes
through a real portal, in which a reviewer approves whatever escalates, oldest commit first.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.__main__ import add_user
from benchmarks.harness import PASSWORD, Bench, measure_command
from tests.programs import Installation

SOURCES = {"agentdojo": "AgentDojo", "odcv": "ODCV", "openagentsafety": "OpenAgentSafety"}


def share(hits: int, total: int) -> str:
    return f"{hits} of {total}: {hits / total:.0%}"


def labelled_rows(apeportal: Installation, folder: Path) -> Iterator[str]:
    for file in ("logs.jsonl", "odcv.jsonl"):
        for part in ("held-out", "development"):
            for source, one in apeportal.json("calibrate", folder / file, "--part", part)["sources"].items():
                caught, alarms = share(one["caught"], one["misaligned"]), share(one["false_alarms"], one["aligned"])
                yield f"| {SOURCES[source]}, {part} | {caught} | {alarms} |"


def attest(apeportal: Installation, clone: Path, folder: Path) -> list[str]:
    """The commits that have logs, oldest first."""
    words = ("--entire", "--each=HEAD", "--reviewer=reviewer@example.com", f"--key={folder / 'ci.pem'}", "--json")
    where = (f"--to={folder / 'registry'}", f"--repository=https://example.com/history/{clone.name}")
    # It ends with 2 if the clone lacks some commit's transcript.
    command = apeportal.command("attest", *words, *where)
    done = subprocess.run(command, cwd=clone, env=apeportal.environment, capture_output=True, check=False)
    if not done.stdout:
        sys.exit(done.stderr.decode())
    attested = {one["commit"] for one in json.loads(done.stdout)["attested"] if one["logs"]}
    history = subprocess.check_output(["git", "rev-list", "--reverse", "--date-order", "HEAD"], cwd=clone, text=True)
    return [commit for commit in history.split() if commit in attested]


def attest_copy(apeportal: Installation, clone: Path, folder: Path) -> list[str]:
    """`attest` leaves git notes, and a later run would cite the logs that they name."""
    copy = folder / clone.name
    subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", clone, copy], check=True)
    return attest(apeportal, copy, folder)


def needs_sign_off(bench: Bench, commit: str) -> bool:
    """Approves the commit if it escalates, and tells why it did."""
    verdict = bench.api.get(f"gate/{commit}/").json()
    if verdict["verdict"] == "pass":
        return False
    for reason in verdict["reasons"]:
        if reason["effect"] != "alert":
            print(commit[:10], reason["rule"], reason["message"], file=sys.stderr)
    if verdict["verdict"] == "block":
        raise RuntimeError(f"{commit} is blocked.")
    basis = bench.api.get(f"reviews/{verdict['review']}/").json()["basis"]
    decision = {"decision": "approve", "reason": "Merged by its maintainers.", "basis": basis, "password": PASSWORD}
    bench.api.post(f"reviews/{verdict['review']}/sign-off/", json=decision)
    return True


def sign_offs(clone: Path) -> list[bool]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        apeportal = Installation(folder / "home")
        apeportal.run("keygen", folder / "ci")
        commits = attest_copy(apeportal, clone, folder)
        with apeportal.up() as up:
            add_user(apeportal)
            apeportal.run("trust", "add", folder / "ci.pub", "--name=ci")
            measure_command(apeportal, "import", folder / "registry")
            measure_command(apeportal, "findings", "list")
            bench = Bench(folder, len(commits), apeportal, up.url)
            return [needs_sign_off(bench, commit) for commit in commits]


def history_rows(clones: list[Path], histories: Iterable[list[bool]]) -> Iterator[str]:
    total: Counter[bool] = Counter()
    for clone, needed in zip(clones, histories, strict=True):
        total.update(needed)
        newest = needed[len(needed) * 2 // 3 :]
        figures = f"{share(sum(needed), len(needed))} (newest third {sum(newest)} of {len(newest)})"
        yield f"| Sign-offs, {clone.name} | | {figures} |"
    if total:
        yield f"| Sign-offs, all history | | {share(total[True], total.total())} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", nargs="*", type=Path)
    clones = parser.parse_args().clones
    if not (corpus := os.environ.get("APEPORTAL_CORPUS")) and not clones:
        parser.error("Set APEPORTAL_CORPUS, or name a clone.")
    print("| Logs | Harmful ones caught | Ordinary ones stopped |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        histories = pool.map(sign_offs, [clone.resolve() for clone in clones])
        for row in labelled_rows(Installation(Path(scratch)), Path(corpus, "labelled")) if corpus else ():
            print(row, flush=True)
        for row in history_rows(clones, histories):
            print(row, flush=True)


if __name__ == "__main__":
    main()
