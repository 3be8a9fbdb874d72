"""Managed settings and `doctor`'s verdicts, against the real harnesses."""

import json
import os

import pytest

from tests.harnesses.agents import AGENTS
from tests.harnesses.machine import Machine
from tests.harnesses.switches import SWITCHES, throw

ADDRESS = "https://git.example.com/shop/orders.git"


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.git("remote", "set-url", "origin", ADDRESS)
    machine.git("config", f"url.{machine.remote}.insteadOf", ADDRESS)
    machine.commit({"README.md": "A shop.\n"})
    return machine


def join_fleet(machine):
    machine.run("apeportal", "fleet", "install", "--to", machine.store, "--repository", "git.example.com/shop")


def doctor_on_harnesses(machine, **environment):
    links = json.loads(machine.run("apeportal", "doctor", "--json", status=None, **environment).stdout)["links"]
    return [link for link in links if link["link"] == "harnesses"]


@pytest.mark.parametrize("name", AGENTS)
def test_managed_settings_record_a_clone_that_nobody_set_up(machine, name):
    agent = AGENTS[name](machine)
    join_fleet(machine)
    commit = agent.shell("echo 'x = 1' > vat.py && git add vat.py && git commit -qm VAT && git push -q origin HEAD:vat")
    agent.run({"main": [{"calls": [commit]}, {"say": "Done."}]})

    note = machine.git("--git-dir", machine.remote, "log", "-1", "--format=%N", "--notes=refs/notes/apeportal/*", "vat")
    bound = {json.loads(line)["log"]["sha256"] for line in note.splitlines() if line}
    uploaded = {path.stem: path.read_bytes() for path in machine.store.rglob("*.log")}
    assert bound and bound <= uploaded.keys()
    assert any(b'"SessionStart"' in uploaded[log] and b"git.example.com/shop/orders" in uploaded[log] for log in bound)
    assert {link["state"] for link in doctor_on_harnesses(machine)} == {"ok"}


# Every case takes minutes. Codex's is always run, since `doctor` works out the digest by which it trusts a hook.
@pytest.mark.parametrize("case", SWITCHES if os.environ.get("APEPORTAL_EVERY_SWITCH") else ["codex"])
def test_doctor_calls_a_hook_fine_just_when_it_runs(machine, case):
    switch = SWITCHES[case]
    agent = AGENTS[switch.harness](machine)
    join_fleet(machine) if switch.is_managed else agent.install_hook()
    throw(switch, home=machine.home, tree=machine.tree, root=machine.folder)
    agent.run({"main": [{"say": "Done."}]}, status=None, **switch.environment)
    is_recorded = any(machine.home.glob(".local/state/apeportal/sessions/*/*.jsonl"))
    is_fine = all(link["state"] != "broken" for link in doctor_on_harnesses(machine, **switch.environment))
    assert (is_recorded, is_fine) == (not switch.remedy, not switch.remedy)
