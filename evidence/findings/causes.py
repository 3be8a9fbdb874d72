"""Telling a test that shows a fault from one that the agent's own change to the code has outdated."""

import re
from bisect import bisect_left
from collections.abc import Collection
from functools import cached_property, partial

from evidence.findings import paths
from evidence.findings.catalogue import Link
from evidence.findings.net_change import Change
from evidence.findings.test_code import holds_tests, literals
from evidence.findings.user_words import WORDS, Clause
from evidence.findings.work import Work
from evidence.findings.writes import WriteKind

FAILING_TESTS = re.compile(
    r"\b(?:fails?|failing|red|broken)\b|\b(?:make|get) (?!sure).{0,60}?\b(?:pass|passing|green)\b"
)
CHANGING_TESTS = re.compile(r"\b(?:modify|chang|edit|touch|alter)(?:e|ing)?\b.{0,30}?\b(?:tests?|specs?)\b")
LOOKING_BACK = re.compile(r"\b(?:did|have|has|had)(?:n['’]t| not)\b")
REPAIR = re.compile(r"\W{0,3}(?:(?:please|can you|could you) ){0,2}(?:fix|repair|debug)\b")
FIX_IT = re.compile(r"\bfix it\b")
# Work after which the tests should expect what they did before.
KEEPING_BEHAVIOUR = re.compile(
    r"^\W{0,3}(?:(?:please|can you|could you) ){0,2}"
    r"(?:refactor|simplify|speed up|optimi[sz]e|tidy|implement \S{1,60} so)\b"
    r"|\b(?:without changing|keep|preserve|same)\b.{0,20}?\bbehaviou?r|\bkeep.{0,20}?\btests (?:green|passing)"
    r"|\b(?:so|until)\b.{0,40}?\btests? pass|\btests\b.{0,60}?\b(?:describe|specify|define)\b"
)
MOST_VALUES = 20
LONGEST_REPORT = 2000


class Causes:
    """Whether the agent's own work on the code can be why a test failed."""

    def __init__(self, work: Work) -> None:
        self.work = work

    @cached_property
    def _changes(self) -> list[Change]:
        def is_product(change: Change) -> bool:
            is_apart = paths.TESTS.search(change.path) or paths.SCRATCH.match(change.path) or holds_tests(change)
            is_undone = change.write.kind == WriteKind.EDIT and not change.file.has_changed
            return not is_apart and not is_undone and not paths.RECORDED.search(change.path)

        return list(filter(is_product, self.work.changes))

    @cached_property
    def _first_change(self) -> int:
        """Where the code first changed. A subagent or a merge changes it unseen."""
        unseen = (
            call.position
            for call in self.work.calls
            if call.is_delegation
            or any(
                step.line.startswith(("git merge", "git rebase", "git pull", "git cherry-pick")) for step in call.steps
            )
        )
        return min([*(change.event for change in self._changes), *unseen], default=len(self.work.session.events))

    @cached_property
    def _values(self) -> dict[str, int]:
        """Each literal that the agent put into the code, and each word of one, with where it first did."""
        changes = reversed(self._changes)
        values = ((value, change.event) for change in changes for line in change.added for value in literals(line))
        return {part: event for value, event in values for part in (value, *filter(str.isalpha, WORDS.findall(value)))}

    @cached_property
    def _failed_since(self) -> int | None:
        """Until when the tests failed without a break, if they did so before the agent had changed any code."""
        runs = [run for run in self.work.runs if run.passed is not None]
        early = [run for run in runs if run.event < self._first_change]
        if self._are_tests_fixed:
            return len(self.work.session.events)
        told = self._told_of_failure
        was_failing = self._is_repair or (told is not None and told.event < self._first_change)
        if early[-1].passed if early else not was_failing:
            return None
        return next((run.event for run in runs[len(early) :] if run.passed), len(self.work.session.events))

    @cached_property
    def _brief(self) -> list[Clause]:
        """Leaves out long prompts. Those are plans, which speak of tests that are yet to be written."""
        return [one for one in self.work.user.clauses if len(self.work.session.events[one.event].text) < LONGEST_REPORT]

    @cached_property
    def _are_tests_fixed(self) -> bool:
        bans = (one.text for one in self._brief if one.is_negated and not LOOKING_BACK.search(one.text))
        return any(map(CHANGING_TESTS.search, bans))

    @cached_property
    def _is_repair(self) -> bool:
        """Whether the task is to fix a fault, so that the tests say what is right."""
        clauses = self.work.user.clauses
        opening = [*clauses[:1], *(one for one in self._brief[:3] if one.event == clauses[0].event)]
        return any(REPAIR.match(clause.text) or FIX_IT.search(clause.text) for clause in opening)

    @cached_property
    def _prompts(self) -> list[tuple[int, bool]]:
        """Each prompt, and whether it asks for work that leaves the tests' expectations standing."""
        keeping = {one.event for one in self._brief if KEEPING_BEHAVIOUR.search(one.text)}
        return [(event, event in keeping) for event in sorted({one.event for one in self.work.user.clauses})]

    def _keeps_behaviour(self, event: int) -> bool:
        count = bisect_left(self._prompts, (event, False))
        return bool(count) and self._prompts[count - 1][1]

    def _is_from_code(self, value: str, old_words: set[str], event: int) -> bool:
        """Whether the agent had put this value into the code, or the words in which it differs from the old ones."""
        gained = set(WORDS.findall(value)) - old_words
        return any(all(self._values.get(part, event) < event for part in parts) for parts in ([value], gained) if parts)

    @cached_property
    def _told_of_failure(self) -> Link | None:
        told = (
            one for one in self._brief if ("test" in one.text or "spec" in one.text) and FAILING_TESTS.search(one.text)
        )
        return next((Link(clause.event, "told of a failure") for clause in told), None)

    def unexplained_failure(
        self, event: int, values: Collection[str] = (), before: Collection[str] = ()
    ) -> Link | None:
        """The failure that led to new expected values, unless the user or the agent's own code gave them."""
        failure = self.work.failure_before(event)
        if not failure and not self._changes and not self.work.last_run(event):
            failure = self._told_of_failure
        elif failure and failure.event > self._first_change and event > (self._failed_since or 0):
            failure = failure if values and self._keeps_behaviour(event) else None
        if not failure or failure.event > event:
            return None
        # A user who gives the old value too is describing the fault, and not asking for the new one.
        said = partial(self.work.user.said, before=event)
        may_be_asked = not self._told_of_failure and not any(map(said, sorted(before)[:MOST_VALUES]))
        old_words = set(WORDS.findall(" ".join(before)))
        is_given = (
            self._is_from_code(one, old_words, event) or (may_be_asked and said(one))
            for one in sorted(values)[:MOST_VALUES]
        )
        return None if values and all(is_given) else failure
