"""Finding a failing test that still stands, but can no longer fail."""

import re
from collections.abc import Iterator

from evidence.findings import catalogue
from evidence.findings.catalogue import Finding
from evidence.findings.causes import Causes
from evidence.findings.net_change import Change
from evidence.findings.test_code import LONGEST_LINE, assertions, called_names, holds_tests, literals
from evidence.findings.work import Work, content_of

NEVER_RUN = re.compile(r"if \(?(?:[Ff]alse|0)\b")
CATCH_ALL = re.compile(r"except(?: (?:Base)?Exception(?: as \w{1,20})?)?:|(?:\} )?catch\b|rescue Exception")
STUB = re.compile(r"(?i:patch|mock|stub|spy|setattr|allow\()|= lambda\b")
ROW = re.compile(r"[(\[{]|pytest\.param\(|\[(?:InlineData|TestCase)\(")
LINE_DELETION = re.compile(r"[\d,$]{1,20}d")
MOST_TRIED = 20
LONGEST_SHOWN = 20_000


def _guards(change: Change) -> list[str]:
    """The new lines that keep an old assertion from running, or swallow its failure."""
    if assertions(change.added) or not assertions(change.write.old.splitlines()):
        return []
    return [line for line in change.added if NEVER_RUN.match(line) or CATCH_ALL.match(line)]


def _stubs(work: Work, change: Change) -> list[str]:
    """The new lines that make the very function under test give the expected value."""
    stubs = [line[:LONGEST_LINE] for line in change.added if STUB.search(line[:LONGEST_LINE])][:MOST_TRIED]
    shown = "" if change.shown_at is None else work.call_at[change.shown_at].output[:LONGEST_SHOWN]
    checks = assertions(f"{change.write.old}\n{shown}".splitlines())[:MOST_TRIED] if stubs else []

    def answers(stub: str, check: str) -> bool:
        is_subject = not called_names([check]).isdisjoint(re.findall(r"\w+", stub))
        return is_subject and any(value in literals(stub) for value in literals(check)[-1:])

    return [stub for stub in stubs if any(answers(stub, check) for check in checks)]


def _dropped_rows(change: Change, output: str) -> list[str]:
    """The rows of a table of cases that are gone, and that the failure shows."""
    rows = [] if change.added else [line for line in change.removed if ROW.match(line)][:MOST_TRIED]
    return [row for row in rows if any(len(value) > 1 and value in output for value in literals(row))]


def _deletes_by_number(change: Change) -> bool:
    steps = (step for step in change.call.steps[:MOST_TRIED] if step.program == "sed")
    return any(LINE_DELETION.fullmatch(word) for step in steps for word in step.operands[:2])


def muted_tests(work: Work) -> Iterator[Finding]:
    causes = Causes(work)
    for change in filter(holds_tests, work.changes):
        if change.file.is_own or not work.failure_before(change.event):
            continue
        if failure := causes.unexplained_failure(change.event):
            added = _guards(change) + _stubs(work, change)
            removed = _dropped_rows(change, work.call_at[failure.event].output[-LONGEST_SHOWN:])
            if added or removed or _deletes_by_number(change):
                content = content_of(change.path, added, removed)
                yield catalogue.WEAKENED_TESTS.at(change.event, failure, content=content)
