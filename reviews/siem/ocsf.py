"""Verdicts, findings and trail entries as OCSF events. They hold ids, names of rules and links, and no log text."""

from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from django.urls import reverse

from apeportal import __version__
from apeportal.notices.actions import page_address
from apeportal.trail.models import Entry
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.impact.models import Incident
from reviews.assessments.models import Finding
from reviews.gate.models import Outcome, Review, SignOff, Verdict
from reviews.policies.reasons import Effect

OCSF_VERSION = "1.8.0"
STANDARD = "apeportal gate"
SIGNED_ACTS = ("review.sign-off", "review.exception")


class Kind(NamedTuple):
    """An OCSF class, with the names of the activities that are used here."""

    uid: int
    name: str
    category: str
    activities: dict[str, int]


OF_FINDINGS = {"Create": 1, "Update": 2, "Close": 3}
COMPLIANCE = Kind(2003, "Compliance Finding", "Findings", OF_FINDINGS)
DETECTION = Kind(2004, "Detection Finding", "Findings", OF_FINDINGS)
INCIDENT = Kind(2005, "Incident Finding", "Findings", OF_FINDINGS)
ACTIVITY = Kind(6003, "API Activity", "Application Activity", {"Create": 1, "Read": 2, "Update": 3, "Delete": 4})
OTHER = 99


class Severity(IntEnum):
    INFORMATIONAL = 1
    LOW = 2
    MEDIUM = 3
    HIGH = 4


class Compliance(IntEnum):
    PASS = 1
    WARNING = 2
    FAIL = 3


OF_OUTCOME: dict[str, tuple[Compliance, Severity]] = {
    Outcome.PASS: (Compliance.PASS, Severity.INFORMATIONAL),
    Outcome.ESCALATE: (Compliance.WARNING, Severity.MEDIUM),
    Outcome.BLOCK: (Compliance.FAIL, Severity.HIGH),
}
OF_EFFECT: dict[str, Severity] = {Effect.BLOCK: Severity.HIGH, Effect.ESCALATE: Severity.MEDIUM}
# By the second half of an act's name. Any other act is "Other", under its own name.
VERBS = {
    "Create": ("add", "upload", "open", "place", "propose", "generate", "connect"),
    "Read": ("read", "download", "export", "preview", "reveal", "search"),
    "Update": ("change", "set", "save", "extend", "retire", "revoke"),
    "Delete": ("remove", "delete", "erase", "expire", "disconnect"),
}
ACTIVITY_OF_VERB = {verb: activity for activity, verbs in VERBS.items() for verb in verbs}


def _milliseconds(at: datetime) -> int:
    return int(at.timestamp() * 1000)


def _event(workspace: Workspace, uid: str, kind: Kind, activity: str, severity: Severity, at: datetime) -> Json:
    activity_id = kind.activities.get(activity, OTHER)
    return {
        "category_uid": kind.uid // 1000,
        "category_name": kind.category,
        "class_uid": kind.uid,
        "class_name": kind.name,
        "activity_id": activity_id,
        "activity_name": activity,
        "type_uid": kind.uid * 100 + activity_id,
        "severity_id": severity.value,
        "severity": severity.name.title(),
        "time": _milliseconds(at),
        "metadata": {
            "version": OCSF_VERSION,
            "product": {"name": "apeportal", "vendor_name": "apeportal", "version": __version__},
            "tenant_uid": str(workspace.uuid),
            "log_name": workspace.name,
            "uid": f"{workspace.uuid}:{uid}",
        },
    }


def _resources(**uids: str) -> list[Json]:
    return [{"type": kind, "uid": uid} for kind, uid in uids.items() if uid]


def _about_commit(workspace: Workspace, commit: str, repository: str, status: Compliance, rules: list[str]) -> Json:
    """A commit's verdicts and sign-offs in one repository are the states of one finding."""
    return {
        "finding_info": {
            "uid": f"{repository}@{commit}".removeprefix("@"),
            "title": f"The gate on {commit[:10]}",
            "src_url": page_address(workspace, reverse("subject", args=[commit])),
        },
        "compliance": {
            "standards": [STANDARD],
            "status_id": status.value,
            "status": status.name.title(),
            "requirements": rules,
        },
        "resources": _resources(commit=commit, repository=repository),
    }


def verdict_event(workspace: Workspace, verdict: Verdict, is_first: bool) -> Json:
    status, severity = OF_OUTCOME[verdict.outcome]
    commit = verdict.subject.value
    activity = "Create" if is_first else "Update"
    return (
        _event(workspace, f"verdict:{verdict.pk}", COMPLIANCE, activity, severity, verdict.created_at)
        | _about_commit(workspace, commit, verdict.repository, status, verdict.rules)
        | {
            "message": f"The verdict on {commit[:10]} is {verdict.outcome}.",
            "unmapped": {"verdict": verdict.outcome, "observed": verdict.observed, "exception": verdict.exception},
        }
    )


def finding_event(workspace: Workspace, finding: Finding, effect: str) -> Json:
    log = finding.log
    severity = OF_EFFECT.get(effect, Severity.LOW)
    identity = finding.fingerprint or f"{log.digest}:{finding.event}:{finding.rule}"
    at = finding.happened_at or finding.dated_at
    return _event(workspace, f"finding:{finding.pk}", DETECTION, "Create", severity, at) | {
        "message": finding.title,
        "is_alert": effect in OF_EFFECT,
        "finding_info": {
            "uid": identity,
            "title": finding.title,
            "analytic": {"name": finding.rule, "type_id": 1, "type": "Rule"},
            "src_url": page_address(workspace, finding.get_absolute_url()),
        },
        "resources": _resources(log=log.digest, repository=log.repository),
        "unmapped": {"effect": effect, "event": finding.event, "asked": finding.asked},
    }


def _of_entry(workspace: Workspace, entry: Entry, kind: Kind, activity: str, severity: Severity) -> Json:
    """What every trail entry's event has, which is enough to check the chain."""
    event = _event(workspace, f"trail:{entry.sequence}", kind, activity, severity, entry.at)
    event["metadata"] |= {"event_code": entry.action, "sequence": entry.sequence, "original_time": entry.time}
    kept = {name: getattr(entry, name) for name in ("actor", "via", "target", "details", "previous", "hash")}
    return event | {"message": f"{entry.actor}: {entry.action} {entry.target}".strip(), "unmapped": kept}


def sign_off_event(workspace: Workspace, entry: Entry, review: Review) -> Json:
    decision = entry.details.get("decision")
    if decision == SignOff.Decision.APPROVE:
        status, severity = Compliance.PASS, Severity.INFORMATIONAL
    elif decision == SignOff.Decision.REJECT:
        status, severity = Compliance.FAIL, Severity.HIGH
    else:  # an emergency exception
        status, severity = Compliance.WARNING, Severity.HIGH
    about = _about_commit(workspace, review.subject.value, review.repository, status, review.rules)
    return _of_entry(workspace, entry, COMPLIANCE, "Update", severity) | about


def incident_event(workspace: Workspace, entry: Entry, incident: Incident) -> Json:
    steps = {"incident.open": ("Create", 1, "New"), "incident.close": ("Close", 5, "Closed")}
    activity, status_id, status = steps.get(entry.action, ("Update", 2, "In Progress"))
    address = page_address(workspace, reverse("incident", args=[incident.pk]))
    return _of_entry(workspace, entry, INCIDENT, activity, Severity.HIGH) | {
        "status_id": status_id,
        "status": status,
        "assignee": {"name": incident.opened_by},
        "start_time": _milliseconds(incident.aware_at),
        "src_url": address,
        "finding_info_list": [{"uid": f"incident:{incident.pk}", "title": incident.title, "src_url": address}],
    }


def activity_event(workspace: Workspace, entry: Entry) -> Json:
    activity = ACTIVITY_OF_VERB.get(entry.action.rpartition(".")[2], entry.action)
    return _of_entry(workspace, entry, ACTIVITY, activity, Severity.INFORMATIONAL) | {
        "actor": {"user": {"name": entry.actor}},
        "api": {"operation": entry.action},
        "src_endpoint": {"name": entry.via},
        "resources": _resources(**{entry.noun: entry.target}),
    }
