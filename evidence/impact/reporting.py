"""The clocks by which an incident must be reported to authorities."""

from datetime import datetime, timedelta
from typing import NamedTuple

from dateutil.relativedelta import relativedelta
from django.utils import timezone

from apeportal.errors import Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.values import moment, timestamp
from evidence.impact.models import Incident
from evidence.impact.saved_searches import RESPONDERS

REPORTED = "reported"
OUTCOMES = (REPORTED, "not applicable")
FIX = "fix"


class ReportingDuty(NamedTuple):
    title: str
    source: str
    within: relativedelta
    # Where awareness does not start this clock: the duty whose report does, or `FIX`.
    follows: str = ""


DUTIES = {
    "cra-warning": ReportingDuty("Early warning", "CRA Art. 14, 24 hours", relativedelta(hours=24)),
    "ai-act-widespread": ReportingDuty(
        "Widespread infringement or critical infrastructure", "AI Act Art. 73, 2 days", relativedelta(days=2)
    ),
    "cra-notification": ReportingDuty("Notification", "CRA Art. 14, 72 hours", relativedelta(hours=72)),
    "gdpr": ReportingDuty("Personal data breach", "GDPR Art. 33, 72 hours", relativedelta(hours=72)),
    "ai-act-death": ReportingDuty("Death of a person", "AI Act Art. 73, 10 days", relativedelta(days=10)),
    "ai-act": ReportingDuty("Other serious incident", "AI Act Art. 73, 15 days", relativedelta(days=15)),
    "cra-vulnerability": ReportingDuty(
        "Final report on an exploited vulnerability",
        "CRA Art. 14, 14 days after a fix or mitigation is available",
        relativedelta(days=14),
        FIX,
    ),
    "cra-final": ReportingDuty(
        "Final report on a severe incident",
        "CRA Art. 14, a month after the notification",
        relativedelta(months=1),
        "cra-notification",
    ),
}


class ReportingDeadline(NamedTuple):
    duty: str
    title: str
    source: str
    due_at: datetime
    # "running", "overdue", or one of `OUTCOMES`.
    state: str
    noted_at: datetime | None
    noted_by: str


class WaitingClock(NamedTuple):
    """A duty whose time has not begun to run."""

    duty: str
    title: str
    source: str
    state: str
    noted_at: datetime | None
    noted_by: str
    due_at: None = None


def reporting_clocks(incident: Incident) -> list[ReportingDeadline | WaitingClock]:
    """When each of the `DUTIES` is due, and whether it has been met."""
    clocks: dict[str, ReportingDeadline | WaitingClock] = {}
    for name, duty in DUTIES.items():
        start = incident.fix_available_at if duty.follows == FIX else incident.aware_at
        if earlier := clocks.get(duty.follows):
            start = earlier.noted_at if earlier.state == REPORTED and earlier.noted_at else earlier.due_at
        noted = incident.reported.get(name, {})
        outcome, noted_at, noted_by = noted.get("outcome"), moment(noted.get("at")), noted.get("by", "")
        if start:
            due_at = start + duty.within
            state = outcome or ("overdue" if due_at < timezone.now() else "running")
            clocks[name] = ReportingDeadline(name, duty.title, duty.source, due_at, state, noted_at, noted_by)
        else:
            clocks[name] = WaitingClock(name, duty.title, duty.source, outcome or "not started", noted_at, noted_by)
    return list(clocks.values())


def reporting_deadlines(incident: Incident) -> list[ReportingDeadline]:
    """Those of its clocks that have started."""
    return [clock for clock in reporting_clocks(incident) if isinstance(clock, ReportingDeadline)]


def require_past(at: datetime, what: str = "becoming aware") -> None:
    if at > timezone.now() + timedelta(minutes=1):
        raise Invalid(f"The time of {what} is in the future. Times are in UTC.")


def correct_awareness(actor: Actor, incident: Incident, aware_at: datetime) -> None:
    """Changes when the organisation became aware. That moves every deadline, so the trail keeps both times."""
    require_past(aware_at)
    with actor.acting(*RESPONDERS):
        incident.require_open()
        record(actor, "incident.aware", incident.pk, before=incident.aware_at, aware_at=aware_at)
        incident.aware_at = aware_at
        incident.save(update_fields=["aware_at"])


def note_fix(actor: Actor, incident: Incident, available_at: datetime) -> None:
    """Says when a fix or a mitigation became available. Its report can fall due after the incident is closed."""
    require_past(available_at, "the fix")
    with actor.acting(*RESPONDERS):
        incident.refresh_from_db()
        record(
            actor, "incident.fix-available", incident.pk, before=incident.fix_available_at, available_at=available_at
        )
        incident.fix_available_at = available_at
        incident.save(update_fields=["fix_available_at"])


def note_report(actor: Actor, incident: Incident, duty: str, outcome: str) -> None:
    """Stops a reporting clock or, with no outcome, starts it again."""
    if duty not in DUTIES or outcome not in ("", *OUTCOMES):
        raise Invalid(f"A duty is one of {', '.join(DUTIES)}; its outcome is {' or '.join(OUTCOMES)}.")
    with actor.acting(*RESPONDERS):
        incident.refresh_from_db()
        incident.reported.pop(duty, None)
        if outcome:
            incident.reported[duty] = {"outcome": outcome, "at": timestamp(timezone.now()), "by": actor.name}
        incident.save(update_fields=["reported"])
        record(actor, "incident.report", incident.pk, duty=duty, outcome=outcome)
