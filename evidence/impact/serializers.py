"""Saved searches and incidents as the API and the commands give them."""

from django.db.models import Count

from apeportal.workspaces.actors import Actor
from evidence.formats.values import Json
from evidence.impact.incidents import reporting_deadlines, triage_list
from evidence.impact.models import Incident, SavedSearch
from evidence.impact.saved_searches import RESPONDERS


def saved_answer(saved: SavedSearch) -> Json:
    return {"id": saved.pk} | {
        name: getattr(saved, name) for name in ("name", "query", "affected", "possible", "ran_at")
    }


def incident_summary(actor: Actor, incident: Incident) -> Json:
    """The conclusion can name a person, so it is null for a reviewer."""
    fields = ("title", "state", "aware_at", "opened_at", "opened_by", "closed_at")
    conclusion = incident.conclusion if actor.may(*RESPONDERS) else None
    return {"id": incident.pk, "search": saved_answer(incident.search), "conclusion": conclusion} | {
        name: getattr(incident, name) for name in fields
    }


def incident_answer(actor: Actor, incident: Incident) -> Json:
    return incident_summary(actor, incident) | {
        "triage": dict(triage_list(incident).exclude(subject=None).values_list("triage").annotate(Count("pk"))),
        "clocks": [clock._asdict() for clock in reporting_deadlines(incident)],
        "secrets": incident.secrets_job.result or None if incident.secrets_job else None,
    }
