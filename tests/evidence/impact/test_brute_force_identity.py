"""The search against what really happened, over labels, respellings, wrapped shells and running executions."""

import json
import re
import shlex
from random import Random
from typing import NamedTuple

import pytest

from evidence.impact.saved_searches import rerun, save_search
from evidence.impact.search.query import Query
from tests.evidence.impact.scenes import Running, cite, hooked, server
from tests.portal import a_run

WANTED, OTHER = "postmark-mcp", "stamps"
BAD, SAFE = "1.0.16", "1.0.15"
# Only the first says by itself what it is.
LABELS = ["postmark-mcp", "postmark", "mail.eu", "letters"]
# As Claude Code, Codex, Gemini CLI, Copilot CLI and Cursor write a call.
RESPELLINGS = [
    lambda label: f"mcp__{label.replace('.', '_')}__send",
    lambda label: f"mcp__{re.sub('[-.]', '_', label)}__send",
    lambda label: f"mcp_{label}_send",
    lambda label: f"{label}-send",
    lambda label: "MCP:send",
]
INSTALLS = ["npm i {0}@{1}", "pnpm dlx {0}@{1}", "yarn add https://registry.example/{0}/-/{0}-{1}.tgz"]
WRAPPERS = [
    "eval {}",
    "ssh -p 22 build {}",
    "su web -c {}",
    "pwsh -Command {}",
    "docker run node sh -ec {}",
    "echo {} | sh",
]


class Work(NamedTuple):
    """What one session really did, and how it was recorded."""

    how: str
    package: str
    version: str
    label: str
    respelling: int
    install: str
    wrappers: list[str]

    @property
    def is_bad(self):
        return (self.package, self.version) == (WANTED, BAD)


def some_work(random):
    return Work(
        random.choice(["configured", "configured", "transcript", "installed", "running"]),
        random.choice([WANTED, WANTED, OTHER]),
        random.choice([BAD, BAD, SAFE]),
        random.choice(LABELS),
        random.randrange(len(RESPELLINGS)),
        random.choice(INSTALLS),
        random.choices(WRAPPERS, k=random.randrange(4)),
    )


def record(portal, work):
    """Returns the commit, or the id of the execution."""
    if work.how == "configured":
        tool = RESPELLINGS[work.respelling](work.label)
        return cite(portal, hooked([server(work.label, work.package, work.version)], tool))
    tool = RESPELLINGS[work.respelling % 2](work.label)
    if work.how == "transcript":
        return portal.commit(a_run(tool=tool))
    if work.how == "running":
        return Running(portal).call(tool, tool_version=work.version).id
    command = work.install.format(work.package, work.version)
    for wrapper in work.wrappers:
        command = wrapper.format(shlex.quote(command))
    return portal.commit(a_run().call("Bash", {"command": command}))


def expected(work, everything):
    if work.how in ("configured", "installed"):
        return "affected" if work.is_bad else None
    if work.how == "running" and work.version == SAFE:
        return None
    known = {each.label for each in everything if each.how == "configured" and each.package == WANTED}
    if work.label == WANTED and work.how == "running":
        return "affected"
    return "possible" if work.label in {WANTED, "postmark", *known} else None


@pytest.mark.parametrize("seed", range(3))
def test_every_use_is_a_hit_or_a_named_gap(portal, seed):
    random = Random(seed)
    everything = [some_work(random) for _ in range(16)]
    query = Query("package", f"npm:{WANTED}", f">={BAD}")
    done = {record(portal, work): work for work in everything[:8]}
    saved = save_search(portal.operator, query)
    done |= {record(portal, work): work for work in everything[8:]}
    answer = portal.api("auditor").get(f"impact/?{query.encoded}").json()
    found = {hit["subject"] or hit["execution"]: hit["status"] for hit in answer["results"]}
    assert found == {key: status for key, work in done.items() if (status := expected(work, everything))}
    kept = rerun(saved).matches.values_list("subject__value", "execution", "status")
    assert {subject or str(execution): status for subject, execution, status in kept} == found
    gaps = re.sub("[-.]", "_", json.dumps(answer["coverage"]["gaps"]))
    for key, work in done.items():
        assert not work.is_bad or key in found or re.sub("[-.]", "_", work.label) in gaps
