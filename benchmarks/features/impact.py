import json
from typing import Any

from benchmarks.harness import Bench, timed
from benchmarks.workload import COMMON_TOOL, NEEDLE, RARE_TOOL, START

RANGE = ">=1.4,<2"


def measure(bench: Bench) -> dict[str, Any]:
    def export(query: dict[str, str]) -> None:
        bench.api.get(bench.job("impact/exports/", query=query, format="csv")["files"][0])

    def page(**query: str) -> Any:
        return timed(lambda: bench.pages.get("impact/", params=query))

    common, rare = {"tool": COMMON_TOOL}, {"tool": RARE_TOOL}
    affected = {"package": {"ecosystem": "npm", "name": "server19-mcp"}, "versions": ["1.4.2"]}
    bench.api.post("advisories/", content=json.dumps({"id": "BENCH-1", "affected": [affected]}))
    return {
        "API, all hits of a rare tool": timed(lambda: bench.every_hit(RARE_TOOL), 100),
        "API, first 50 of a common tool": timed(lambda: bench.api.get("impact/", params=common | {"limit": 50}), 100),
        "API, all hits of a common tool": timed(lambda: bench.every_hit(COMMON_TOOL), 3),
        "API, all hits of a common tool in a range": timed(lambda: bench.every_hit(COMMON_TOOL, RANGE), 3),
        "API, first 100 hits of an advisory": timed(lambda: bench.api.get("impact/?advisory=BENCH-1")),
        "API, text search": timed(lambda: bench.job("text-searches/", text=NEEDLE), 3),
        "API, CSV of a rare tool": timed(lambda: export(rare), 3),
        "API, CSV of a common tool": timed(lambda: export(common), 1),
        "API, save a common search": timed(lambda: bench.api.post("saved-searches/", json={"query": common}), 1),
        "page, a common tool": page(**common),
        "page, a common tool on the first day": page(**common, to=f"{START:%Y-%m-%d}"),
        "page, a common tool in one repository": page(**common, repository="shop/service7"),
        "page, what a key signed": page(signer="workload"),
        "page, its summary for the first time": timed(lambda: bench.pages.get("impact/summary/", params=common), 1),
        "page, suggestions": timed(lambda: bench.pages.get("impact/suggestions/", params={"q": "tool1"})),
        "page, inventory": timed(lambda: bench.pages.get("impact/components/")),
        "command, impact of a rare tool": bench.command("impact", "--tool", RARE_TOOL),
        "command, grep": bench.command("grep", NEEDLE),
    }
