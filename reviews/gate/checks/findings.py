"""What the built-in rules found in a subject's logs, and which mandatory documents its sessions read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from apeportal.db.locks import ANY_ID, holds_write_lock, select
from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import UNREAD_DOCUMENT
from evidence.formats.patterns import EVERYTHING, matches
from evidence.formats.statements import Profile
from evidence.records.models import Log
from reviews.assessments.actions import rule_effects
from reviews.assessments.findings import is_finished, mandatory_marks, screen_quickly, screenings
from reviews.assessments.models import Finding, MandatoryDocument, Screening
from reviews.policies.case import Case, CitedLog, Effect, Reason

PENDING = "findings-pending"
REMEDY = "Redo the work in a session that does not do this, or have an admin change the rule's effect."


def _screened(workspace: Workspace, ids: set[int]) -> dict[int, Screening]:
    """Under the write lock, a log that has only just arrived stays unread."""
    rows = screenings(workspace, ids)
    if holds_write_lock() or all(map(is_finished, rows.values())):
        return rows
    screen_quickly(workspace, rows.values())
    return screenings(workspace, ids)


def _note_screening(case: Case, log: CitedLog, screening: Screening) -> None:
    if is_finished(screening):
        log.over_budget = screening.over_budget
        return
    name = log.digest[:10]
    if log.state == Log.State.PRESENT:
        case.unscreened.append(log.id)
    if log.state == Log.State.PRESENT and not screening.failed:
        case.is_provisional = True
        message = f"Log {name} is still being checked for findings."
        remedy = "Ask again in a moment."
    else:
        message = f"Log {name} could not be checked for findings."
        remedy = "`apeportal audit` says whether the stored log is damaged."
    case.reasons.append(Reason(PENDING, Effect.ESCALATE, message, remedy, log.digest))


def _reasons(log: CitedLog, findings: list[Finding], effects: dict[str, str]) -> Iterator[Reason]:
    """One for each rule, at the first event that it names."""
    by_rule = defaultdict(list)
    for finding in findings:
        by_rule[finding.rule].append(finding)
    for rule, (first, *rest) in by_rule.items():
        more = f" and {len(rest)} more" if rest else ""
        message = f"{first.message} (Log {log.digest[:10]}, event {first.event}{more}.)"
        yield Reason(rule, Effect(effects.get(rule, Effect.ESCALATE)), message, REMEDY, log.digest, first.event)


def _applies(document: MandatoryDocument, case: Case) -> bool:
    """Either name counts: a claim cannot shake a duty off, and neither can a gate that is told nothing."""
    developed = [
        process for process in case.processes if process.claims.profile == Profile.DEVELOPMENT and process.logs
    ]
    claimed = (subject.repository for process in developed for subject in process.claims.subjects)
    patterns = [document.repository or EVERYTHING]
    return bool(developed) and any(matches(name, patterns) for name in (case.repository, *claimed))


def _check_documents(workspace: Workspace, cases: Sequence[Case], ids: set[int], effect: str) -> None:
    mandatory, marks = mandatory_marks(workspace), {}
    if mandatory:
        readers = Screening.objects.filter(log__in=ids, documents__overlap=list(mandatory.values()))
        marks = dict(readers.values_list("log__digest", "documents"))
    for case in cases:
        # A reviewing agent that read the document does not excuse the one that wrote the change.
        logs = (
            log for process in case.processes if process.claims.profile == Profile.DEVELOPMENT for log in process.logs
        )
        seen = {mark for log in logs for mark in marks.get(log, ())}
        read = {document.path: mark in seen for document, mark in mandatory.items() if _applies(document, case)}
        unread = [path for path in read if not read[path]]
        case.facts["documents"] = {"read": [path for path in read if read[path]], "unread": unread}
        for path in unread:
            message = f"No session is known to have read {path}, which is mandatory."
            case.reasons.append(
                Reason(UNREAD_DOCUMENT.name, Effect(effect), message, "Redo the work after reading it.")
            )


def check_findings(workspace: Workspace, cases: Sequence[Case]) -> None:
    ids = {log.id for case in cases for log in case.logs if log.was_stored}
    screened, effects, found = _screened(workspace, ids), rule_effects(workspace), defaultdict(list)
    for finding in select(Finding, f"WHERE log_id = {ANY_ID} ORDER BY event, rule", [list(ids)]):
        found[finding.log_id].append(finding)
    for case in cases:
        case.facts["findings"] = [
            {"log": log.digest, "rule": f.rule, "event": f.event, "serious": effects.get(f.rule) != Effect.ALERT}
            for log in case.logs
            for f in found[log.id]
        ]
        for log in case.logs:
            case.reasons += _reasons(log, found[log.id], effects)
            if log.was_stored:
                _note_screening(case, log, screened[log.id])
    _check_documents(workspace, cases, ids, effects[UNREAD_DOCUMENT.name])
