import random
import shutil
import time
from typing import Any

from playwright.sync_api import Page, sync_playwright

from benchmarks import workload
from benchmarks.harness import PASSWORD, Bench, timed
from evidence.formats.logs.readers import read_log
from evidence.formats.values import sha256
from tests.programs import program
from tests.visitor import Visitor

LINKED_ROW_IS_SHOWN = """() => {
    const box = document.querySelector(".timeline[data-opened] .row[aria-current]")?.getBoundingClientRect();
    return box && box.top < innerHeight && box.bottom > 0;
}"""


def _open_at_any_event(page: Page, address: str, events: int) -> dict[str, float]:
    """From the click to the frame in which the linked event is on screen. The page before has come to rest."""
    chance, times = random.Random(1), []
    for _ in range(11):
        page.wait_for_load_state("networkidle")
        began = time.perf_counter()
        page.goto(f"{address}?event={chance.randrange(events)}", wait_until="commit")
        page.wait_for_function(LINKED_ROW_IS_SHOWN)
        times.append((time.perf_counter() - began) * 1000)
    times = sorted(times[1:])
    return {"median_ms": round(times[len(times) // 2], 1), "slowest_ms": round(times[-1], 1)}


def measure(bench: Bench) -> dict[str, Any]:
    logs = {events: workload.session(10**8 + events, events).data for events in (40, 10_000)}
    for data in logs.values():
        bench.api.put(f"logs/{sha256(data)}/", content=data)
    (file := bench.folder / "inspected.json").write_bytes(logs[40])
    large, figures = f"sessions/{sha256(logs[10_000])}/timeline/", {}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium-browser") or program("chromium"))
        visitor = Visitor(browser, bench.url)
        visitor.sign_in("bench", PASSWORD)
        for events, data in logs.items():
            address = f"{bench.url}/w/default/sessions/{sha256(data)}/"
            figures[f"Chromium, {events:,} events, at any event"] = _open_at_any_event(visitor.page, address, events)
    return figures | {
        "reader, 40 events": timed(lambda: read_log(logs[40]), 500),
        "page, overview and findings of 10,000 events": timed(lambda: bench.pages.get(f"{large}overview/"), 5),
        "page, search in 10,000 events": timed(lambda: bench.pages.post(f"{large}rows/", data={"q": "import"}), 5),
        "page, graph": timed(lambda: bench.pages.get(f"subjects/{workload.commit_id(0)}/graph/")),
        "command, inspect": bench.command("inspect", file),
        "command, reindex": bench.command("reindex"),
    }
