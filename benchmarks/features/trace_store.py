"""The questions that a trace store can answer too. It works on any workload, and says how many hits each had."""

import itertools
from typing import Any

from benchmarks.harness import Bench, timed


def measure(bench: Bench) -> dict[str, Any]:
    common, rare, text = bench.sought
    logs = itertools.cycle([log for hit in bench.every_hit(common)[:101] for log in hit["logs"]])

    def first_hits() -> list[Any]:
        return bench.api.get("impact/", params={"tool": common, "limit": 50}).json()["results"]

    def mentions() -> list[str]:
        return bench.all_pages(bench.job("text-searches/", text=text), "logs")

    searches = {
        "all hits of a rare tool": (lambda: bench.every_hit(rare), 50),
        "all hits of a common tool": (lambda: bench.every_hit(common), 3),
        "first 50 hits": (first_hits, 50),
        "text search": (mentions, 3),
    }
    figures = {name: timed(search, runs) | {"hits": len(search())} for name, (search, runs) in searches.items()}
    return figures | {"one session": timed(lambda: bench.api.get(f"logs/{next(logs)}/").json(), 100)}
