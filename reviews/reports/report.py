"""Reading everything that a report says from one snapshot of the database."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
from django.db.models import Q
from django.utils import timezone

from apeportal import __version__
from apeportal.core.batching import batches
from apeportal.db.sight import whole
from apeportal.db.snapshots import snapshot
from apeportal.trail.chain import head
from apeportal.trail.models import Entry
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.records.models import Envelope, StatementSubject, TrustedKey
from evidence.sync.models import Connection
from reviews.reports import figures, rows
from reviews.reports.checkpoints import latest_checkpoint
from reviews.reports.commit_lists import ListedCommit
from reviews.reports.coverage import coverage_of
from reviews.reports.models import Export
from reviews.reports.rows import Period, utc
from reviews.reports.sections.activity import Activity
from reviews.reports.sections.incidents import incidents, triage
from reviews.reports.sections.oversight import Oversight
from reviews.reports.sections.retention import CONTROLS, Retention, duties
from reviews.reports.selectors import select
from reviews.reports.spools import Ids, Spool
from reviews.reports.systems import described

# The trail's actions that count as policy changes, by their first part, each with its name for a reader.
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
# Actions that start in the same way, but change no policy.
NO_CHANGES = ("evaluator.retry", "retention.abandon", "retention.draft", "retention.expire", "retention.preview")


class AboutWorkspace(msgspec.Struct):
    name: str
    id: str
    # Whether it is the demo, whose data is made up.
    generated: bool


class AboutTrail(msgspec.Struct):
    """The trail's last entry, and the last one that a signed checkpoint covers."""

    sequence: int
    hash: str
    checkpoint: int | None


class AboutAudit(msgspec.Struct):
    time: str
    problems: int


class About(msgspec.Struct, rename={"first_day": "from", "last_day": "to"}):
    """What a report is and who made it. This is also the predicate of its signed manifest."""

    id: int
    kind: str
    title: str
    scope: str
    workspace: AboutWorkspace
    system: Json | None
    first_day: str
    last_day: str
    subject: str | None
    incident: int | None
    seed: str | None
    # The digest of the independent list.
    commit_list: str | None
    with_logs: bool
    time: str
    exported_by: str
    recipient: str
    software: str
    trail: AboutTrail
    last_audit: AboutAudit | None
    # The fingerprint of the key that signs the manifest.
    key: str


@dataclass
class Report:
    about: About
    period: Period
    totals: figures.Totals
    attention: list[figures.Point]
    tables: rows.Tables
    # What goes into the bundle beside it: the ids of envelopes and logs, and public keys by fingerprint.
    envelopes: Ids
    logs: Ids
    keys: dict[str, str]


def _policy_changes(workspace: Workspace, period: Period) -> list[rows.PolicyChange]:
    acts = Q(*(("action__startswith", f"{noun}.") for noun in POLICY_NOUNS), _connector=Q.OR)
    found = []
    entries = Entry.objects.of(workspace).filter(acts, period.covers("at")).exclude(action__in=NO_CHANGES)
    for entry in entries.order_by("sequence"):
        details = "; ".join(f"{name}: {value}" for name, value in entry.particulars)
        found.append(rows.PolicyChange(entry.sequence, utc(entry.at), entry.actor, entry.action, entry.target, details))
    return found


def _envelopes(workspace: Workspace, statements: Ids, activity: Activity) -> Ids:
    """The envelopes of these statements, and of any statement about a commit that was picked or a log in scope."""
    about = StatementSubject.objects.of(workspace).values_list("statement", flat=True)
    for picked in batches(activity.selection.subjects or ()):
        statements.update(about.filter(subject__in=picked))
    for logs in itertools.chain(activity.sessions.batches(), activity.uncited.batches()):
        statements.update(about.filter(subject__workspace=workspace, subject__value__in=[log.log for log in logs]))
    found = Ids()
    for ids in statements.batches():
        found.update(Envelope.objects.of(workspace).filter(statement__in=ids).values_list("pk", flat=True))
    return found


def last_audit(workspace: Workspace) -> Entry | None:
    return Entry.objects.of(workspace).filter(action="audit.run").order_by("sequence").last()


def _about(export: Export, period: Period, key: TrustedKey) -> About:
    workspace = export.workspace
    sequence, last_hash = head(workspace)
    with whole():  # a limited report rests on the same record
        checkpoint = latest_checkpoint(workspace)
        audit = last_audit(workspace)
    return About(
        id=export.pk,
        kind=export.kind,
        title=export.get_kind_display(),
        scope=export.scope,
        workspace=AboutWorkspace(workspace.name, str(workspace.uuid), workspace.is_demo),
        system=described(export.system) if export.system else None,
        first_day=str(period.first_day),
        last_day=str(period.last_day),
        subject=export.subject or None,
        incident=export.incident,
        seed=export.seed or None,
        commit_list=export.commit_list_digest or None,
        with_logs=export.with_logs,
        time=utc(timezone.now()),
        exported_by=export.author,
        recipient=export.recipient,
        software=f"apeportal {__version__}",
        trail=AboutTrail(sequence, last_hash, checkpoint.sequence if checkpoint else None),
        last_audit=AboutAudit(utc(audit.at), audit.details["problems"]) if audit else None,
        key=key.fingerprint,
    )


def _key_row(key: TrustedKey) -> rows.Key:
    return rows.Key(key.name, key.fingerprint, ", ".join(key.purposes), key.state, utc(key.added_at))


@whole()
def _registries(workspace: Workspace) -> list[rows.Registry]:
    return [
        rows.Registry(registry.name, utc(registry.synced_at), failing=bool(registry.error) or not registry.synced_at)
        for registry in Connection.objects.of(workspace).order_by("name")
    ]


def _gather(export: Export, listed: Iterable[ListedCommit] | None, signing_key: TrustedKey) -> Report:
    workspace = export.workspace
    system = export.system
    coverage = coverage_of(export, listed)
    selection = select(export, coverage)
    period = selection.period
    about = _about(export, period, signing_key)
    activity = Activity(workspace, selection)
    oversight = Oversight(workspace, activity, system)
    retention = Retention(export, period, activity.deleted)
    keys = TrustedKey.objects.of(workspace).order_by("pk")
    tables = rows.Tables(
        processes=activity.processes,
        sessions=activity.sessions,
        days=activity.days,
        components=activity.components,
        uncounted=activity.uncounted,
        reported=activity.reported,
        uncited_sessions=activity.uncited,
        changes=oversight.changes,
        decisions=oversight.decisions,
        reviewers=oversight.reviewers,
        retention_rules=retention.rules,
        holds=retention.holds,
        deletions=retention.deletions,
        incidents=incidents(export, period, oversight.changes),
        triage=triage(export),
        policy_changes=_policy_changes(workspace, period),
        coverage=coverage or Spool(),
        population=selection.population,
        keys=[_key_row(key) for key in keys],
        registries=_registries(workspace),
        duties=duties(system, period.first_day, period.last_day),
        controls=CONTROLS,
    )
    totals = figures.count_totals(tables)
    attention = figures.attention(
        totals,
        system,
        lacks_commit_list=coverage is None and export.first_day is not None,
        audit_problems=about.last_audit.problems if about.last_audit else 0,
    )
    statements = oversight.statements
    statements.update(itertools.chain(selection.statements, retention.statements))
    return Report(
        about=about,
        period=period,
        totals=totals,
        attention=attention,
        tables=tables,
        envelopes=_envelopes(workspace, statements, activity),
        logs=activity.readable if export.with_logs else Ids(),
        keys={key.fingerprint: key.pem for key in keys if key.pem},
    )


def gather(export: Export, listed: Iterable[ListedCommit] | None, signing_key: TrustedKey) -> Report:
    """Reads all that a report says. `listed` is the independent list of commits, if one was given."""
    with snapshot():
        current = Export.objects.select_related("workspace", "system").get(pk=export.pk)
        return _gather(current, listed, signing_key)
