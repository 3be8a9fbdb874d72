"""An open incident blocks the subjects that it affects and escalates the possible ones, until triage clears them."""

from collections.abc import Sequence

from apeportal.workspaces.models import Workspace
from evidence.formats.values import canonical, sha256
from evidence.impact.incidents import open_incidents, second_digests
from evidence.impact.models import Incident, Status, Triage
from evidence.impact.saved_searches import search_of
from evidence.impact.search.hits import Hit
from evidence.impact.search.query import SIGNER
from evidence.impact.search.sql import Narrowing
from reviews.policies.case import Case, Effect, Reason


def _reason(incident: Incident, hit: Hit, triages: list[Triage | None]) -> Reason:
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
                case.reasons.append(_reason(incident, hit, found))
