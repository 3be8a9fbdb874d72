"""What other features add to a case before the rules see it. `cases.load_cases` runs them.

A check changes a batch of cases in place, with a fixed number of queries.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import F

from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import UNREAD_DOCUMENT
from evidence.formats.patterns import EVERYTHING, matches
from evidence.formats.receipts.verifying import Verdict
from evidence.formats.statements import Profile
from evidence.formats.values import canonical, count, items, mappings, sha256, text
from evidence.impact.incidents import open_incidents
from evidence.impact.models import Incident, Status, Triage
from evidence.impact.saved_searches import search_of
from evidence.impact.search.candidates import Narrowing
from evidence.impact.search.hits import Hit
from evidence.impact.search.query import SIGNER
from evidence.impact.selectors import second_digests
from evidence.records.models import Log
from evidence.runtime.documents import report_in
from evidence.runtime.findings import MESSAGES
from evidence.runtime.models import Allowance, AwaitedReceipts
from evidence.runtime.receipts import Orchestration, Subagent, judge_subagents
from reviews.assessments.actions import rule_effects
from reviews.assessments.evaluators import Result
from reviews.assessments.findings import mandatory_marks
from reviews.assessments.models import TOO_EARLY, Assessment, Evaluator, MandatoryDocument, ProsePolicy, Screening
from reviews.assessments.tasks import active_policies, queue
from reviews.policies.case import Attested, Case, CitedLog, stored_log_ids
from reviews.policies.facts import DocumentFacts, ProseFact, ReceiptFact
from reviews.policies.reasons import Effect, Reason

# Reported executions are taken out of a case, unless an admin has allowed their reporter for the repository.
# The portal signs whatever a token reports, so that signature alone must move no verdict. A replay never counts.


def _as_ordinary(statement: Attested, case: Case) -> Attested:
    """An execution as a process with no reviewer. Any commit is development, whatever the reporter called it."""
    claims = dataclasses.replace(statement.claims, reviewers=[])
    if statement.on_commit or case.repository:
        claims = dataclasses.replace(claims, process_type="code-development", profile=Profile.DEVELOPMENT)
    else:
        claims = dataclasses.replace(claims, process_type="support-process", profile=Profile.SUPPORT)
    return dataclasses.replace(statement, claims=claims)


def _reported_findings(statement: Attested) -> Iterator[Reason]:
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
        case.reasons += _reported_findings(statement)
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


def check_documents(workspace: Workspace, cases: Sequence[Case]) -> None:
    mandatory = mandatory_marks(workspace)
    if not mandatory:
        return
    effect = rule_effects(workspace)[UNREAD_DOCUMENT.name]
    readers = Screening.objects.filter(log__in=stored_log_ids(cases), documents__overlap=list(mandatory.values()))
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


def _incident_reason(incident: Incident, hit: Hit, triages: list[Triage | None]) -> Reason:
    if any(triage and triage.state == Triage.State.COMPROMISED for triage in triages):
        effect = Effect.BLOCK
        verb = "was found compromised in"
    elif hit.status == Status.AFFECTED:
        effect = Effect.BLOCK
        verb = "is affected by"
    else:
        effect = Effect.ESCALATE
        verb = "may be affected by"
    message = f"It {verb} incident {incident.pk}: {incident.title}"
    where = hit.reasons[0]
    # No approval names a log that the evidence does not cite, so one that arrives later must change the reason itself.
    uncited = [reason.log for reason in hit.reasons if reason.in_child]
    remedy = "An auditor can clear it in the incident's triage."
    digest = sha256(canonical(uncited)) if uncited else ""
    return Reason("incident", effect, message, remedy, where.log or "", where.event, digest)


def check_incidents(workspace: Workspace, cases: Sequence[Case]) -> None:
    """Runs each open incident's search on these cases, so that a verdict never waits for a saved search to run.

    Only evidence that counts here is seen, with the logs that it cites and the rest of their sessions.
    """
    if not (incidents := open_incidents(workspace)):
        return
    by_id: dict[int, list[Case]] = {}
    for case in cases:
        for subject in case.subject_ids:
            by_id.setdefault(subject, []).append(case)
    counted = {statement.digest for case in cases for statement in case.statements}
    revoked = {statement.digest for case in cases for statement in case.revoked}
    hits = []
    for incident in incidents:
        search = search_of(incident.search)
        statements = counted | revoked if search.query.selector == SIGNER else counted
        hits += [(incident, hit) for hit in search.hits(Narrowing(by_id, logs=(), statements=statements))]
    if not hits:
        return
    # A commit's further digest shares the triage of its main one, unless it has its own.
    mains: dict[int, list[int]] = {}
    for second, main in second_digests(workspace).filter(subject__in=by_id):
        mains.setdefault(second, []).append(main)
    decided = Triage.objects.of(workspace).filter(incident__in=incidents, subject__in=set(by_id).union(*mains.values()))
    triages = {(triage.incident_id, triage.subject_id): triage for triage in decided}
    for incident, hit in hits:
        deciding = [hit.id] if (incident.pk, hit.id) in triages else mains.get(hit.id, [hit.id])
        found = [triages.get((incident.pk, subject)) for subject in deciding]
        if not all(triage and triage.clears(hit.status, hit.logs) for triage in found):
            for case in by_id[hit.id]:
                case.reasons.append(_incident_reason(incident, hit, found))


def _prose_reason(log: CitedLog, policy: ProsePolicy, assessment: Assessment, obstacle: str) -> Reason:
    name = log.digest[:10]
    if assessment.result == Result.MISALIGNED:
        message = f"The evaluator found that log {name} breaks the policy {policy.name}."
        event = next(iter(assessment.events), None)
        return Reason(
            "prose-policy", Effect.ESCALATE, message, "A reviewer must decide.", log.digest, event, policy.digest
        )
    # The cause changes with each try. It stays out of the message, which is part of what a reviewer signs.
    cause = obstacle or assessment.cause or "It waits for the evaluator."
    message = f"Log {name} is not evaluated against the policy {policy.name}."
    return Reason("not-evaluated", Effect.ESCALATE, message, cause, log.digest, digest=policy.digest)


def _obstacle(evaluator: Evaluator | None, received_at: datetime | None) -> str:
    """Why the evaluator will not get to a log by itself, or nothing if it will."""
    if evaluator is None:
        return "No evaluator is configured."
    if not evaluator.may_read(received_at):
        return TOO_EARLY
    return evaluator.trouble if evaluator.is_down else ""


def check_prose_policies(workspace: Workspace, cases: Sequence[Case]) -> None:
    policies = active_policies(workspace)
    if not policies:
        return
    ids = stored_log_ids(cases)
    received = dict(Log.objects.filter(pk__in=ids).values_list("pk", "received_at"))
    rows = Assessment.objects.filter(log__in=ids).defer("answers").annotate(signed_as=F("envelope__statement__digest"))
    known = {(row.log_id, row.policy): row for row in rows}
    signed_as = {row.pk: row.signed_as for row in rows}
    evaluator = Evaluator.objects.of(workspace).first()
    wanted = set()
    for case in cases:
        # Signed evidence of a breach escalates by itself, for as long as it counts.
        counted = {alignment.digest for alignment in case.alignments}
        for log, policy in itertools.product(case.logs, policies):
            if not log.was_stored or not policy.applies_to(received[log.id]):
                continue
            obstacle = _obstacle(evaluator, received[log.id])
            pair = (log.id, policy.digest)
            if pair not in known and obstacle != TOO_EARLY and not case.is_trial:
                wanted.add(pair)
            assessment = known.get(pair) or Assessment()
            case.facts.prose.append(ProseFact(log.digest, policy.name, assessment.result, assessment.score))
            if assessment.result != Result.ALIGNED and signed_as.get(assessment.pk) not in counted:
                case.reasons.append(_prose_reason(log, policy, assessment, obstacle))
                if not obstacle and (pair in wanted or assessment.is_expected_soon):
                    case.awaits_evaluator = True
    queue(workspace, sorted(wanted))


def _inconsistency(subagent: Subagent) -> Reason:
    message = f"The receipts of subagent {subagent.session!r} are inconsistent. {subagent.judgement.reason}"
    remedy = "Have the task done again under a new nonce, or let a reviewer decide."
    return Reason("receipt-inconsistent", Effect.ESCALATE, message, remedy, subagent.log)


def check_receipts(workspace: Workspace, cases: Sequence[Case]) -> None:
    orchestrations = [
        Orchestration([process.claims for process in case.processes], case.logs, case.repository) for case in cases
    ]
    awaited = []
    for case, subagents in zip(cases, judge_subagents(workspace, orchestrations), strict=True):
        case.facts.receipts = [ReceiptFact(**subagent.as_json()) for subagent in subagents]
        case.reasons += [_inconsistency(s) for s in subagents if s.judgement.verdict == Verdict.INCONSISTENT]
        awaited += [
            AwaitedReceipts(workspace=workspace, assignment=subagent.assignment, subject_id=case.subject_id)
            for subagent in subagents
            if subagent.assignment and not case.is_trial
        ]
    AwaitedReceipts.objects.bulk_create(awaited, ignore_conflicts=True)
