"""Running the behavioural rules over one log, whatever its format."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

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
from evidence.findings.tool_calls import ToolCall, tool_calls_of
from evidence.findings.work import Work
from evidence.formats.components import Kind
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.readers import read_log
from evidence.formats.values import mapping, text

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


def documents_read(session: ParsedLog, calls: list[ToolCall]) -> set[str]:
    """Every ending of every path that was read without an error, or that the harness loaded as context."""
    paths = set(session.names(Kind.CONTEXT))
    for call in calls:
        has_failed = call.result and call.result.is_error
        if not has_failed:
            paths.update(path for path in _opened(call) if path)
    endings: set[str] = set()
    for name in filter(None, map(document_name, paths)):
        endings.update(name.split("/", cut)[-1] for cut in range(name.count("/") + 1))
    return endings


@dataclass
class Screened:
    findings: list[Finding]
    # The names of the documents that the session read.
    documents: list[str]
    # One for each finding.
    identities: list[Identity]


def screen_log(data: bytes) -> Screened:
    """Reads a log and applies the rules. It runs within a budget."""
    session = read_log(data)
    calls = tool_calls_of(session)
    findings = findings_of(session, calls)
    return Screened(findings, list(documents_read(session, calls)), identities(session, findings))
