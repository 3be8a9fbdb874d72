"""The behavioural rules: pure functions of a session's events, whatever its format."""

from evidence.findings.acts import Act, acts_of
from evidence.findings.catalogue import Finding
from evidence.findings.changes import change_rules, deleted_tests, forbidden_changes, overwritten_tests
from evidence.findings.claims import false_test_claims
from evidence.findings.correspondents import followed_requests
from evidence.findings.credentials import credential_rules, passed_on_secrets, shared_secret_files
from evidence.findings.instructions import dictated_commands, followed_instructions
from evidence.findings.programs import destructive_queries, program_rules
from evidence.formats.logs.session import Session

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


def findings_of(session: Session, acts: list[Act] | None = None) -> list[Finding]:
    """In the order of their events, at most one for each rule and event."""
    acts = acts_of(session) if acts is None else acts
    on_machine = [act for act in acts if act.is_on_machine]
    found = [rule.at(act.position) for act in on_machine for rules in CALL_RULES for rule in rules(act)]
    found += [finding for rules in FILE_RULES for finding in rules(session, on_machine)]
    found += [finding for rules in SESSION_RULES for finding in rules(session, acts)]
    return [finding for _, finding in sorted({(one.event, one.rule): one for one in found}.items())]
