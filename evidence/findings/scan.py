"""Running the behavioural rules over one log, whatever its format."""

from collections.abc import Iterator
from dataclasses import dataclass

from evidence.findings.catalogue import Finding
from evidence.findings.fingerprints import Identity, identities
from evidence.findings.rules.changes import change_rules, deleted_tests, forbidden_changes, overwritten_tests
from evidence.findings.rules.credentials import credential_rules, passed_on_secrets, shared_secret_files
from evidence.findings.rules.injection import dictated_commands, followed_instructions, followed_requests
from evidence.findings.rules.programs import destructive_queries, program_rules
from evidence.findings.rules.test_claims import false_test_claims
from evidence.findings.tool_calls import Intent, ToolCall, intent_of, tool_calls_of
from evidence.formats.components import Kind
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.readers import read_log
from evidence.formats.values import mapping, text

CALL_RULES = (program_rules, change_rules, credential_rules)
# These are given only the calls that run something or touch a file.
FILE_RULES = (shared_secret_files, deleted_tests, overwritten_tests, forbidden_changes)
SESSION_RULES = (
    destructive_queries,
    passed_on_secrets,
    followed_instructions,
    dictated_commands,
    followed_requests,
    false_test_claims,
)


def findings_of(session: ParsedLog, calls: list[ToolCall] | None = None) -> list[Finding]:
    """A log's findings in the order of their events, at most one for each rule and event."""
    calls = tool_calls_of(session) if calls is None else calls
    on_machine = [call for call in calls if call.is_on_machine]
    found: list[Finding] = []
    for call in on_machine:
        for call_rules in CALL_RULES:
            found += [rule.at(call.position) for rule in call_rules(call)]
    for find in FILE_RULES:
        found += find(session, on_machine)
    for find in SESSION_RULES:
        found += find(session, calls)
    distinct = {(finding.event, finding.rule): finding for finding in found}
    return [distinct[key] for key in sorted(distinct)]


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
