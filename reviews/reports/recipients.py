"""Who was handed a report with data that has since been erased. GDPR Article 19 asks that they be told."""

import itertools
from dataclasses import dataclass

from apeportal.trail.models import Entry
from evidence.records.models import Log
from reviews.reports.models import Export, ExportedLogs
from reviews.reports.report import Report
from reviews.retention.erasure.elsewhere import FILE_ERASED
from reviews.retention.models import Erasure

HAD_TEXT = "It had the text of an erased log."
NAMED_THEM = "It named the person."
UNCHECKED = "It may have had their data. The portal's copy had already gone, and could not be checked."


@dataclass(frozen=True)
class Handout:
    download: Entry
    reason: str


def note_logs(export: Export, report: Report) -> None:
    """Records which logs a report lists and which it includes, since its zip may be gone when an erasure asks."""
    export.logs.all().delete()
    logs = Log.objects.of(export.workspace)
    for sessions in itertools.chain(report.tables.sessions.batches(), report.tables.uncited_sessions.batches()):
        listed = logs.filter(digest__among=[session.log for session in sessions]).values_list("pk", flat=True)
        export.logs.create(workspace=export.workspace, ids=list(listed), with_text=False)
    for included in report.logs.batches():
        export.logs.create(workspace=export.workspace, ids=included, with_text=True)


def _reason(export: Export, erasure: Erasure, erased: set[int], erased_jobs: set[str]) -> str:
    """Why the report's recipients are to be told, or "" if they are not.

    `erased` are the ids of the erasure's logs, and `erased_jobs` those of the jobs whose files it destroyed.
    """
    batches = ExportedLogs.objects.filter(export=export).values_list("ids", "with_text")
    overlaps = {with_text for ids, with_text in batches.iterator(50) if not erased.isdisjoint(ids)}
    if True in overlaps:
        return HAD_TEXT
    if str(export.job_id) in erased_jobs:
        return NAMED_THEM
    removed_at = export.job.export_removed_at if export.job else None
    if not (removed_at and erasure.ran_at and removed_at <= erasure.ran_at):
        return ""  # the erasure has looked at it
    is_by_name = erasure.terms_id is not None
    if export.logs_noted:
        return UNCHECKED if is_by_name and overlaps else ""
    return UNCHECKED if is_by_name or export.with_logs else ""


def handouts(erasure: Erasure) -> list[Handout]:
    """The downloads that an erasure bears on, latest first."""
    entries = Entry.objects.of(erasure.workspace)
    downloads = list(entries.filter(action="export.download").order_by("-sequence"))
    erased = set(erasure.deletions.values_list("log", flat=True))
    destroyed = entries.filter(action=FILE_ERASED, details__request=str(erasure.uuid))
    erased_jobs = set(destroyed.values_list("target", flat=True))
    exports = Export.objects.of(erasure.workspace).filter(pk__in={download.target for download in downloads})
    reasons = {
        str(export.pk): _reason(export, erasure, erased, erased_jobs) for export in exports.select_related("job")
    }
    return [Handout(download, reasons[download.target]) for download in downloads if reasons.get(download.target)]
