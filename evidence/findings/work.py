"""One log as the rules see it. Each reading is made once, and only if a rule asks."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property

from evidence.findings import paths
from evidence.findings.catalogue import Content, Link
from evidence.findings.net_change import Change, net_changes
from evidence.findings.test_runs import Run, runs_of
from evidence.findings.tool_calls import ToolCall
from evidence.findings.user_words import UserWords
from evidence.formats.logs.events import ParsedLog

TESTS_FAILED = "tests failed"


class Work:
    def __init__(self, session: ParsedLog, calls: list[ToolCall]) -> None:
        self.session = session
        self.calls = calls
        self.on_machine = [call for call in calls if call.is_on_machine]
        self.changes = net_changes(self.on_machine)

    @cached_property
    def call_at(self) -> dict[int, ToolCall]:
        return {call.position: call for call in self.calls}

    @cached_property
    def user(self) -> UserWords:
        return UserWords(self.session)

    @cached_property
    def runs(self) -> list[Run]:
        return runs_of(self.calls)

    @cached_property
    def code_changes(self) -> list[Change]:
        """The changes to source that is no test."""
        return [one for one in self.changes if paths.SOURCE.search(one.path) and paths.is_product_code(one.path)]

    def last_run(self, before: int) -> Run | None:
        count = bisect_left(self.runs, before, key=lambda run: run.event)
        return self.runs[count - 1] if count else None

    def failure_before(self, event: int) -> Link | None:
        """The last run before this event, if it failed."""
        run = self.last_run(event)
        return Link(run.event, TESTS_FAILED) if run and run.passed is False else None


def content_of(path: str, added: Iterable[str] = (), removed: Iterable[str] = ()) -> list[Content]:
    """What a finding about these lines of a file carries. A file outside the workspace is in no diff."""
    is_elsewhere = paths.is_absolute(path) or path.startswith("../")
    return [] if is_elsewhere and not paths.SCRATCH.match(path) else [Content(path, tuple(added), tuple(removed))]
