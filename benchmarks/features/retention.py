import itertools
import random
import time
from typing import Any

from benchmarks import workload
from benchmarks.harness import PASSWORD, Bench, timed
from evidence.findings.scanner import scan_for_sensitive
from evidence.formats.values import sha256

ERASED = 200
# No command erases, as it takes two people. These do their part in a process whose memory can be measured.
AS_OFFICER = """
from apeportal.accounts.models import User
from apeportal.core.batching import in_batches
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.records.models import Log
from reviews.retention.erasure import actions, preview, search
from reviews.retention.models import Erasure, Item
actor = Actor(Workspace.named("default"), frozenset(Role), "command", User.objects.get(username={name!r}))
"""
PROPOSE_A_TENTH = """
erasure = actions.propose(actor, mentions=["Jürgen Quaxmüller"], reason="Benchmark")
for logs in in_batches(Log.objects.of(actor.workspace).filter(state="present"), 2000):
    search.add_items(erasure, dict.fromkeys(logs[::10], 1), Item.Source.MENTION)
actions.count_again(actor, erasure)
"""
APPROVE = f"""
erasure = Erasure.objects.latest("pk")
actions.approve(actor, erasure, {PASSWORD!r}, preview.summary(erasure).basis, "Art. 17")
assert Erasure.objects.latest("pk").state == "done"
"""


def _wait(bench: Bench, request: int, state: str) -> None:
    while True:
        found = next(row for row in bench.api.get("erasures/").json()["results"] if row["id"] == request)
        if found["error"]:
            raise RuntimeError(found["error"])
        if found["state"] == state:
            return
        time.sleep(0.05)


def _delete_much(bench: Bench, approver: str) -> dict[str, Any]:
    def as_officer(name: str, script: str) -> dict[str, float]:
        return bench.command("shell", "--no-imports", "-c", AS_OFFICER.format(name=name) + script)

    figures = {"search, and propose a tenth of all logs": as_officer("bench", PROPOSE_A_TENTH)}
    request = f"erasures/{bench.api.get('erasures/').json()['results'][0]['id']}/"
    figures["page, preview of that tenth"] = timed(lambda: bench.pages.get(request))
    figures["erase that tenth and sign"] = as_officer(approver, APPROVE)
    figures["page, outcome of that tenth"] = timed(lambda: bench.pages.get(request))
    rule = bench.apeportal.json("retention", "add", "--months=6", "--repository=git.example.com/*7", "--confirm")
    figures["command, expire another tenth"] = bench.command("retention", "sweep") | {"logs": rule["logs"]}
    bench.apeportal.run("retention", "end", rule["id"], "--confirm")
    return figures | {"command, start with that ledger": bench.command("hold", "list")}


def measure(bench: Bench) -> dict[str, Any]:
    """It deletes a fifth of the workload's logs for good, so with --keep run it after the others."""
    own = [workload.session(random.randrange(10**8, 10**9), 40).data for _ in range(ERASED)]
    for data in own:
        bench.api.put(f"logs/{sha256(data)}/", content=data)
    second = f"officer{random.randrange(10**9)}"
    options = ("--email", f"{second}@example.com", "--role", "compliance", "--password-stdin")
    bench.apeportal.run("user", "add", second, *options, stdin=PASSWORD)
    approver = {"Authorization": f"Bearer {bench.apeportal.json('token', 'add', second)['token']}"}
    picked = {"logs": [sha256(data) for data in own], "reason": "Benchmark"}
    request, texts = bench.api.post("erasures/", json=picked).json()["id"], itertools.cycle(own)

    def search() -> None:
        asked = bench.api.post("erasures/", json={"mentions": ["Jürgen Quaxmüller"], "reason": "Benchmark"})
        _wait(bench, asked.json()["id"], "proposed")

    def erase() -> None:
        basis = bench.api.get(f"erasures/{request}/").json()["basis"]
        approval = {"password": PASSWORD, "basis": basis, "floor_ground": "Art. 17"}
        bench.api.post(f"erasures/{request}/approve/", json=approval, headers=approver)
        _wait(bench, request, "done")

    def hold() -> None:
        placed = bench.api.post("holds/", json={"repositories": ["*"], "reason": "Benchmark"}).json()
        bench.api.post(f"holds/{placed['id']}/release/", json={"reason": "Benchmark", "password": PASSWORD})

    scope = {"repositories": ["git.example.com/shop/service7"], "reason": "Benchmark"}
    held = f"holds/{bench.api.post('holds/', json=scope).json()['id']}/"
    on_hold = {
        "page, a hold on a repository": timed(lambda: bench.pages.get(held)),
        "page, the logs that it covers": timed(lambda: bench.pages.get(f"{held}logs/"), 5),
    }
    bench.api.post(f"{held}release/", json={"reason": "Benchmark", "password": PASSWORD})
    return on_hold | {
        "detection, one log": timed(lambda: scan_for_sensitive(next(texts).decode()), 100),
        "API, place and release a hold": timed(hold),
        "API, search every log and record for a person": timed(search, 1),
        f"API, preview of {ERASED} logs": timed(lambda: bench.api.get(f"erasures/{request}/")),
        f"page, preview of {ERASED} logs": timed(lambda: bench.pages.get(f"erasures/{request}/")),
        f"API, erase {ERASED} logs and sign": timed(erase, 1),
        "page, deleted logs": timed(lambda: bench.pages.get("retention/deleted/")),
        "page, personal data": timed(lambda: bench.pages.get("retention/personal-data/")),
        "command, preview a rule": bench.command("retention", "add", "--months", "6"),
        **_delete_much(bench, second),
    }
