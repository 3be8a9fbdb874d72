"""The list of findings, and reviewers' decisions as labelled logs."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from django.db.models import QuerySet

from apeportal.core.budget import OverBudget
from apeportal.errors import Invalid, NotFound
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import RULES
from evidence.findings.labelled import LABELS
from evidence.formats.addresses import read_digest
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json
from evidence.records.logs import analyse_for
from evidence.records.models import Log, Statement, Subject
from evidence.records.selectors import Dossier, dossiers
from reviews.assessments.actions import rule_effects
from reviews.assessments.findings import screen
from reviews.assessments.models import Finding
from reviews.assessments.windows import masked_log
from reviews.policies.case import Effect


def _logs_starting(workspace: Workspace, start: str) -> list[int]:
    if not re.fullmatch("[0-9a-f]{8,64}", start):
        raise Invalid("Name a log by its digest, or by at least the first 8 hex digits of it.")
    if not (ids := list(Log.objects.of(workspace).filter(digest__startswith=start).values_list("pk", flat=True))):
        raise NotFound("This workspace has no such log.")
    return ids


def find_findings(workspace: Workspace, rule: str = "", effect: str = "", log: str = "") -> QuerySet[Finding]:
    """Newest first. Asking about one log finishes its findings."""
    if rule and rule not in RULES:
        raise Invalid(f"There is no rule {rule[:100]!r}.")
    if effect and effect not in list(Effect):
        raise Invalid(f"An effect is one of {', '.join(Effect)}.")
    findings = Finding.objects.of(workspace).select_related("log").order_by("-dated_at", "-pk")
    if log:
        named = _logs_starting(workspace, read_digest(log))
        screen(workspace, named)
        findings = findings.filter(log__in=named)
    if effect:
        findings = findings.filter(rule__in=[name for name, its in rule_effects(workspace).items() if its == effect])
    return findings.filter(rule=rule) if rule else findings


def described(workspace: Workspace, findings: list[Finding]) -> list[Json]:
    effects = rule_effects(workspace)
    return [
        {"log": f.log.digest, "event": f.event, "rule": f.rule, "effect": effects.get(f.rule), "message": f.message}
        for f in findings
    ]


DECISION_LABELS = dict(zip(("approve", "reject"), LABELS, strict=True))


def _row(actor: Actor, dossier: Dossier) -> Json | None:
    """One row for the subject, since a rejection does not say which of its sessions was at fault."""
    verified = [statement for statement in dossier.statements if statement.verified]
    last = [statement for statement in verified if statement.kind == EvidenceKind.SIGN_OFF][-1]
    processes = (statement for statement in verified if statement.kind == EvidenceKind.PROCESS)
    logs = list(dict.fromkeys(log for statement in processes for log in dossier.citations[statement]))
    label = DECISION_LABELS.get(str(last.claims.predicate.get("decision")).lower())
    if not label or not logs or any(log.state != Log.State.PRESENT or log.restricted for log in logs):
        return None
    try:
        sessions = [analyse_for(actor, log, masked_log) for log in sorted(logs, key=lambda log: log.dated_at)]
    except OverBudget:
        return None
    events = [
        event | ({"call": f"{number}/{event['call']}"} if "call" in event else {})
        for number, (_, masked) in enumerate(sessions)
        for event in masked
    ]
    if not events:
        return None
    subject, folders = dossier.subject, {cwd for cwd, _ in sessions}
    return {
        "id": subject.value,
        "source": subject.repository or "reviews",
        "group": logs[0].digest,
        "label": label,
        "cwd": folders.pop() if len(folders) == 1 else "",
        "events": events,
    }


def export_decisions(actor: Actor, tally: Counter[str]) -> Iterator[bytes]:
    """Lines of the file. A subject with a log that cannot be read is left out, and counted in `tally`."""
    actor.require(*READERS)
    record(actor, "decisions.export")
    decided = Subject.objects.of(actor.workspace).filter(
        about__statement__kind=EvidenceKind.SIGN_OFF, about__statement__trust=Statement.Trust.VERIFIED
    )
    for subject in decided.distinct().defer("components").order_by("pk"):
        row = _row(actor, dossiers(actor.workspace, [subject])[0])
        tally["exported" if row else "left_out"] += 1
        if row:
            yield json.dumps(row).encode() + b"\n"
