"""The incidents that bear on a report."""

from django.db.models import F, Q, QuerySet

from apeportal.workspaces.models import Workspace
from evidence.impact.incidents import open_incidents
from evidence.impact.models import Incident, Match
from evidence.impact.reporting import REPORTED, reporting_clocks
from evidence.impact.saved_searches import rerun
from reviews.reports import rows
from reviews.reports.models import Export
from reviews.reports.rows import Period, utc
from reviews.reports.spools import Spool


def incident_title(workspace: Workspace, incident: int) -> str:
    return Incident.objects.of(workspace).find(pk=incident).title


def refresh_incidents(workspace: Workspace) -> None:
    for incident in open_incidents(workspace):
        rerun(incident.search)


def _subjects(incident: Incident) -> QuerySet[Match, str]:
    """The digests of its search's hits, and of any subject that was triaged while it was one."""
    hits = incident.matches.exclude(subject=None).values_list("subject__value", flat=True)
    return hits.union(incident.triages.values_list("subject__value", flat=True))


def incident_reach(workspace: Workspace, pk: int) -> tuple[set[str], set[str]]:
    """The digests of its subjects, and of its logs."""
    incident = Incident.objects.of(workspace).find(pk=pk)
    hits = incident.matches.values_list("log__digest", "logs")
    digests = set()
    for log, cited in hits:
        digests.update([log, *cited])
    return set(_subjects(incident)), {digest for digest in digests if digest}


def triage(export: Export) -> list[rows.Triage]:
    """In a bundle for one incident: each hit, and what was decided about it."""
    if not export.incident:
        return []
    incident = Incident.objects.of(export.workspace).find(pk=export.incident)
    hits = incident.matches.filter(execution=None).values_list("subject__value", "log__digest", "status")
    found = {subject or log: rows.Triage(subject or "", log or "", status) for subject, log, status in hits}
    for decision in incident.triages.annotate(digest=F("subject__value")).prefetch_related("reason"):
        subject = decision.digest
        status = found[subject].status if subject in found else decision.status
        found[subject] = rows.Triage(
            subject, "", status, decision.state, decision.decided_by, utc(decision.decided_at), decision.note
        )
    return sorted(found.values(), key=lambda row: (row.status, row.subject, row.log))


def incidents(export: Export, period: Period, changes: Spool[rows.Change]) -> list[rows.Incident]:
    """The incidents that reach a commit in scope and, for a whole workspace, all that were open during the period."""
    everything = export.kind == Export.Kind.AI_ACT and not export.system
    known = Incident.objects.of(export.workspace).select_related("search").order_by("aware_at", "pk")
    during = known.filter(Q(closed_at=None) | Q(closed_at__gte=period.start), aware_at__lt=period.end)
    listed = set(during.values_list("pk", flat=True)) if everything else {export.incident}
    found = []
    for incident in known:
        reached = sum(changes.get(subject) is not None for subject in _subjects(incident).iterator())
        if reached or incident.pk in listed:
            met = [deadline for deadline in reporting_clocks(incident) if deadline.state == REPORTED]
            reported = "; ".join(f"{deadline.source}: {utc(deadline.noted_at)[:10]}" for deadline in met)
            row = rows.Incident(
                incident=incident.pk,
                title=incident.title,
                state=incident.state,
                aware=utc(incident.aware_at),
                closed=utc(incident.closed_at),
                subjects_in_scope=reached,
                reported=reported,
                conclusion=incident.conclusion,
            )
            found.append(row)
    return found
