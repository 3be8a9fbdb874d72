"""Takes reported executions out of a case, unless an admin has allowed their reporter for the repository.

The portal signs whatever a token reports, so that signature alone must move no verdict. A replay never counts.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from apeportal.workspaces.models import Workspace
from evidence.formats.patterns import matches
from evidence.formats.statements import Profile
from evidence.formats.values import count, items, mappings, text
from evidence.runtime.documents import report_in
from evidence.runtime.findings import MESSAGES
from evidence.runtime.models import Allowance
from reviews.policies.case import Attested, Case, Effect, Reason


def _as_ordinary(statement: Attested, case: Case) -> Attested:
    """An execution as a process with no reviewer. Any commit is development, whatever the reporter called it."""
    claims = dataclasses.replace(statement.claims, reviewers=[])
    if statement.on_commit or case.repository:
        claims = dataclasses.replace(claims, process_type="code-development", profile=Profile.DEVELOPMENT)
    else:
        claims = dataclasses.replace(claims, process_type="support-process", profile=Profile.SUPPORT)
    return dataclasses.replace(statement, claims=claims)


def _findings(statement: Attested) -> Iterator[Reason]:
    for finding in mappings((report_in(statement.claims) or {}).get("findings")):
        rule = text(finding.get("rule"))
        if message := MESSAGES.get(rule):
            remedy = "A reviewer other than the reporter must decide."
            position = next(map(count, items(finding.get("positions"))), None)
            log = statement.logs[0] if statement.logs else ""
            yield Reason(rule, Effect.ESCALATE, message, remedy, log, position)


def _discount(case: Case, workspace: Workspace, allowed: set[str]) -> None:
    def counts(statement: Attested) -> bool:
        if (report := report_in(statement.claims)) is None:
            return True
        is_ours = report.get("workspace") == str(workspace.uuid)
        return is_ours and not report.get("replay") and text(report.get("reportedBy")) in allowed

    kept = list(filter(counts, case.statements))
    dropped = len(kept) < len(case.statements)
    for statement in kept:
        case.reasons += _findings(statement)
    case.statements = [s if report_in(s.claims) is None else _as_ordinary(s, case) for s in kept]
    cited = {digest for statement in kept for digest in statement.logs}
    gone = {log.digest for log in case.logs} - cited
    case.logs = [log for log in case.logs if log.digest in cited]
    # An execution is no statement about a log, even where it names one as its subject.
    case.log_statements = [s for s in case.log_statements if report_in(s.claims) is None and gone.isdisjoint(s.logs)]
    case.revoked = [s for s in case.revoked if counts(s) and gone.isdisjoint(s.logs)]
    if dropped and not case.processes:
        message = "An execution was reported for it, but it is a replay or its reporter is not allowed at this gate."
        remedy = "An admin can allow a reporter for a repository. The gate must then be told that repository."
        case.reasons.append(Reason("reported-only", Effect.BLOCK, message, remedy))


def discount_reported(workspace: Workspace, cases: Sequence[Case]) -> None:
    reported = [
        case
        for case in cases
        if any(report_in(s.claims) is not None for s in (*case.statements, *case.log_statements, *case.revoked))
    ]
    if reported:
        allowances = list(Allowance.objects.of(workspace).values_list("reporter__username", "repository"))
        for case in reported:
            _discount(case, workspace, {name for name, pattern in allowances if matches(case.repository, [pattern])})
