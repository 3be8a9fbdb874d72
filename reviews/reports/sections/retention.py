"""Articles 19 and 26(6): retention rules, holds and deletions; and when the Act's duties apply."""

from collections.abc import Iterable
from datetime import date

from django.db.models import F, Q

from evidence.formats.statements import EvidenceKind
from evidence.records.models import Citation, Log, Statement
from reviews.reports import rows
from reviews.reports.models import Export, System
from reviews.reports.rows import Control, Duty, Period, utc
from reviews.reports.spools import Ids, Spool
from reviews.reports.systems import logs_of, statements_of
from reviews.retention.models import Deletion, Hold, Rule

ANY = "any"


def _covers(hold: Hold) -> str:
    """What a hold covers, in words."""
    parts = []
    if hold.logs:
        parts.append(f"logs: {len(hold.logs):,}")
    if hold.subjects:
        parts.append(f"subjects: {len(hold.subjects):,}")
    if hold.repositories:
        parts.append(f"repositories: {', '.join(hold.repositories)}")
    if hold.first_day or hold.last_day:
        parts.append(f"period: {hold.first_day or 'any day'} to {hold.last_day or 'any day'}")
    return "; ".join(parts)


class Retention:
    """The tables of retention rules, holds and deletions.

    `deleted` are the deleted logs in scope. Those deleted during the period are added to it.
    """

    def __init__(self, export: Export, period: Period, deleted: Ids) -> None:
        self.export = export
        self.period = period
        self.deletions = Spool[rows.Deletion]()
        # The signed deletion records.
        self.statements = Ids()
        deleted.update(self._deleted_in_period())
        for batch in deleted.batches():
            self._read(batch)

    def _deleted_in_period(self) -> Iterable[int]:
        """The logs deleted in the period. One that expires belongs to a process of long ago, so is not in scope."""
        workspace = self.export.workspace
        system = self.export.system
        if self.export.kind != Export.Kind.AI_ACT:
            return ()
        logs = Log.objects.of(workspace).filter(self.period.covers("deleted_at"), state__in=Log.DELETED)
        if system:
            processes = statements_of(system, Statement.objects.of(workspace).filter(kind=EvidenceKind.PROCESS))
            cited = Citation.objects.filter(statement__in=processes).values("log")
            logs = logs.filter(pk__in=cited) | logs_of(system, logs.filter(attested=False))
        return logs.values_list("pk", flat=True).iterator()

    def _read(self, batch: list[int]) -> None:
        known = Deletion.objects.filter(log__in=batch).annotate(signed=F("record__statement"))
        known_rows = known.values_list("log", "under_floor", "ground", "approvers", "signed", named=True)
        deletions = {row.log: row for row in known_rows}
        logs = Log.objects.filter(pk__in=batch).values_list("pk", "digest", "state", "deleted_at", "deletion")
        # By log, the statement that records its deletion: the portal's latest, or else the one that the log names.
        records = {pk: statement for pk, *_, statement in logs}
        records |= {pk: deletion.signed for pk, deletion in deletions.items() if deletion.signed}
        self.statements.update(filter(None, records.values()))
        digests = dict(Statement.objects.filter(pk__in=set(records.values())).values_list("pk", "digest"))
        for pk, digest, state, at, _ in logs:
            row = rows.Deletion(digest, state, utc(at), None, "", "", digests.get(records[pk], ""))
            if noted := deletions.get(pk):
                approvers = ", ".join(noted.approvers)
                row = row._replace(under_six_months=noted.under_floor, ground=noted.ground, approved_by=approvers)
            self.deletions.append(row, place=row.deleted + row.log)

    def _since_period_began(self, ended: str) -> Q:
        """A filter for what has not ended, by this field, or ended only after the period began."""
        return Q(**{ended: None}) | Q(**{f"{ended}__gte": self.period.start})

    @property
    def rules(self) -> list[rows.RetentionRule]:
        rules = Rule.objects.of(self.export.workspace).filter(self._since_period_began("ended_at"))
        return [
            rows.RetentionRule(
                repository=rule.repository or ANY,
                process_type=rule.process_type or ANY,
                months=rule.months,
                since=utc(rule.started_at),
                until=utc(rule.ended_at),
                set_by=rule.set_by,
                removes_copies=rule.removes_copies,
            )
            for rule in rules.exclude(started_at=None).order_by("started_at", "pk")
        ]

    @property
    def holds(self) -> list[rows.Hold]:
        holds = Hold.objects.of(self.export.workspace).filter(self._since_period_began("released_at")).order_by("pk")
        return [
            rows.Hold(hold.pk, _covers(hold), hold.placed_by, utc(hold.placed_at), utc(hold.released_at))
            for hold in holds
        ]


# Article 113, as Regulation (EU) 2026/1744 amended it.
HIGH_RISK_FROM = {System.Risk.ANNEX_III.value: date(2027, 12, 2), System.Risk.ANNEX_I.value: date(2028, 8, 2)}
PUBLIC_AUTHORITIES_BY = date(2030, 8, 2)
GENERAL_DATE = date(2026, 8, 2)
DUTIES = (
    ("Article 12: automatic logging", System.Role.PROVIDER),
    ("Article 14: design for human oversight", System.Role.PROVIDER),
    ("Article 19: keeping logs for at least six months", System.Role.PROVIDER),
    ("Article 26(2): assigning human oversight", System.Role.DEPLOYER),
    ("Article 26(6): keeping logs for at least six months", System.Role.DEPLOYER),
)
CONTROLS = [
    Control("Logging", "Art. 12", "12.1.1", "A.6.2.8", "CC8.1: changes are documented"),
    Control("Human oversight", "Art. 14, 26(2)", "12.4.2", "A.3.2, A.9.2", "CC8.1: changes are approved"),
    Control("Retention", "Art. 19, 26(6)", "", "7.5.3, A.6.2.8", ""),
    Control("Incidents", "Art. 26(5), 73", "", "A.6.2.6, A.8.4", ""),
    Control("Policy changes", "Art. 14, 26(2)", "12.4.2", "A.2.2, A.2.4", "CC8.1: changes are authorised"),
    Control("Coverage", "Art. 12", "12.1.1", "9.1, A.6.2.8", "CC8.1: the population is complete"),
]


def _applies(system: System | None, bound: str, first_day: date, last_day: date) -> str:
    """Whether a duty that binds this role applies to the system in the period, in words."""
    if system is None:
        return "Depends on the system's risk class."
    if system.risk == System.Risk.UNDECIDED:
        return "Unknown: the system is not yet classified."
    if system.risk == System.Risk.NOT_HIGH:
        return "No: registered as not high-risk."
    if system.role not in (bound, System.Role.BOTH):
        return f"No: registered as {system.role} only."
    start = HIGH_RISK_FROM[system.risk]
    if start > last_day:
        return "Not yet."
    when = "throughout" if start <= first_day else f"from {start}"
    return (
        f"Yes, {when}. But if it was in service before {start}, then only once its design has changed significantly, "
        f"or from {PUBLIC_AUTHORITIES_BY} if it is meant for public authorities (Art. 111(2))."
    )


def duties(system: System | None, first_day: date, last_day: date) -> list[Duty]:
    if system and system.risk in HIGH_RISK_FROM:
        start = str(HIGH_RISK_FROM[system.risk])
    else:
        start = f"{HIGH_RISK_FROM[System.Risk.ANNEX_III]} (Annex III), {HIGH_RISK_FROM[System.Risk.ANNEX_I]} (Annex I)"
    found = [Duty(text, bound.value, start, _applies(system, bound, first_day, last_day)) for text, bound in DUTIES]
    monitoring = "Articles 72 and 73: monitoring, and reporting serious incidents"
    unsettled = "Not assessed: its effect before the dates above is a legal question."
    return [*found, Duty(monitoring, "provider", f"{GENERAL_DATE} (the Act's general date)", unsettled)]
