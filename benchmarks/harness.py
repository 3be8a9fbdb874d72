"""What a benchmark has to work with: a running portal that holds the workload, and ways to time it."""

import functools
import html
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from benchmarks import workload
from tests.programs import Installation

PASSWORD = "only for this benchmark"
LOADED_AT_ONCE = re.compile(r'hx-get="/w/default/([^"]*)"[^>]* hx-trigger="load\b')
# A process starts with its parent's peak memory as its own, so a small one stands between.
MEASURED = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print([status, time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss])
"""


def timed(call: Callable[[], Any], runs: int = 20, *, before: Callable[[], Any] = lambda: None) -> dict[str, float]:
    """Milliseconds, after one run that is not counted. A single run is counted as it is. `before` is not timed."""
    times = []
    for _ in range(runs + (runs > 1)):
        before()
        began = time.perf_counter()
        call()
        times.append((time.perf_counter() - began) * 1000)
    times = sorted(times[runs > 1 :])
    if runs == 1:
        return {"ms": round(times[0], 1)}
    return {"median_ms": round(statistics.median(times), 1), "p95_ms": round(times[-(runs // 20) - 1], 1)}


def disk_bytes(*folders: Path) -> int:
    return sum(path.stat().st_blocks * 512 for folder in folders for path in folder.rglob("*"))


class Sought(NamedTuple):
    """What to search a workload for."""

    common_tool: str = workload.COMMON_TOOL
    rare_tool: str = workload.RARE_TOOL
    text: str = workload.NEEDLE


class Bench:
    """The user "bench" has every role. `benchmarks.workload` says what the portal holds."""

    sought = Sought()

    def __init__(self, folder: Path, sessions: int, apeportal: Installation, url: str) -> None:
        self.folder, self.sessions, self.apeportal, self.url = folder, sessions, apeportal, url

    def _client(self, path: str, **options: Any) -> httpx.Client:
        checks = {"response": [lambda response: response.is_error and response.raise_for_status()]}
        return httpx.Client(base_url=self.url + path, timeout=3600, event_hooks=checks, **options)

    @functools.cached_property
    def token(self) -> str:
        return self.apeportal.json("token", "add", "bench")["token"]

    @functools.cached_property
    def api(self) -> httpx.Client:
        """Paths are relative to /api/v1/. An error status raises."""
        return self._client("/api/v1/", headers={"Authorization": f"Bearer {self.token}"})

    @functools.cached_property
    def pages(self) -> httpx.Client:
        """Signed in, and ready to post forms. An error status raises."""
        client = self._client("/w/default/", follow_redirects=True)
        client.get("accounts/login/")
        client.headers["X-CSRFToken"] = client.cookies["csrftoken"]
        client.post("accounts/login/", data={"login": "bench", "password": PASSWORD})
        client.headers["X-CSRFToken"] = client.cookies["csrftoken"]
        return client

    def open(self, address: str) -> None:
        """Gets a page and then, one after another, each fragment that it loads by itself."""
        for fragment in LOADED_AT_ONCE.findall(self.pages.get(address).text):
            self.open(html.unescape(fragment))

    def all_pages(self, answer: dict[str, Any], member: str) -> list[Any]:
        found = answer[member]
        while answer["next"]:
            answer = self.api.get(answer["next"]).json()
            found += answer[member]
        return found

    def every_hit(self, tool: str, versions: str = "") -> list[Any]:
        first = self.api.get("impact/", params={"tool": tool, "versions": versions, "limit": 1000})
        return self.all_pages(first.json(), "results")

    def job(self, path: str, **asked: Any) -> dict[str, Any]:
        """Starts a job, and returns its last answer."""
        path += f"{self.api.post(path, json=asked).json()['id']}/"
        while (answer := self.api.get(path, params={"wait": 5}).json())["state"] in ("waiting", "running"):
            time.sleep(0.05)
        if answer["state"] != "done":
            raise RuntimeError(f"{path} ended as {answer['state']}.")
        return answer

    def command(self, *words: Any) -> dict[str, float]:
        return measure_command(self.apeportal, *words)


def measure_command(apeportal: Installation, *words: Any) -> dict[str, float]:
    """One run: its seconds, and the peak memory of its largest process."""
    command = [sys.executable, "-S", "-c", MEASURED, *apeportal.command(*words)]
    output = subprocess.run(command, env=apeportal.environment, stdout=subprocess.PIPE, check=True).stdout
    status, seconds, kilobytes = json.loads(output)
    if status not in (0, 3):
        raise RuntimeError(f"apeportal {words[0]} ended with status {status}")
    return {"seconds": round(seconds, 2), "peak_mb": kilobytes // 1024}
