"""Reading everything that a report says from one snapshot of the database."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version

from django.db import connection, transaction
from django.db.models import Q
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.trail.chain import head
from apeportal.trail.models import Entry
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.records.models import Envelope, StatementSubject, TrustedKey
from evidence.sync.models import Connection
from reviews.reports import figures, rows
from reviews.reports.checkpoints import latest_checkpoint
from reviews.reports.commit_lists import Listed, coverage_of
from reviews.reports.models import Export
from reviews.reports.rows import Period, utc
from reviews.reports.sections import retention
from reviews.reports.sections.activity import Activity
from reviews.reports.sections.incidents import incidents, triage
from reviews.reports.sections.oversight import Oversight
from reviews.reports.sections.retention import Keeping
from reviews.reports.selectors import select
from reviews.reports.spools import Ids
from reviews.reports.systems import described

# What the trail's acts are about, where they change what the gate accepts, how long logs stay, or what a system is.
POLICY_NOUNS = {
    "policy": "Gate policy",
    "prose-policy": "Prose policy",
    "finding-rule": "Finding rule",
    "document": "Mandatory document",
    "evaluator": "Evaluator",
    "reporter": "Allowed reporter",
    "retention": "Retention rule",
    "system": "AI system",
    "trust": "Key",
}
NO_CHANGES = ("evaluator.retry", "retention.abandon", "retention.draft", "retention.expire")


@dataclass
class Report:
    about: Json
    period: Period
    totals: Json
    attention: list[figures.Point]
    tables: figures.Tables
    # What goes into the bundle beside it: the ids of envelopes and logs, and public keys by fingerprint.
    envelopes: Ids
    logs: Ids
    keys: dict[str, str]


@contextlib.contextmanager
def snapshot() -> Iterator[None]:
    with transaction.atomic(durable=True), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        yield


def _policy_changes(workspace: Workspace, period: Period) -> list[rows.PolicyChange]:
    acts = Q(*(("action__startswith", f"{noun}.") for noun in POLICY_NOUNS), _connector=Q.OR)
    found = []
    entries = Entry.objects.of(workspace).filter(acts, period.holds("at")).exclude(action__in=NO_CHANGES)
    for entry in entries.order_by("sequence"):
        details = "; ".join(f"{name}: {value}" for name, value in entry.particulars)
        found.append(rows.PolicyChange(entry.sequence, utc(entry.at), entry.actor, entry.action, entry.target, details))
    return found


def _envelopes(workspace: Workspace, statements: Ids, activity: Activity) -> Ids:
    """Those of the statements, and of any statement about a subject that was picked or a log in scope."""
    about, found = StatementSubject.objects.of(workspace).values_list("statement", flat=True), Ids()
    for picked in batches(activity.selection.subjects or ()):
        statements.update(about.filter(subject__in=picked))
    for logs in itertools.chain(activity.sessions.batches(), activity.uncited.batches()):
        statements.update(about.filter(subject__workspace=workspace, subject__value__in=[log.log for log in logs]))
    for ids in statements.batches():
        found.update(Envelope.objects.of(workspace).filter(statement__in=ids).values_list("pk", flat=True))
    return found


def last_audit(workspace: Workspace) -> Entry | None:
    return Entry.objects.of(workspace).filter(action="audit.run").order_by("sequence").last()


def _about(export: Export, period: Period) -> Json:
    workspace, system = export.workspace, export.system
    (sequence, hash_), checkpoint = head(workspace), latest_checkpoint(workspace)
    audit = last_audit(workspace)
    return {
        "id": export.pk,
        "kind": export.kind,
        "title": export.get_kind_display(),
        "scope": export.scope,
        "workspace": {"name": workspace.name, "id": str(workspace.uuid), "generated": workspace.is_demo},
        "system": system and described(system),
        "from": str(period.first_day),
        "to": str(period.last_day),
        "subject": export.subject or None,
        "incident": export.incident,
        "seed": export.seed or None,
        "commit_list": export.commit_list_digest or None,
        "with_logs": export.with_logs,
        "time": utc(timezone.now()),
        "exported_by": export.author,
        "recipient": export.recipient,
        "software": f"apeportal {version('apeportal')}",
        "trail": {"sequence": sequence, "hash": hash_, "checkpoint": checkpoint and checkpoint.sequence},
        "last_audit": audit and {"time": utc(audit.at), "problems": audit.details["problems"]},
    }


def _gather(export: Export, listed: Iterable[Listed] | None) -> Report:
    workspace, system, coverage = export.workspace, export.system, coverage_of(export, listed)
    selection = select(export, coverage)
    period, about = selection.period, _about(export, selection.period)
    activity = Activity(workspace, selection)
    oversight = Oversight(workspace, activity, system)
    keeping = Keeping(export, period, activity.deleted)
    keys = TrustedKey.objects.of(workspace).order_by("pk")
    tables: figures.Tables = {
        "processes": activity.processes,
        "sessions": activity.sessions,
        "days": activity.days,
        "components": activity.components,
        "uncounted": activity.uncounted,
        "reported": activity.reported,
        "uncited_sessions": activity.uncited,
        "changes": oversight.changes,
        "decisions": oversight.decisions,
        "reviewers": oversight.reviewers,
        "retention_rules": keeping.rules,
        "holds": keeping.holds,
        "deletions": keeping.deletions,
        "incidents": incidents(export, period, oversight.changes),
        "triage": triage(export),
        "policy_changes": _policy_changes(workspace, period),
        "coverage": coverage or [],
        "population": selection.population,
        "keys": [rows.Key(k.name, k.fingerprint, ", ".join(k.purposes), k.state, utc(k.added_at)) for k in keys],
        "registries": [
            rows.Registry(registry.name, utc(registry.synced_at), bool(registry.error) or not registry.synced_at)
            for registry in Connection.objects.of(workspace).order_by("name")
        ],
        "duties": retention.duties(system, period.first_day, period.last_day),
        "controls": retention.CONTROLS,
    }
    totals = figures.totals(tables)
    unchecked = coverage is None and export.first_day is not None
    audit_problems = about["last_audit"]["problems"] if about["last_audit"] else 0
    statements = oversight.statements
    statements.update(itertools.chain(selection.statements, keeping.statements))
    return Report(
        about=about,
        period=period,
        totals=totals,
        attention=figures.attention(totals, system, unchecked=unchecked, audit_problems=audit_problems),
        tables=tables,
        envelopes=_envelopes(workspace, statements, activity),
        logs=activity.readable if export.with_logs else Ids(),
        keys={key.fingerprint: key.pem for key in keys},
    )


def gather(export: Export, listed: Iterable[Listed] | None = None) -> Report:
    with snapshot():
        return _gather(Export.objects.select_related("workspace", "system").get(pk=export.pk), listed)
