import time
from typing import Any

from benchmarks import workload
from benchmarks.harness import Bench, timed

PERIOD = {"from": str(workload.START.date()), "to": "2026-12-31"}


def measure(bench: Bench) -> dict[str, Any]:
    """The workload has one process for every two sessions."""
    out, key, listed = (bench.folder / name for name in ("report.zip", "portal.pub", "commits.txt"))
    key.write_text(bench.apeportal.json("trust", "export")["pem"])
    listed.write_text("\n".join(map(workload.commit_id, range(bench.sessions // 2 + 10))))
    period, commit = [f"--{name}={day}" for name, day in PERIOD.items()], workload.commit_id(1)

    def by_api(**asked: Any) -> None:
        pk = bench.api.post("reports/", json=asked).json()["id"]
        while bench.api.get(f"reports/{pk}/").json()["state"] in ("waiting", "running"):
            time.sleep(0.1)
        with bench.api.stream("GET", f"reports/{pk}/zip/") as response:
            sum(map(len, response.iter_raw()))

    return {
        "command, report on every process": bench.command("report", "ai-act", *period, "--out", out),
        "command, verify that report": bench.command("verify", out, "--key", key),
        "command, report with a commit list": bench.command(
            "report", "ai-act", *period, "--commits", listed, "--out", out
        ),
        "command, report with every log": bench.command("report", "ai-act", *period, "--with-logs", "--out", out),
        "command, export the trail": bench.command("trail", "export", "--out", bench.folder / "trail.csv"),
        "command, sample of 25 with logs": bench.command("report", "sample", *period, "--with-logs", "--out", out),
        "command, audit": bench.command("audit"),
        "API, report on every process": timed(lambda: by_api(**PERIOD), 1),
        "API, bundle for one subject": timed(lambda: by_api(kind="subject", subject=commit), 3),
        "page, dashboard": timed(lambda: bench.pages.get("")),
        "page, verdicts over a year": timed(lambda: bench.pages.get("verdict-chart/", params={"days": 365}), 5),
        "page, trail": timed(lambda: bench.pages.get("trail/")),
    }
