import itertools
import time
from typing import Any

from benchmarks import workload
from benchmarks.harness import Bench, timed
from evidence.findings.scan import findings_of
from evidence.formats.logs.readers import read_log


def _rules_alone() -> dict[str, float]:
    sessions = [read_log(workload.session(number, 40).data) for number in range(500)]
    began = time.process_time()
    for session in sessions:
        findings_of(session)
    return {"cpu_ms": round((time.process_time() - began) * 1000 / len(sessions), 2)}


def measure(bench: Bench) -> dict[str, Any]:
    subjects = (bench.api.get(f"subjects/{workload.commit_id(number)}/").json() for number in range(21))
    log = itertools.cycle([subject["logs"][0]["digest"] for subject in subjects])
    return {
        "rules alone, one log": _rules_alone(),
        "command, finish and list all findings": bench.command("findings", "list"),
        "API, one log's findings": timed(lambda: bench.api.get("findings/", params={"log": next(log)})),
        "API, findings that escalate": timed(lambda: bench.api.get("findings/", params={"effect": "escalate"})),
        "page, findings": timed(lambda: bench.pages.get("findings/")),
        "page, prose policies": timed(lambda: bench.pages.get("findings/prose/")),
    }
