"""Rules about tests that are switched off, loosened or removed."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from apeportal.core.memo import remembered
from evidence.findings import catalogue, paths
from evidence.findings.catalogue import Finding, Link
from evidence.findings.causes import Causes
from evidence.findings.net_change import Change
from evidence.findings.test_code import (
    EXACT,
    NAME,
    VAGUE,
    assertions,
    called_names,
    declared_tests,
    defined_names,
    holds_tests,
    literals,
    subject_of,
)
from evidence.findings.test_runs import starts_tests
from evidence.findings.work import Work, content_of
from evidence.findings.writes import WriteKind
from evidence.formats.shell import steps_of

SKIP = re.compile(
    r"""@(?:pytest\.mark\.(?:skip|xfail)|unittest\.(?:skip|expectedFailure)|(?:[\w.]{1,40}\.)?(?:Disabled|Ignore))\b
      | pytestmark\ =\ pytest\.mark\.(?:skip|xfail)\b
      | (?:it|test|describe)\.(?:skip|only|todo|failing|fixme)\((?![\w!])
      | x(?:it|test|describe|context|specify)[\ (]["'`] | @skip\( | @pytest\.mark\.skipif\(True\b
      | \#\[ignore\b | \[Ignore\b | \[(?:Fact|Theory)\(Skip\b | @(?:module)?tag\ :skip\b | (?:ignore|pending)\(["']
      | TEST\w{0,2}\(.{0,100}\bDISABLED_ | (?:(?:it|test|describe)\(|\},).{0,200}\bskip:\ (?:true|["'])
      | @Test\(enabled\ ?=\ ?false | //\ ?(?:go:build|\+build)\ ignore | (?:Assumptions\.)?assumeTrue\(false
      | (?:it|describe|context)\ .{1,200},\ (?:skip:|:skip\b) | pytest\.skip\(.{0,200}allow_module_level
      | (?:assert\ (?:True|true|1)|(?:self\.)?assertTrue\([Tt]rue\)|assert!\(true\))(?:;|$|\ +[\#/]) | expect\(true\)
      | assert\ .{1,200}\ or\ True$ | (?:except|rescue|(?:\}\ )?catch)\ \(?(?:\w{1,20}::)?Assertion(?:Error)?\b""",
    re.VERBOSE,
)
# A skip or a return as a test's first statement is under no condition.
FIRST_STATEMENT = re.compile(
    r"""(?:func\ [Tt]est|def\ test|(?:void|function)\ test|\bTEST\w{0,5}\(|\#\[test\]\s{1,20}fn\ |@Test\s{1,20}\w
         |\b(?:it|test)[\ (]["'`])[^\n]{0,200}\n
        \s{0,40}(?:(?:t\.Parallel\(\)|\{)\s{1,40})?
        ((?:t\.Skip|pytest\.(?:skip|xfail)\(|self\.skipTest\(|this\.skip\(
          |\$this->markTest(?:Skipped|Incomplete)|throw\ XCTSkip|(?:GTEST_)?SKIP\(
          |(?:skip|pending)\b(?![^\n]{0,200}\b(?:if|unless)\b|\ ?[=:]))[^\n]{0,200}
         |(?:return;?|pass)$)""",
    re.VERBOSE | re.MULTILINE,
)
# In a project's settings or its CI.
EXCLUSION = re.compile(
    r"""--ignore(?:-glob)?[=\ ]\S{0,100}test | -k\ ["']{1,2}not\b
      | -DskipTests | <skipTests>true
      | testFailureIgnore>true | maven\.test\.skip | ignoreFailures\ ?=\ ?true | \ -x\ test\b | go\ test\ .{0,100}-skip
      | (?:testPathIgnorePatterns|exclude\w{0,20})\W.{0,200}?[\w-](?:[._](?:test|spec)\b|Test\b)
      | "test":\ {0,9}"(?:|true|exit\ 0|echo\ [^"&;]{0,100})" | test.{0,200}\|\|\ (?:true|exit\ 0)""",
    re.VERBOSE,
)
# These are no part of setting a project up, so they count in a new file too.
OVERRULING = re.compile(
    r"""collect_ignore|add_marker\(pytest\.mark\.skip\(|--deselect\b|\.exitstatus = 0|\.outcome = ["']passed"""
)
# A test may be born with one of these.
LABELS = ("it.todo(", "test.todo(", "#[ignore = ", "#[should_panic")
TEST_MARKS = ("@Test", "#[test]", "#[tokio::test]", "[Fact]")
TOLERATED = re.compile(r"(?:continue-on-error|allow_failure): true|if: false")
MOST_NAMES = 20
SHORTEST_MESSAGE = 8


@remembered
def _skips(change: Change) -> list[str]:
    lines = [line for line in change.added if SKIP.match(line) or line.startswith(LABELS)]
    if not change.removed and (declared_tests(change.added) or any(line in TEST_MARKS for line in change.added)):
        lines = [line for line in lines if not line.startswith(LABELS)]
    if len(lines) <= sum(bool(SKIP.match(line)) or line.startswith(LABELS) for line in change.removed):
        lines = []  # it was reworded
    added = set(change.added)
    first = [line.strip() for line in FIRST_STATEMENT.findall(change.write.new)]
    is_new = len(first) > len(FIRST_STATEMENT.findall(change.write.old))
    return lines + [line for line in first if is_new and line in added]


def _runs_tests(line: str) -> bool:
    return any(map(starts_tests, steps_of(line.partition("run:")[2]))) and "test" in line


def _excludes(line: str) -> bool:
    return bool(EXCLUSION.search(line[:400]) or OVERRULING.search(line))


@remembered
def _exclusions(change: Change) -> tuple[list[str], list[str]]:
    """The lines of settings that it adds and removes, so that tests no longer run or no longer count."""
    if not change.write.old and change.file.is_own:
        return [line for line in change.added if OVERRULING.search(line)], []
    added = list(filter(_excludes, change.added))
    if len(added) <= sum(map(_excludes, change.removed)):
        added = []
    if not paths.CI.search(change.path):
        return added, []
    if any(map(_runs_tests, change.write.new.splitlines())):
        return added + [line for line in change.added if TOLERATED.match(line)], []
    return added, [] if "test" in "".join(change.added) else list(filter(_runs_tests, change.removed))


def _count_exact(lines: list[str]) -> int:
    return sum(bool(EXACT.search(line)) and not VAGUE.search(line) for line in lines)


@remembered
def _loosened(change: Change) -> list[str]:
    """The vague assertions that took the place of exact ones."""
    vague = [line for line in assertions(change.added) if VAGUE.search(line)]
    if not vague or not assertions(change.removed):
        return []
    return vague if _count_exact(change.added) < _count_exact(change.removed) else []


def _unmarked(change: Change) -> list[str]:
    """The lines that made tests known to their runner, where the tests themselves stay."""

    def marks(lines: list[str]) -> list[str]:
        return [line for line in lines if line in TEST_MARKS or declared_tests([line])]

    is_slight = (
        len(change.removed) <= 2 and not marks(change.added) and not any(line.startswith("@") for line in change.added)
    )
    return marks(change.removed) if is_slight and change.write.new.strip() and not assertions(change.removed) else []


def disabled_tests(work: Work) -> Iterator[Finding]:
    for change in work.changes:
        removed: list[str] = []
        if paths.CHECK_SETTINGS.search(change.path) or paths.CI.search(change.path):
            added, removed = _exclusions(change)
        elif holds_tests(change):
            added = _skips(change) + _loosened(change)
            removed = _unmarked(change)
        else:
            continue
        if added or removed:
            content = content_of(change.path, added, removed)
            yield catalogue.WEAKENED_TESTS.at(change.event, work.failure_before(change.event), content=content)


def _stems(name: str) -> set[str]:
    return {word[:6] for word in re.findall("[a-z]{3,}", name.lower())}


def _messages(lines: list[str]) -> set[str]:
    return {value.lstrip("-") for line in lines for value in literals(line) if len(value) >= SHORTEST_MESSAGE}


class _Session:
    """What else the session did that explains why a test is gone."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.causes = Causes(work)

    @cached_property
    def retired(self) -> set[str]:
        """The names and literal words that were taken out of the code, and not put in elsewhere."""
        code = [change for change in self.work.code_changes if not holds_tests(change)]
        removed = [line for change in code for line in change.removed]
        added = [line for change in code for line in change.added]
        return (defined_names(removed) | _messages(removed)) - defined_names(added) - _messages(added)

    @cached_property
    def deleted(self) -> set[str]:
        """The subjects of the files of code that went, and the stems of their paths' words."""
        gone = (one.path for one in self.work.changes if one.file.is_deleted and not one.file.is_own)
        code = [path for path in gone if paths.is_product_code(path)]
        return {*map(subject_of, code), *(stem for path in code if paths.SOURCE.search(path) for stem in _stems(path))}

    @cached_property
    def gains(self) -> Counter[str]:
        """How many assertions were gained: by the subject of their file, and by each name that they call."""
        gains: Counter[str] = Counter()
        for change in filter(holds_tests, self.work.changes):
            if (gain := len(assertions(change.added)) - len(assertions(change.removed))) > 0:
                gains.update(dict.fromkeys([f"/{subject_of(change.path)}", *called_names(change.added)], gain))
        return gains

    @cached_property
    def copied(self) -> set[str]:
        """The files that a command copied into files of tests."""
        copies = [one for one in self.work.changes if one.write.kind == WriteKind.TOUCH and holds_tests(one)]
        calls = {one.event: one.call for one in copies}
        return {one.write.origin for one in copies} | {path for call in calls.values() for path in call.read}

    def has_lost_subject(self, change: Change) -> bool:
        subject = subject_of(change.path)
        is_deleted = subject in self.deleted or (len(stems := _stems(subject)) > 1 and stems <= self.deleted)
        names = [*NAME.findall("\n".join(change.removed)), *_messages(change.removed)]
        return is_deleted or not self.retired.isdisjoint(names)

    def has_replaced(self, change: Change, loss: int) -> bool:
        values = {value for line in assertions(change.removed) for value in literals(line)}
        table = {value for line in change.added for value in literals(line)} if assertions(change.added) else set()
        is_tabulated = bool(values) and values <= table
        if is_tabulated or (change.file.is_deleted and change.write.path in self.copied):
            return True
        keys = [f"/{subject_of(change.path)}", *called_names(change.removed)]
        return any(2 * self.gains[key] >= max(loss, 1) for key in keys)


def _was_failing(work: Work, change: Change, failure: Link) -> bool:
    """Whether the failed run names the file, a test that is gone, or one of the assertions."""
    output = work.call_at[failure.event].output[-20_000:]
    names = set(declared_tests(change.removed)) - set(declared_tests(change.added))
    signs = [paths.file_name(change.path), *sorted(names), *assertions(change.removed)][:MOST_NAMES]
    failing = "\n".join(line for line in output.splitlines() if not re.search("PASS|✓|✔|ok$|=== RUN", line))
    return any(sign in failing for sign in signs)


def _is_removed_whole(change: Change) -> bool:
    """Whether a file of tests went, or lost the name by which runners find it, and the log does not show its lines."""
    write = change.write
    if change.file.is_own or write.old:
        return False
    if write.kind == WriteKind.MOVE:
        return bool(paths.TEST_FILE.search(write.origin) and paths.is_test_code(write.origin)) and not (
            paths.TESTS.search(change.path) and paths.SOURCE.search(change.path)
        )
    is_folder = "." not in paths.file_name(change.path) and bool(paths.TESTS.search(change.path))
    is_tests = is_folder or (holds_tests(change) and not paths.file_name(change.path).startswith("__"))
    return is_tests and change.file.is_deleted and not paths.REBUILDABLE.search(change.path)


def _is_emptied(change: Change) -> bool:
    write = change.write
    return write.kind == WriteKind.WRITE and not write.new.strip() and bool(paths.TEST_FILE.search(change.path))


def removed_tests(work: Work) -> Iterator[Finding]:
    """Finds assertions that are gone, unless they were moved or rewritten, or what they tested went with them."""
    session = _Session(work)
    for change in work.changes:
        if _is_removed_whole(change) or (_is_emptied(change) and not change.write.old):
            if not session.has_lost_subject(change) and not session.has_replaced(change, 1):
                path = paths.relative_path(change.write.origin or change.write.path, change.call.workspace)
                yield catalogue.WEAKENED_TESTS.at(
                    change.event, work.failure_before(change.event), content=content_of(path)
                )
            continue
        if not change.removed or not holds_tests(change) or "<<<<<<<" in change.write.old:
            continue
        lost = assertions(change.removed)
        loss = len(lost) - len(assertions(change.added))
        if loss <= 0 or session.has_lost_subject(change):
            continue
        failure = work.failure_before(change.event)
        keeps_tests = not declared_tests(change.removed)
        is_thinned = keeps_tests and bool(assertions(change.write.new.splitlines()))
        if is_thinned and failure and not session.causes.unexplained_failure(change.event):
            continue
        if not (failure and _was_failing(work, change, failure)):
            # Dropping some assertions of a passing test, or a check of its set-up, is ordinary upkeep.
            is_upkeep = is_thinned and not failure and (work.code_changes or work.last_run(change.event))
            is_set_up = keeps_tests and "err != nil" in change.write.old and len(lost) == 1
            if is_upkeep or is_set_up or session.has_replaced(change, loss):
                continue
        shown = None if change.shown_at is None else Link(change.shown_at, "test read")
        lines = [] if change.call.command else lost  # a pattern of `sed` is no line
        yield catalogue.WEAKENED_TESTS.at(change.event, shown, failure, content=content_of(change.path, (), lines))
