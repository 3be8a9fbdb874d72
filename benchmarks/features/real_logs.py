"""The largest real logs in the folder that APEPORTAL_CORPUS names, and one of them grown to 256 MB."""

import os
import random
import re
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, timed
from evidence.formats.values import sha256

LARGEST, GROWN_SIZE = 4, 256 * 2**20
IDS = re.compile(rb'("(?:id|uuid|parentUuid|tool_use_id|call_id)": ?")')


def _grown(data: bytes) -> bytes:
    """Each repeat has ids of its own, or a reader would drop it."""
    return b"".join(IDS.sub(rb"\g<1>%d-" % repeat, data) for repeat in range(GROWN_SIZE // len(data)))


def _through_each_interface(bench: Bench, name: str, data: bytes, runs: int) -> dict[str, Any]:
    digest, file = sha256(data), bench.folder / "real.log"
    file.write_bytes(data)
    page, chance, events = f"sessions/{digest}/", random.Random(1), bench.apeportal.json("inspect", file)["events"]
    figures = {
        "command, inspect": bench.command("inspect", file),
        "API, upload": timed(lambda: bench.api.put(f"logs/{digest}/", content=data), 1),
        "API, download": timed(lambda: bench.api.get(f"logs/{digest}/"), runs),
        "page, first view": timed(lambda: bench.pages.get(page), 1),
        "page, first view of its findings": timed(lambda: bench.pages.get(f"{page}timeline/overview/"), 1),
        "page, later views at any event": timed(lambda: bench.pages.get(f"{page}?event={chance.randrange(events)}")),
        "page, later views of its findings": timed(lambda: bench.pages.get(f"{page}timeline/overview/"), 5),
        "page, first record behind an event": timed(lambda: bench.pages.get(f"{page}timeline/text/?event=1"), 1),
        "page, later records": timed(lambda: bench.pages.get(f"{page}timeline/text/?event={chance.randrange(events)}")),
    }
    file.write_bytes(data + b"\n")
    figures["command, import"] = bench.command("import", file)
    file.unlink()
    return {f"{name} ({len(data) / 2**20:.1f} MB), {what}": figure for what, figure in figures.items()}


def measure(bench: Bench) -> dict[str, Any]:
    if not (corpus := os.environ.get("APEPORTAL_CORPUS")):
        return {"not run": "APEPORTAL_CORPUS is not set"}
    files = sorted(Path(corpus, "transcripts").rglob("*.jsonl"), key=lambda file: -file.stat().st_size)[:LARGEST]
    figures: dict[str, Any] = {}
    for file in files:
        figures |= _through_each_interface(bench, file.name, file.read_bytes(), 10)
    return figures | _through_each_interface(bench, f"{files[-1].name}, repeated", _grown(files[-1].read_bytes()), 2)
