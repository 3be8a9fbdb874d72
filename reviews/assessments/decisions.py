"""Exporting reviewers' decisions as labelled logs, on which `calibrate` can score an evaluator."""

import json
from collections import Counter
from collections.abc import Iterator

from apeportal.core.budget import OverBudget
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor
from evidence.findings.labelled import LABELS
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json
from evidence.records.logs import analyse_for
from evidence.records.models import Log, Statement, Subject
from evidence.records.selectors import Dossier, dossiers
from reviews.assessments.windows import masked_log

DECISION_LABELS = dict(zip(("approve", "reject"), LABELS, strict=True))


def _row(actor: Actor, dossier: Dossier) -> Json | None:
    """A commit's logs as one labelled log, since a rejection does not say which was at fault."""
    verified = [statement for statement in dossier.statements if statement.verified]
    last = [statement for statement in verified if statement.kind == EvidenceKind.SIGN_OFF][-1]
    cited = []
    for statement in verified:
        if statement.kind == EvidenceKind.PROCESS:
            cited += dossier.citations[statement]
    logs = list(dict.fromkeys(cited))
    label = DECISION_LABELS.get(str(last.claims.predicate.get("decision")).lower())
    if not label or not logs or any(log.state != Log.State.PRESENT or log.restricted for log in logs):
        return None
    try:
        sessions = [analyse_for(actor, log, masked_log) for log in sorted(logs, key=lambda log: log.dated_at)]
    except OverBudget:
        return None
    events = []
    for number, (_, masked) in enumerate(sessions):
        for event in masked:
            if "call" in event:
                event["call"] = f"{number}/{event['call']}"  # two logs may use the same id
            events.append(event)
    if not events:
        return None
    subject = dossier.subject
    folders = {cwd for cwd, _ in sessions}
    return {
        "id": subject.value,
        "source": subject.repository or "reviews",
        "group": logs[0].digest,
        "label": label,
        "cwd": folders.pop() if len(folders) == 1 else "",
        "events": events,
    }


def export_decisions(actor: Actor, tally: Counter[str]) -> Iterator[bytes]:
    """The lines of the file. A commit with a log that cannot be read is left out, and counted in `tally`."""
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
