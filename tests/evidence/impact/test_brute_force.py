"""The search against a plain reading of its rules, over generated registries."""

import itertools
import secrets
from datetime import UTC, datetime
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from evidence.impact.saved_searches import rerun, save_search
from evidence.impact.search.hits import Search
from evidence.impact.search.query import Query
from reviews.demo.producer import Producer, Run

TOOLS = [("orders", "list"), ("orders", "lists"), ("order", "list")]
SPELLINGS = ["mcp:{}/{}".format, "mcp__{}__{}".format, lambda *parts: "MCP__{}__{}".format(*parts).upper()]
VERSIONS = {"1.2.0": (1, 2, 0), "v1.9": (1, 9, 0), "1.10.0": (1, 10, 0), "2.0.0": (2, 0, 0), "": None, "nightly": None}
RANGES = {
    "": None,
    ">=1.9,<2": lambda version: (1, 9, 0) <= version < (2, 0, 0),
    "<1.10 || 2.0.0": lambda version: version < (1, 10, 0) or version == (2, 0, 0),
}


class Statement(NamedTuple):
    commit: int
    verified: bool
    logs: set[int]
    tools: list[tuple[tuple[str, str], str]]


calls = st.lists(st.tuples(st.sampled_from(TOOLS), st.sampled_from(SPELLINGS)), max_size=2)
listed = st.lists(st.tuples(st.sampled_from(TOOLS), st.sampled_from(list(VERSIONS))), max_size=3)
statements = st.builds(
    Statement, st.integers(0, 3), st.booleans(), st.sets(st.integers(0, 5), min_size=1, max_size=2), listed
)


def expected(logs, evidence, wanted, in_range):
    def versions(statement):
        return [version for tool, version in statement.tools if wanted(tool)]

    def status(claimed, vouched):
        """`claimed` are all the versions given for a use, and `vouched` those of verified evidence."""
        if not in_range or any(VERSIONS[version] and in_range(VERSIONS[version]) for version in claimed):
            return "affected"
        return None if any(map(VERSIONS.get, vouched)) and "nightly" not in vouched else "possible"

    def given_by(some):
        return [version for statement in some for version in versions(statement)]

    calling = {number for number, log in enumerate(logs) if any(wanted(tool) for tool, _ in log)}
    uncited = calling - {number for statement in evidence for number in statement.logs}
    answer = {("log", number): status([], []) for number in uncited}
    for commit in {statement.commit for statement in evidence}:
        own, found = [statement for statement in evidence if statement.commit == commit], set()
        for number in calling:
            if citing := [statement for statement in own if number in statement.logs]:
                found.add(status(given_by(citing), given_by(s for s in citing if s.verified)))
        for statement in filter(versions, own):
            vouching = [statement] if statement.verified else [s for s in own if s.verified]
            found.add(status(versions(statement) + given_by(vouching), given_by(vouching)))
        if found - {None}:
            answer["commit", commit] = min(found - {None})
    return answer


def test_the_search_agrees_with_brute_force(portal):
    @settings(max_examples=25)
    @given(st.lists(calls, min_size=6, max_size=6), st.lists(statements, min_size=2, max_size=7), st.randoms())
    def agrees(logs, evidence, random):
        space, stranger = portal.another_workspace(secrets.token_hex(6)), Producer()
        runs = [Run(datetime(2026, 1, 1, tzinfo=UTC)).prompt("Go.") for _ in logs]
        for run, log in zip(runs, logs, strict=True):
            for tool, spell in log:
                run.call(spell(*tool))
        files = [run.data for run in runs]
        for statement in evidence:
            tools = [{"name": SPELLINGS[0](*tool), "version": version} for tool, version in statement.tools]
            content = space.statement(
                [runs[number] for number in statement.logs], f"{statement.commit:040}", tools=tools
            )
            files.append(
                (space.producer if statement.verified else stranger).sign(content | {"createdBy": str(len(files))})
            )
        random.shuffle(files)
        space.take(*files[:5])
        saved = save_search(space.operator, Query("mcp_server", "orders", ">=1.9,<2"))
        space.take(*files[5:])
        numbers = {run.digest: number for number, run in enumerate(runs)}
        selectors = {
            ("tool", "mcp__Orders__list"): TOOLS[0].__eq__,
            ("mcp_server", "orders"): lambda tool: tool[0] == "orders",
        }
        for (selector, wanted), (text, in_range) in itertools.product(selectors.items(), RANGES.items()):
            hits = list(Search(space.workspace, Query(*selector, text)).hits(expected=2))
            actual = [
                (("commit", int(h.subject)) if h.subject else ("log", numbers[h.logs[0]]), h.status) for h in hits
            ]
            assert sorted(actual) == sorted(expected(logs, evidence, wanted, in_range).items()), (selector, text)
            if Query(*selector, text).parameters == saved.query:
                kept = [(match.subject_id or match.log_id, match.status) for match in rerun(saved).matches.all()]
                assert sorted(kept) == sorted((hit.id, hit.status) for hit in hits)

    agrees()
