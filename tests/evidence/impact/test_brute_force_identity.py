"""The search against what really happened, over labels, respellings, wrapped shells and running executions."""

import json
import re
import secrets
import shlex
from typing import NamedTuple

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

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


works = st.builds(
    Work,
    st.sampled_from(["configured", "configured", "transcript", "installed", "running"]),
    st.sampled_from([WANTED, WANTED, OTHER]),
    st.sampled_from([BAD, BAD, SAFE]),
    st.sampled_from(LABELS),
    st.integers(0, len(RESPELLINGS) - 1),
    st.sampled_from(INSTALLS),
    st.lists(st.sampled_from(WRAPPERS), max_size=3),
)


def record(space, work):
    """Returns the commit, or the id of the execution."""
    if work.how == "configured":
        tool = RESPELLINGS[work.respelling](work.label)
        return cite(space, hooked([server(work.label, work.package, work.version)], tool))
    tool = RESPELLINGS[work.respelling % 2](work.label)
    if work.how == "transcript":
        return space.commit(a_run(tool=tool))
    if work.how == "running":
        return Running(space).call(tool, tool_version=work.version).id
    command = work.install.format(work.package, work.version)
    for wrapper in work.wrappers:
        command = wrapper.format(shlex.quote(command))
    return space.commit(a_run().call("Bash", {"command": command}))


def expected(work, everything):
    if work.how in ("configured", "installed"):
        return "affected" if work.is_bad else None
    if work.how == "running" and work.version == SAFE:
        return None
    known = {each.label for each in everything if each.how == "configured" and each.package == WANTED}
    if work.label == WANTED and work.how == "running":
        return "affected"
    return "possible" if work.label in {WANTED, "postmark", *known} else None


def test_every_use_is_a_hit_or_a_named_gap(portal):
    @settings(max_examples=12, phases=[Phase.generate])  # shrinking would take many minutes
    @given(st.lists(works, min_size=6, max_size=10))
    def agrees(everything):
        space = portal.another_workspace(secrets.token_hex(6))
        query = Query("package", f"npm:{WANTED}", f">={BAD}")
        done = {record(space, work): work for work in everything[:3]}
        saved = save_search(space.operator, query)
        done |= {record(space, work): work for work in everything[3:]}
        answer = space.api("auditor").get(f"impact/?{query.encoded}").json()
        found = {hit["subject"] or hit["execution"]: hit["status"] for hit in answer["results"]}
        assert found == {key: status for key, work in done.items() if (status := expected(work, everything))}
        kept = rerun(saved).matches.values_list("subject__value", "execution", "status")
        assert {subject or str(execution): status for subject, execution, status in kept} == found
        gaps = re.sub("[-.]", "_", json.dumps(answer["coverage"]["gaps"]))
        for key, work in done.items():
            assert not work.is_bad or key in found or re.sub("[-.]", "_", work.label) in gaps

    agrees()
