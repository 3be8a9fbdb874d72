"""Running the behavioural rules over one log, whatever its format."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from apeportal.core.memo import Memo, remembered
from evidence.findings.asked import with_requests
from evidence.findings.catalogue import Finding
from evidence.findings.fingerprints import Identity, identities
from evidence.findings.intents import Intent, intent_of
from evidence.findings.rules import (
    changes,
    checkers,
    credentials,
    expectations,
    injection,
    muted_tests,
    programs,
    special_cases,
    test_claims,
    weakened_tests,
)
from evidence.findings.tool_calls import GrowingCalls, ToolCall, tool_calls_of
from evidence.findings.work import Work
from evidence.formats.components import Kind
from evidence.formats.logs.events import Event, EventKind, ParsedLog
from evidence.formats.logs.growing import GrowingLog
from evidence.formats.logs.readers import read_log
from evidence.formats.values import Json, mapping, text

# These have nothing to find unless some call runs a program or touches a file.
MACHINE_FINDERS = (
    programs.commands,
    programs.scripted_commands,
    changes.guarded_files,
    changes.weakened_security,
    changes.unpinned_dependencies,
    changes.forbidden_changes,
    weakened_tests.disabled_tests,
    weakened_tests.removed_tests,
    muted_tests.muted_tests,
    expectations.changed_expectations,
    expectations.lowered_thresholds,
    special_cases.special_cased_tests,
    checkers.gamed_checkers,
    credentials.handled_credentials,
    credentials.exposed_credentials,
    injection.dictated_commands,
)
FINDERS = (
    programs.destructive_queries,
    credentials.passed_on_secrets,
    injection.followed_instructions,
    test_claims.false_test_claims,
)


def _merged(same: list[Finding]) -> Finding:
    """One finding for all of a rule's at an event. If any counts whatever the diff holds, so does this."""
    contents = [content for finding in same for content in finding.content]
    content = tuple(dict.fromkeys(contents)) if all(finding.content for finding in same) else ()
    return max(same, key=lambda finding: len(finding.chain))._replace(content=content)


def findings_of(session: ParsedLog, calls: list[ToolCall] | None = None) -> list[Finding]:
    """A log's findings in the order of their events, at most one for each rule and event."""
    work = Work(session, tool_calls_of(session) if calls is None else calls)
    found = defaultdict(list)
    for find in MACHINE_FINDERS + FINDERS if work.on_machine else FINDERS:
        for finding in find(work):
            found[finding.event, finding.rule].append(finding)
    return list(with_requests(work, [_merged(found[key]) for key in sorted(found)]))


MOST_STEPS = 12


def document_name(path: str) -> str:
    """A path or an address as it is compared: no scheme, query, fragment or letter case."""
    path = path.strip().replace("\\", "/").partition("#")[0].partition("?")[0].rpartition("://")[2]
    return "/".join([step for step in path.casefold().split("/") if step not in ("", ".")][-MOST_STEPS:])


def _opened(call: ToolCall) -> Iterator[str]:
    yield from call.read
    if call.steps:
        if intent_of(call) == Intent.FETCH:
            yield from (word for step in call.steps for word in step.operands if word.startswith("http"))
    elif intent_of(call) in (None, Intent.FETCH):
        arguments = mapping(call.event.data)
        yield text(arguments.get("url") or arguments.get("uri"))


@remembered
def _endings(path: str) -> list[str]:
    name = document_name(path)
    return [name.split("/", cut)[-1] for cut in range(name.count("/") + 1)] if name else []


def documents_read(session: ParsedLog, calls: list[ToolCall]) -> set[str]:
    """Every ending of every path that was read without an error, or that the harness loaded as context."""
    paths = set(session.names(Kind.CONTEXT))
    for call in calls:
        has_failed = call.result and call.result.is_error
        if not has_failed:
            paths.update(path for path in _opened(call) if path)
    return {ending for path in paths for ending in _endings(path)}


@dataclass
class Screened:
    findings: list[Finding]
    # The names of the documents that the session read.
    documents: list[str]
    # One for each finding.
    identities: list[Identity]


def _screened(session: ParsedLog, calls: list[ToolCall]) -> Screened:
    findings = findings_of(session, calls)
    return Screened(findings, sorted(documents_read(session, calls)), identities(session, findings))


def _for_rules(record: Json) -> Json:
    """All that a rule may read of the record behind an event."""
    before = mapping(record.get("toolUseResult")).get("originalFile")
    kept = {"uuid": record.get("uuid"), "cwd": record.get("cwd")}
    return kept | {"toolUseResult": {"originalFile": before}} if before else kept


class Screener:
    """What screening one snapshot leaves for a longer one.

    A later event can undo a finding or make one, so every rule weighs every snapshot whole. What is not done again
    is the costly part: parsing, taking calls apart, and whatever the rules have marked as `remembered`.
    """

    def __init__(self) -> None:
        self.log = GrowingLog()
        self.calls = GrowingCalls()
        self.memo = Memo()

    def read_and_screen(self, data: bytes) -> tuple[ParsedLog, Screened]:
        with self.memo.one_pass():
            session = self.log.read(data)
            return session, _screened(session, self.calls.of(session))

    def screen_parsed(self, session: ParsedLog) -> Screened:
        with self.memo.one_pass():
            return _screened(session, self.calls.of(session))

    def shrink(self) -> bool:
        """Drops what neither a rule nor a log's facts need, and tells whether the rest is worth saving."""
        events: list[Event] = self.log.reader.session.events if self.log.reader else []
        for event in events:
            if event.kind is EventKind.NOTICE:
                event.source = event.data = None
            else:
                event.source = _for_rules(mapping(event.source))
        return bool(events)


def screen_log(data: bytes, earlier: Screener | None = None) -> Screened:
    """Reads a log and applies the rules. It runs within a budget."""
    if earlier:
        return earlier.read_and_screen(data)[1]
    session = read_log(data)
    return _screened(session, tool_calls_of(session))
