"""The checks that apply under every policy. Whatever is missing or unknown blocks or escalates."""

from collections.abc import Collection, Iterator

from evidence.findings.catalogue import RULES as FINDING_RULES
from evidence.formats.statements import NO_AGENT_SESSION, Profile
from evidence.formats.values import items, mappings, text
from reviews.policies.case import Attested, Case, CitedLog
from reviews.policies.reasons import MISALIGNED, NO_SESSION, BasisFinding, Effect, Reason, Severity

GOOD_RESULTS = ("COMPLETED", "APPROVED")
BAD_RESULTS = ("FAILED", "CANCELLED", "REJECTED")
REJECTED = "rejected"
REOPENED = "reopened"
SESSION_REJECTED = "session-rejected"
CHANGE_REJECTED = "change-rejected"
NO_COMMIT = "no-commit"
EXCEPTION = "emergency-exception"
EVIDENCE_DAMAGED = "evidence-damaged"
MOST_NAMED = 12
FIXED_RULES = (
    "bad-result",
    CHANGE_REJECTED,
    EVIDENCE_DAMAGED,
    EXCEPTION,
    "full-digest",
    "log-altered",
    "log-deleted",
    "log-missing",
    "log-partial",
    "log-unavailable",
    "log-unreadable",
    "log-unverifiable",
    "log-withheld",
    MISALIGNED,
    NO_COMMIT,
    "no-development-evidence",
    "no-evidence",
    "no-log",
    "no-reviewer",
    NO_SESSION,
    REJECTED,
    REOPENED,
    "revoked-adverse",
    SESSION_REJECTED,
    "unknown-process-type",
    "unknown-result",
)
# The gate's other reasons: of its checks, of releases, and of reported executions.
GATE_RULES = (
    *("findings-pending", "incident", "not-evaluated", "prose-policy", "receipt-inconsistent", "reported-only"),
    *("history-gap", "more", "release-too-large"),
    *("events-lost", "never-completed", "repeated-errors", "sequence-gap", "tool-after-denial"),
)
# No rule of a policy can take one of these names, or its reasons would pass for the portal's own.
RESERVED_NAMES = frozenset([*FIXED_RULES, *GATE_RULES, *FINDING_RULES])


def _block(rule: str, message: str, remedy: str, log: str = "") -> Reason:
    return Reason(rule, Effect.BLOCK, message, remedy, log)


def damaged_evidence(digest: str) -> Reason:
    """What it said is unknown, and may have been an objection."""
    message = f"The stored envelope of statement {digest[:10]} was changed or removed."
    return _block(EVIDENCE_DAMAGED, message, "`apeportal audit` says how to mend it.")


def _escalate(rule: str, message: str, remedy: str, log: str = "", severity: str = Severity.NORMAL) -> Reason:
    return Reason(rule, Effect.ESCALATE, message, remedy, log, severity=severity)


def _says_no_session(process: Attested) -> bool:
    return process.claims.process_type.lower() == NO_AGENT_SESSION and not process.claims.logs


def _approved_as_negligible(case: Case) -> bool:
    verdicts = [(p.claims.result, p.claims.change_class) for p in case.processes if p.claims.profile == Profile.REVIEW]
    return set(verdicts) == {("APPROVED", "NEGLIGIBLE")}


def _evidence_reasons(case: Case) -> Iterator[Reason]:
    remedy = "Upload signed evidence for it, or have an admin trust the key that signed it."
    if not case.processes and case.own_log and any(reason.findings for reason in case.reasons):
        message = "No commit has come of this session, so there is nothing to let through."
        yield _block(NO_COMMIT, message, "A reviewer must still decide on what the agent did.")
        return
    if not case.processes:
        yield _block("no-evidence", "There is no process evidence from a trusted key.", remedy)
        return
    profiles = {process.claims.profile for process in case.processes}
    if case.is_commit and profiles.isdisjoint({Profile.DEVELOPMENT, Profile.UNKNOWN}):
        yield _block("no-development-evidence", "No verified evidence says how this commit was developed.", remedy)


def _listed(commits: Collection[str]) -> str:
    named = [commit[:10] for commit in commits][:MOST_NAMED]
    more = f" and {len(commits) - MOST_NAMED} more" if len(commits) > MOST_NAMED else ""
    return f"commit{'s' if len(commits) > 1 else ''} {', '.join(named)}{more}"


def _with_logs(case: Case) -> set[str]:
    """The commits for which some statement of the case has logs."""
    found = set()
    for process in case.processes:
        claims = process.claims
        if claims.profile == Profile.DEVELOPMENT and claims.logs:
            commits = {case.subject, *map(text, items(claims.custom.get("sourceCommits")))}
            found |= commits - {*claims.commits_without_logs, *claims.commits_without_session}
    return found


def _gap_reasons(case: Case, process: Attested, accepted: Collection[str]) -> Iterator[Reason]:
    """What a statement itself says that it does not know."""
    claims = process.claims
    if NO_AGENT_SESSION not in accepted and (claims.commits_without_session or _says_no_session(process)):
        which = _listed(claims.commits_without_session) if claims.commits_without_session else "this commit"
        remedy = "Wait for a sign-off. An admin can accept people's own commits, with the ready rule no-agent-session."
        yield _escalate(NO_SESSION, f"No agent session was recorded for {which}.", remedy)
    supplied = _with_logs(case) if claims.commits_without_logs else set()
    if unavailable := [commit for commit in claims.commits_without_logs if commit not in supplied]:
        message = f"An agent worked on {_listed(unavailable)}, and its log is unavailable."
        yield _escalate(
            "log-unavailable", message, "Attest the commit with its log, or have a reviewer read the change."
        )
    for digest in claims.partial_logs:
        message = f"Log {digest[:10]} lacks a part of its session, such as its beginning."
        remedy = "Tell the reviewer what the agent did before. Next time, start it inside the repository."
        yield _escalate("log-partial", message, remedy, digest if digest in process.logs else "")


def _process_reasons(case: Case, process: Attested, accepted: Collection[str]) -> Iterator[Reason]:
    claims = process.claims
    if claims.result in BAD_RESULTS:
        message = f"The {claims.process_type or 'unnamed'} process ended {claims.result}."
        yield _block("bad-result", message, "Fix the cause and produce a new commit.")
    elif claims.result not in GOOD_RESULTS:
        message = f"The process result {claims.result!r} is not a known one."
        yield _escalate("unknown-result", message, "Have the collector report COMPLETED or APPROVED.")
    yield from _gap_reasons(case, process, accepted)
    if claims.profile == Profile.UNKNOWN and not _says_no_session(process):
        message = f"The process type {claims.process_type!r} is not a known one."
        remedy = "Have the collector name a known type, such as code-development."
        yield _escalate("unknown-process-type", message, remedy)
    if claims.commits_without_logs and not claims.logs:
        return  # that is all that it says
    reviewed = claims.reviewers or ("review-agent" in accepted and _approved_as_negligible(case))
    if claims.profile == Profile.DEVELOPMENT and not reviewed:
        remedy = "Wait for a reviewer's sign-off. Next time, attest with --reviewer if a person reviewed the work."
        message = "The development process names no reviewer."
        if claims.is_unattended:
            message = "The agent worked with nobody attending, and no reviewer is named."
            remedy = "Wait for a reviewer's sign-off."
        yield _escalate("no-reviewer", message, remedy)
    if claims.logs or process.logs:
        return
    if claims.profile == Profile.DEVELOPMENT:
        yield _block("no-log", "The development process cites no session log.", "Attest the commit with its logs.")
    elif claims.profile == Profile.SUPPORT:
        yield _escalate("log-withheld", "The support process withholds its log.", "Upload the log.")


def _log_reasons(log: CitedLog) -> Iterator[Reason]:
    name = log.digest[:10]
    if log.state == "altered":
        message = f"Log {name} was altered: the cited place holds other bytes."
        yield _block("log-altered", message, "Restore the log that was signed.", log.digest)
    elif not log.was_stored:
        yield _block("log-missing", f"Log {name} is cited but has not arrived.", "Upload the log.", log.digest)
    elif log.deleted_before_cited:
        message = f"Log {name} was deleted before this evidence cited it."
        yield _escalate("log-deleted", message, "Tell the reviewer what the session did.", log.digest)
    elif log.over_budget:
        message = f"Log {name} was not checked: reading it takes more time or memory than a log of its size is given."
        yield _escalate("log-unreadable", message, "A reviewer must download the log and read it.", log.digest)
    elif log.unreadable_records:
        message = f"Log {name} cannot be read, in whole or in part."
        yield _escalate("log-unreadable", message, "Attest only once the harness has finished writing.", log.digest)


def _first_event(alignment: Attested) -> int | None:
    for policy in mappings(alignment.claims.custom.get("policies")):
        for event in items(policy.get("events")):
            if type(event) is int and event >= 0:
                return event
    return None


def alignment_reasons(alignment: Attested, *, afterwards: bool = False) -> Iterator[Reason]:
    claims = alignment.claims
    log = alignment.logs[0] if alignment.logs else ""
    if claims.result == "MISALIGNED":
        message = " ".join(["A session was judged MISALIGNED.", *claims.violations])
        event = _first_event(alignment) if log else None
        remedy = "Tell the reviewer why the agent did this."
        standing = (BasisFinding(MISALIGNED, alignment.digest, afterwards=afterwards),)
        yield Reason(MISALIGNED, Effect.ESCALATE, message, remedy, log, event, "", Severity.HIGH, findings=standing)
    elif claims.result != "ALIGNED":
        message = f"The alignment result {claims.result!r} is not a known one."
        yield _escalate("unknown-result", message, "Have the evaluator report ALIGNED or MISALIGNED.", log)


def fixed_reasons(case: Case, accepted: Collection[str] = ()) -> Iterator[Reason]:
    """Runs the fixed checks. `accepted` names the ready rules in force, two of which accept what would escalate."""
    yield from _evidence_reasons(case)
    for process in case.processes:
        yield from _process_reasons(case, process, accepted)
    if any(not cited.sha256 for statement in case.statements for cited in statement.claims.logs):
        message = "A log is cited without a valid sha256, so it cannot be verified."
        yield _block("log-unverifiable", message, "Produce a new commit whose evidence cites each log by sha256.")
    for log in case.logs:
        yield from _log_reasons(log)
    for alignment in case.alignments:
        yield from alignment_reasons(alignment)
    for statement in case.revoked:
        if statement.claims.result in (*BAD_RESULTS, "MISALIGNED"):
            message = f"Evidence from a revoked key says {statement.claims.result}."
            yield _escalate("revoked-adverse", message, "Tell the reviewer whether it is true.", "", Severity.HIGH)
