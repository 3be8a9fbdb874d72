"""Faults and costly input at random moments while people work, then a check of every promise.

    sudo unshare --mount .venv/bin/python -m tests.faults --faults 200 --seed 1 --small-disk

The seed fixes the order of the faults and the pauses between them. Exit status 0 means that nothing was lost.
"""

import argparse
import atexit
import collections
import contextlib
import functools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evidence.formats.dsse import parse_envelope
from tests.fakes import serving
from tests.faults.burdens import Burdens
from tests.faults.machine import Machine
from tests.faults.users import Users
from tests.programs import eventually


def superseded_by(api, deletion):
    """A record that says that a registry refused is followed by one that says that the copy is gone."""
    envelope = parse_envelope(api.get(f"evidence/{deletion['digest']}/").content)
    return json.loads(envelope.payload)["predicate"]["supersedes"]


def check(users, commit):
    api, log = users.first, f"logs/{commit.run.digest}/"
    evidence = api.get(f"subjects/{commit.id}/").json().get("evidence", [])
    replaced = {digest for entry in evidence if entry["kind"] == "deletion" for digest in superseded_by(api, entry)}
    kinds = collections.Counter(entry["kind"] for entry in evidence if entry["digest"] not in replaced)
    if kinds["process"] != 1 or kinds["sign-off"] > 1 or kinds["deletion"] > 1:
        yield f"its evidence is lost or doubled: {dict(kinds)}"
    if commit.erasure:
        if (api.get(log).status_code, api.put(log, content=commit.run.data).status_code) != (410, 410):
            yield "its erased log is back"
        if not kinds["deletion"]:
            yield "its erasure left no record"
    elif commit.kind != "no log":
        answer = api.get(log)
        if answer.content != commit.run.data and not (commit.erasure_tried and answer.status_code == 410):
            yield f"its log is lost ({answer.status_code})"
    if commit.approved and not kinds["sign-off"]:
        yield "its sign-off is lost"
    expected = {"good": "pass", "unreviewed": "pass" if kinds["sign-off"] else "escalate"}.get(commit.kind, "block")
    if (verdict := users.verdict(commit)["verdict"]) != expected:
        yield f"its verdict is {verdict}, not {expected}"


def is_done(api, erasure):
    """The portal retries an incomplete request every ten minutes. An officer need not wait for that."""
    if (state := api.get(erasure).json()["state"]) == "incomplete":
        api.post(f"{erasure}retry/", json={})
    return state == "done"


def problems(machine, users):
    machine.apeportal.run("registry", "sync")
    for commit in users.acknowledged:
        if commit.erasure:
            eventually(functools.partial(is_done, users.first, commit.erasure), 200)
    for commit in (*users.acknowledged, *users.in_registry):
        yield from (f"{commit.id} ({commit.kind}): {problem}" for problem in check(users, commit))
    yield from users.problems
    audit = subprocess.run(
        machine.apeportal.command("audit", "--json"), env=machine.apeportal.environment, capture_output=True
    )
    answer = json.loads(audit.stdout)
    yield from [f"audit could not run: {answer['error']}"] if "error" in answer else answer["problems"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--small-disk", action="store_true", help="mount a small disk and fill it too; needs root")
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="apeportal-faults-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name in ("disk", "registry"):
        (folder / name).mkdir()
    if args.small_disk:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=600m,mode=755", "tmpfs", folder / "disk"], check=True)
        atexit.register(subprocess.run, ["umount", "--lazy", folder / "disk"])
    machine, chance, suffered = (
        Machine(folder / "disk", folder / "registry"),
        random.Random(args.seed),
        collections.Counter(),
    )
    atexit.register(machine.stop)
    faults = [machine.kill_importer, machine.kill_worker, machine.kill_web_server, machine.kill_database]
    faults += [machine.drop_registries, *([machine.fill_disk] if args.small_disk else [])]
    servers = contextlib.ExitStack()
    atexit.register(servers.close)
    users = Users(machine, folder, servers.enter_context(serving(machine.remote)), args.seed)
    burdens = Burdens(machine, users)
    faults += [burdens.send_costly_log, burdens.send_wide_envelope, burdens.stall_connections]
    machine.recover()
    with ThreadPoolExecutor(len(users.jobs())) as pool:
        working = [pool.submit(users.keep_doing, job) for job in users.jobs()]
        try:
            for number in range(args.faults):
                if number % len(faults) == 0:
                    chance.shuffle(faults)
                time.sleep(chance.uniform(0.2, 2))
                machine.suffer(fault := faults[number % len(faults)], chance.random())
                suffered[fault.__name__] += 1
        finally:
            users.working = False
    for job in working:
        job.result()
    machine.recover()
    found, commits = list(problems(machine, users)), users.acknowledged
    done = {"commits": len(commits) + len(users.in_registry), "sign-offs": sum(c.approved for c in commits)}
    print(json.dumps(done | {"erasures": sum(bool(c.erasure) for c in commits), "faults": suffered, "problems": found}))
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
