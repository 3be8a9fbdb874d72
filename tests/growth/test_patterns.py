"""Every regular expression in the source is found, given texts made from its own shape, and its steps are counted.

Hyperscan does not backtrack, so its patterns need no count. RE2's do, since the collector runs them with `re`.
"""

import ast
import importlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

from evidence.findings import detection, personal_data
from reviews.retention.erasure.mentions import Spelling
from tests.growth.backtracking import SPOILER, Matcher, repeats_a_plain_group_possessively
from tests.growth.measure import is_linear

ROOT = Path(__file__).parents[2]
# All that reads a log or an envelope.
PACKAGES = (
    "evidence",
    *("reviews/assessments", "reviews/gate", "reviews/desk", "reviews/overview", "reviews/retention"),
    "apeportal/core/text.py",
)
FLAGS_AT = {"compile": 1, "match": 2, "fullmatch": 2, "search": 2, "findall": 2, "finditer": 2, "split": 3, "sub": 4}
TYPED, GLOB = (
    "It reads what a person typed or set up.",
    "It is a glob, which `fnmatch` translates without backtracking.",
)
ESCAPED = "It is an escaped text."
SPEC = "It reads at most LONGEST_SPEC characters."
EXEMPT = {
    "evidence.collector.mcp.COMMENT": TYPED,
    "evidence.collector.mcp.LAST_COMMA": TYPED,
    "evidence.collector.instructions._entry_points": "It reads the names of a repository's files.",
    "evidence.collector.masking.Masker": ESCAPED,
    "evidence.collector.mcp.EXACT_VERSION": TYPED,
    "evidence.collector.merges.QUEUE_BRANCH": "It reads a branch's name.",
    "evidence.collector.recorder.COPILOT_OUTPUT": "It reads at most LONGEST_NOTE characters.",
    "evidence.collector.scope.mentions": ESCAPED,
    "evidence.formats.lock_files._format": "It reads at most LONGEST_LINE characters.",
    "evidence.findings.personal_data.NATIONAL_ID_SHAPES": "Each has a fixed length.",
    "evidence.findings.names._few_words": "What it builds is counted under the names of the constants.",
    "evidence.formats.patterns._expression": GLOB,
    "evidence.formats.identities.Identity": ESCAPED,
    "evidence.formats.keys.PublicKey": TYPED,
    "evidence.formats.matching.spans": "It is an escaped term of bounded length.",
    "evidence.formats.package_managers.COMPOSER_SPEC": SPEC,
    "evidence.formats.package_managers.GO_SPEC": SPEC,
    "evidence.formats.package_managers.NPM_SPEC": SPEC,
    "evidence.formats.package_managers.PLAIN_SPEC": SPEC,
    "evidence.formats.packages.ARCHIVE": SPEC,
    "evidence.formats.packages.REPOSITORY": SPEC,
    "evidence.formats.versions.IN_WORDS": "It reads at most LONGEST_RANGE characters.",
    "evidence.formats.patterns.QUERY_OF_URL": TYPED,
    "evidence.formats.patterns._compiled": GLOB,
    "evidence.impact.search.matches.glob": GLOB,
    "evidence.impact.search.query.RANGE_START": TYPED,
    "evidence.impact.search.query.Scope": TYPED,
    "reviews.retention.erasure.mentions.Spelling": "It has a test of its own.",
    "evidence.collector.gate_client.RemoteGate": TYPED,
    "reviews.gate.forges.ALL_BELOW": TYPED,
}


def sources():
    for package in PACKAGES:
        for path in sorted((ROOT / package).rglob("*.py")) or [ROOT / package]:
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts), ast.parse(path.read_text())


def methods_of_constants(trees):
    """How each compiled pattern is used. One that is passed around may be searched with."""
    methods = defaultdict(set)
    for module, tree in trees.items():
        scope = vars(importlib.import_module(module))
        for parent in ast.walk(tree):
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.Name) and node.id in scope and isinstance(node.ctx, ast.Load):
                    value = scope[node.id]
                elif isinstance(node, ast.Attribute) and node.attr.isupper():
                    value = getattr(scope.get(ast.unparse(node.value)), node.attr, None)
                else:
                    continue
                method = parent.attr if isinstance(parent, ast.Attribute) else ""
                if isinstance(value, re.Pattern) and method != "pattern":
                    methods[value].add(method if method in ("match", "fullmatch") else "search")
    return methods


def calls_of_re(statement):
    for node in ast.walk(statement):
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id="re"), attr=function)) if function in FLAGS_AT:
                yield node


def patterns():
    """Each with a name, the methods that it is used with, and None in its place if it is built at run time."""
    trees = dict(sources())
    methods = methods_of_constants(trees)
    for module, tree in trees.items():
        for statement in tree.body:
            name = ast.unparse(statement.targets[0]) if isinstance(statement, ast.Assign) else ""
            value = getattr(importlib.import_module(module), name, None)
            if isinstance(value, re.Pattern):
                yield f"{module}.{name}", value, methods.get(value, {"search"})
                continue
            for call in calls_of_re(statement):
                function = call.func.attr
                flags = call.args[FLAGS_AT[function] :] + [word.value for word in call.keywords if word.arg == "flags"]
                try:
                    scope = vars(importlib.import_module(module))
                    pattern = re.compile(*(eval(ast.unparse(node), scope) for node in (call.args[0], *flags)))
                except NameError:
                    pattern = None
                used = methods.get(pattern, {"search"}) if function == "compile" else {function}
                yield f"{module}.{name or getattr(statement, 'name', '')}", pattern, used


def costly_text(pattern, methods):
    matcher = Matcher(pattern)
    for opening, repeated in matcher.hard_texts() if matcher.repeats else ():
        for method in methods:
            try:
                if is_linear(lambda n: matcher.cost(opening + repeated * n + SPOILER, method), 6, slack=1.25):  # noqa: B023
                    continue
            except TimeoutError:
                pass
            return f"{method} on {opening!r} + {repeated!r} * n"
    return None


@pytest.fixture(scope="module")
def every_pattern():
    return list(patterns())


def test_every_pattern_takes_linear_time(every_pattern):
    found = [(name, pattern, methods) for name, pattern, methods in every_pattern if name not in EXEMPT]
    assert len(found) > 150
    problems = [
        (name, costly_text(pattern, methods) if pattern else "built at run time") for name, pattern, methods in found
    ]
    assert [(name, problem) for name, problem in problems if problem] == []


def test_only_atomic_groups_are_repeated_possessively(every_pattern):
    """Before Python 3.11.5, as in Debian 12, `(?:ab?c)*+` keeps what its failed last turn read."""
    found = [(name, pattern) for name, pattern, _ in every_pattern if pattern]
    found.append(("a person's name", Spelling("ann lee", "ann lee", is_variant=False).pattern))
    assert repeats_a_plain_group_possessively(re.compile("(?:ab?c)*+"))
    assert [name for name, pattern in found if repeats_a_plain_group_possessively(pattern)] == []


def test_the_patterns_of_re2_take_linear_time_without_it():
    # A match of Tailscale's spans four repeats of its hardest text, which makes the count uneven at these sizes.
    compiled = [detection.compiled(one) for kind, one in detection.PATTERNS.items() if kind != "tailscale-key"]
    compiled += personal_data.CANDIDATES.values()
    # The counting matcher takes flags only for a whole pattern, and its texts are too short for a token's least length.
    written = [re.sub(r"\{\d+,\}", "+", one.pattern.decode().replace("(?i:", "(?:")) for one in compiled]
    written = [re.sub(r"\{\d+\}", "{2}", pattern) for pattern in written]
    problems = {pattern: costly_text(re.compile(pattern, re.ASCII), {"finditer"}) for pattern in written}
    assert {pattern: problem for pattern, problem in problems.items() if problem} == {}


@pytest.mark.parametrize(
    ("costly", "mended", "method"),
    [
        (r"\s+$", r"(?<!\s)\s+$", "search"),
        (r"(?m)^\s*x", r"(?m)^ *x", "findall"),
        (r"(?:a+)+b", r"(?:a++)+b", "match"),
        (r"ls|git .*push .*-f", r"ls|git (?>.*?push ).*-f", "match"),
        (r"<!--.*?-->", r"<!--.{0,200}?-->", "sub"),
        (r"\d+\w*", r"\d\w*", "fullmatch"),
    ],
)
def test_the_count_tells_a_costly_pattern_from_its_mended_form(costly, mended, method):
    assert costly_text(re.compile(costly), {method})
    assert not costly_text(re.compile(mended), {method})


@pytest.mark.parametrize("is_variant", [False, True])
def test_the_pattern_for_a_persons_name_takes_linear_time(is_variant):
    name = "ann-marie d'arcy lee"
    assert costly_text(Spelling(name, name, is_variant=is_variant).pattern, {"search"}) is None
