"""What the built-in rules found in a subject's logs, and which mandatory documents its sessions read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import UNREAD_DOCUMENT
from evidence.formats.globs import within
from evidence.formats.statements import Profile
from evidence.records.models import Citation, Subject
from reviews.policies.case import Case, CitedLog, Effect, Reason
from reviews.semantic.configuring import rule_effects
from reviews.semantic.models import Finding, MandatoryDocument, Screening
from reviews.semantic.screening import finished, mandatory_marks, screen

REMEDY = "Redo the work in a session that does not, or have an admin change the rule's effect."


def prepare(workspace: Workspace, subjects: Sequence[Subject]) -> None:
    cited = Citation.objects.of(workspace).filter(statement__about__subject__in=subjects)
    screen(workspace, cited.values_list("log", flat=True))


def _screened(workspace: Workspace, ids: set[int]) -> set[int]:
    done = finished(ids).values_list("log", flat=True)
    if late := ids - set(done):  # they arrived after `prepare`
        screen(workspace, late)
        return set(done.all())
    return ids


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
    is_covered = any(within(name, [document.repository]) for name in (case.repository, *claimed))
    return bool(developed) and (is_covered or document.repository in ("", "*"))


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


def check(workspace: Workspace, cases: Sequence[Case]) -> None:
    ids = {log.id for case in cases for log in case.logs if log.was_held}
    screened, effects, found = _screened(workspace, ids), rule_effects(workspace), defaultdict(list)
    for finding in Finding.objects.filter(log__in=ids).order_by("event", "rule"):
        found[finding.log_id].append(finding)
    for case in cases:
        case.facts["findings"] = [
            {"log": log.digest, "rule": f.rule, "event": f.event, "serious": effects.get(f.rule) != Effect.ALERT}
            for log in case.logs
            for f in found[log.id]
        ]
        for log in case.logs:
            case.reasons += _reasons(log, found[log.id], effects)
            if log.was_held and log.id not in screened:
                message = f"Log {log.digest[:10]} could not be checked for findings."
                remedy = "`apeportal audit` says whether the stored log is damaged."
                case.reasons.append(Reason("findings-pending", Effect.ESCALATE, message, remedy, log.digest))
    _check_documents(workspace, cases, ids, effects[UNREAD_DOCUMENT.name])
