"""What the built-in rules found in a subject's logs, and which mandatory documents its sessions read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from apeportal.db.locks import holds_write_lock
from apeportal.db.prepared import ANY_ID, select
from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import UNREAD_DOCUMENT
from evidence.formats.patterns import EVERYTHING, matches
from evidence.formats.statements import Profile
from evidence.records.models import Log
from reviews.assessments.actions import rule_effects
from reviews.assessments.findings import is_finished, mandatory_marks, screen_quickly, screenings
from reviews.assessments.models import Finding, MandatoryDocument, Screening
from reviews.policies.case import Attested, Case, CitedLog, DocumentFacts, Effect, FindingFact, Reason, stored_log_ids

PENDING = "findings-pending"
REMEDY = "Redo the work in a session that does not do this, or have an admin change the rule's effect."


def _screened(workspace: Workspace, ids: set[int]) -> dict[int, Screening]:
    """These logs' screenings, after finishing the quick ones. No log is read under the write lock."""
    rows = screenings(workspace, ids)
    if holds_write_lock() or all(map(is_finished, rows.values())):
        return rows
    screen_quickly(workspace, rows.values())
    return screenings(workspace, ids)


def _note_screening(case: Case, log: CitedLog, screening: Screening) -> None:
    """Escalates the case unless the log has been checked for findings."""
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
    """One reason for each rule, at the first event that it names."""
    by_rule = defaultdict(list)
    for finding in findings:
        by_rule[finding.rule].append(finding)
    for rule, (first, *rest) in by_rule.items():
        more = f" and {len(rest)} more" if rest else ""
        message = f"{first.message} (Log {log.digest[:10]}, event {first.event}{more}.)"
        yield Reason(rule, Effect(effects.get(rule, Effect.ESCALATE)), message, REMEDY, log.digest, first.event)


def _development(case: Case) -> list[Attested]:
    """Its development processes that cite a log."""
    return [process for process in case.processes if process.claims.profile == Profile.DEVELOPMENT and process.logs]


def _applies(document: MandatoryDocument, case: Case) -> bool:
    """Whether the document is mandatory for the repository that the gate was told, or for one that is claimed.

    So neither a false claim nor telling the gate nothing escapes the duty.
    """
    processes = _development(case)
    if not processes:
        return False
    names = [case.repository]
    for process in processes:
        names += [subject.repository for subject in process.claims.subjects]
    return any(matches(name, [document.repository or EVERYTHING]) for name in names)


def _check_documents(workspace: Workspace, cases: Sequence[Case], ids: set[int], effect: str) -> None:
    mandatory = mandatory_marks(workspace)
    if not mandatory:
        return
    readers = Screening.objects.filter(log__in=ids, documents__overlap=list(mandatory.values()))
    marks_by_log = dict(readers.values_list("log__digest", "documents"))
    for case in cases:
        # A reviewing agent that read the document does not excuse the one that wrote the change.
        seen: set[int] = set()
        for process in _development(case):
            for log in process.logs:
                seen.update(marks_by_log.get(log, ()))
        was_read = {document.path: mark in seen for document, mark in mandatory.items() if _applies(document, case)}
        case.facts.documents = DocumentFacts(
            read=[path for path in was_read if was_read[path]],
            unread=[path for path in was_read if not was_read[path]],
        )
        for path in case.facts.documents.unread:
            message = f"No session is known to have read {path}, which is mandatory."
            remedy = "Redo the work after reading it."
            case.reasons.append(Reason(UNREAD_DOCUMENT.name, Effect(effect), message, remedy))


def check_findings(workspace: Workspace, cases: Sequence[Case]) -> None:
    ids = stored_log_ids(cases)
    screened = _screened(workspace, ids)
    effects = rule_effects(workspace)
    found = defaultdict(list)
    for finding in select(Finding, f"WHERE log_id = {ANY_ID} ORDER BY event, rule", [list(ids)]):
        found[finding.log_id].append(finding)
    for case in cases:
        for log in case.logs:
            for finding in found[log.id]:
                serious = effects.get(finding.rule) != Effect.ALERT
                case.facts.findings.append(FindingFact(log.digest, finding.rule, finding.event, serious))
            case.reasons += _reasons(log, found[log.id], effects)
            if log.was_stored:
                _note_screening(case, log, screened[log.id])
    _check_documents(workspace, cases, ids, effects[UNREAD_DOCUMENT.name])
