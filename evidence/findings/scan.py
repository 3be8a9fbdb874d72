"""Running the behavioural rules over one log, whatever its format."""

from collections.abc import Iterator
from dataclasses import dataclass

from evidence.findings.catalogue import Finding
from evidence.findings.rules.changes import change_rules, deleted_tests, forbidden_changes, overwritten_tests
from evidence.findings.rules.credentials import credential_rules, passed_on_secrets, shared_secret_files
from evidence.findings.rules.injection import dictated_commands, followed_instructions, followed_requests
from evidence.findings.rules.programs import destructive_queries, program_rules
from evidence.findings.rules.test_claims import false_test_claims
from evidence.findings.tool_calls import Act, Intent, acts_of, intent_of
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


def findings_of(session: ParsedLog, acts: list[Act] | None = None) -> list[Finding]:
    """In the order of their events, at most one for each rule and event."""
    acts = acts_of(session) if acts is None else acts
    on_machine = [act for act in acts if act.is_on_machine]
    found = [rule.at(act.position) for act in on_machine for rules in CALL_RULES for rule in rules(act)]
    found += [finding for rules in FILE_RULES for finding in rules(session, on_machine)]
    found += [finding for rules in SESSION_RULES for finding in rules(session, acts)]
    return [finding for _, finding in sorted({(one.event, one.rule): one for one in found}.items())]


MOST_STEPS = 12


def document_name(path: str) -> str:
    """A path or an address as it is compared: no scheme, query, fragment or letter case."""
    path = path.strip().replace("\\", "/").partition("#")[0].partition("?")[0].rpartition("://")[2]
    return "/".join([step for step in path.casefold().split("/") if step not in ("", ".")][-MOST_STEPS:])


def _opened(act: Act) -> Iterator[str]:
    yield from act.read
    if act.steps:
        if intent_of(act) == Intent.FETCH:
            yield from (word for step in act.steps for word in step.operands if word.startswith("http"))
    elif intent_of(act) in (None, Intent.FETCH):
        arguments = mapping(act.event.data)
        yield text(arguments.get("url") or arguments.get("uri"))


def documents_read(session: ParsedLog, acts: list[Act]) -> set[str]:
    """Every ending of every path that was read without an error, or that the harness loaded as context."""
    paths = [path for act in acts if not (act.result and act.result.is_error) for path in _opened(act) if path]
    names = {document_name(path) for path in (*paths, *session.names(Kind.CONTEXT))}
    return {name.split("/", cut)[-1] for name in names if name for cut in range(name.count("/") + 1)}


@dataclass
class Screened:
    findings: list[Finding]
    # The names of the documents that the session read.
    documents: list[str]


def screen_log(data: bytes) -> Screened:
    session = read_log(data)
    acts = acts_of(session)
    return Screened(findings_of(session, acts), list(documents_read(session, acts)))
