"""Articles 19 and 26(6): retention rules, holds and deletions. Free-text reasons can name a person, and stay out."""

from collections.abc import Iterable

from django.db.models import F, Q

from evidence.formats.statements import EvidenceKind
from evidence.records.models import Citation, Log, Statement
from evidence.retention.models import Deletion, Hold, Rule
from reviews.reports import rows
from reviews.reports.models import Export
from reviews.reports.periods import Period
from reviews.reports.rows import utc
from reviews.reports.spools import Ids, Spool
from reviews.reports.systems import logs_of, statements_of

ANY = "any"


def _covers(hold: Hold) -> str:
    parts = [f"{name}: {len(named):,}" for name, named in (("logs", hold.logs), ("subjects", hold.subjects)) if named]
    if hold.repositories:
        parts.append(f"repositories: {', '.join(hold.repositories)}")
    if hold.first_day or hold.last_day:
        parts.append(f"period: {hold.first_day or 'any day'} to {hold.last_day or 'any day'}")
    return "; ".join(parts)


class Keeping:
    """`deleted` are the deleted logs in scope. Those deleted during the period are added to it."""

    def __init__(self, export: Export, period: Period, deleted: Ids) -> None:
        self.export, self.period = export, period
        self.deletions = Spool[rows.Deletion]()
        # The signed deletion records.
        self.statements = Ids()
        deleted.update(self._deleted_in_period())
        for batch in deleted.batches():
            self._read(batch)

    def _deleted_in_period(self) -> Iterable[int]:
        """A log that expires now belongs to a process of long ago, so a report would otherwise never show it."""
        workspace, system = self.export.workspace, self.export.system
        if self.export.kind != Export.Kind.AI_ACT:
            return ()
        logs = Log.objects.of(workspace).filter(self.period.holds("deleted_at"), state__in=Log.DELETED)
        if system:
            processes = statements_of(system, Statement.objects.of(workspace).filter(kind=EvidenceKind.PROCESS))
            cited = Citation.objects.filter(statement__in=processes).values("log")
            logs = logs.filter(pk__in=cited) | logs_of(system, logs.filter(attested=False))
        return logs.values_list("pk", flat=True).iterator()

    def _read(self, batch: list[int]) -> None:
        known = Deletion.objects.filter(log__in=batch).annotate(signed=F("record__statement"))
        known_rows = known.values_list("log", "under_floor", "ground", "approvers", "signed", named=True)
        how = {row.log: row for row in known_rows}
        logs = Log.objects.filter(pk__in=batch).values_list("pk", "digest", "state", "deleted_at", "deletion")
        records = {pk: how[pk].signed or first if pk in how else first for pk, *_, first in logs}
        self.statements.update(filter(None, records.values()))
        digests = dict(Statement.objects.filter(pk__in=set(records.values())).values_list("pk", "digest"))
        for pk, digest, state, at, _ in logs:
            row = rows.Deletion(digest, state, utc(at), None, "", "", digests.get(records[pk], ""))
            if noted := how.get(pk):
                approvers = ", ".join(noted.approvers)
                row = row._replace(under_six_months=noted.under_floor, ground=noted.ground, approved_by=approvers)
            self.deletions.append(row, place=row.deleted + row.log)

    def _since_period_began(self, ended: str) -> Q:
        return Q(**{ended: None}) | Q(**{f"{ended}__gte": self.period.start})

    @property
    def rules(self) -> list[rows.RetentionRule]:
        rules = Rule.objects.of(self.export.workspace).filter(self._since_period_began("ended_at"))
        return [
            rows.RetentionRule(
                r.repository or ANY,
                r.process_type or ANY,
                r.months,
                utc(r.started_at),
                utc(r.ended_at),
                r.set_by,
                r.removes_copies,
            )
            for r in rules.exclude(started_at=None).order_by("started_at", "pk")
        ]

    @property
    def holds(self) -> list[rows.Hold]:
        holds = Hold.objects.of(self.export.workspace).filter(self._since_period_began("released_at")).order_by("pk")
        return [rows.Hold(h.pk, _covers(h), h.placed_by, utc(h.placed_at), utc(h.released_at)) for h in holds]
