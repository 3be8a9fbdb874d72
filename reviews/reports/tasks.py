"""The job that makes a report: it brings the verdicts up to date, reads the report, and stores its zip."""

import contextlib
import io

import msgspec

from apeportal.errors import Conflict, Refusal
from apeportal.jobs.exports import Overtaken, ZipPieces, destroy_export, exporting
from apeportal.jobs.models import Cancelled, Job, JobFile
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.values import Json
from evidence.records.keys import own_key
from evidence.records.models import TrustedKey
from reviews.reports.commit_lists import ListedCommit
from reviews.reports.coverage import coverage_of
from reviews.reports.models import Export
from reviews.reports.recipients import note_logs
from reviews.reports.report import Report, gather
from reviews.reports.sections.incidents import refresh_incidents
from reviews.reports.sections.oversight import judge
from reviews.reports.selectors import select
from reviews.reports.spools import Spool

# The name of the job's file that has the independent list of commits.
COMMIT_LIST = "commit-list"
ATTEMPTS = 3


def store_commit_list(job: Job, listed: list[ListedCommit]) -> None:
    JobFile.keep(job, COMMIT_LIST, msgspec.json.Encoder().encode_lines(listed))


def _read_commit_list(job: Job) -> Spool[ListedCommit]:
    lines = io.BytesIO(job.files.find(name=COMMIT_LIST).read())
    return Spool(map(msgspec.json.Decoder(ListedCommit).decode, lines))


def _destroy_commit_list(job: Job) -> None:
    for file in job.files.filter(name=COMMIT_LIST):
        file.destroy()


def _bring_up_to_date(job: Job, export: Export, listed: Spool[ListedCommit] | None) -> None:
    """Searches again for the open incidents, and judges the report's commits again."""
    refresh_incidents(job.workspace)
    statements = select(export, coverage_of(export, listed)).statements
    job.progress(0, len(statements))
    for done in judge(job.workspace, statements):
        job.progress(done)


def _mark_ready(job: Job, export: Export, report: Report, zipped: ZipPieces, key: TrustedKey) -> None:
    export.digest = zipped.hash.hexdigest()
    export.size = zipped.size
    export.pieces = zipped.count
    export.key = key
    export.totals = msgspec.structs.asdict(report.totals)
    export.attention = [point._asdict() for point in report.attention]
    export.logs_noted = True
    export.save(update_fields=["digest", "size", "pieces", "key", "totals", "attention", "logs_noted"])
    counts = {"envelopes": len(report.envelopes), "logs": len(report.logs)}
    record(job.actor, "export.finish", export.pk, sha256=export.digest, recipient=export.recipient, **counts)
    is_scheduled = export.author == Actor.portal(job.workspace).name
    if is_scheduled:
        body = "\n".join(point.text for point in report.attention)
        notify(job.workspace, Topic.REPORTS, f"Ready: {job.title}", body, export.get_absolute_url())


def _make(job: Job, export: Export) -> None:
    """One try at the zip. Raises `Overtaken` if something in it is deleted meanwhile."""
    from reviews.reports.archive import write_bundle  # loads the typesetter, which no page needs

    listed = _read_commit_list(job) if export.commit_list_digest else None
    key = own_key(job.workspace)  # before the snapshot, so that the bundle lists the key that signs it
    _bring_up_to_date(job, export, listed)
    with exporting(job) as writer:
        report = gather(export, listed, key)
        zipped = write_bundle(writer, report)
        note_logs(export, report)
        with writer.finishing({"report": export.pk}):
            _mark_ready(job, export, report, zipped, key)


def _make_with_retries(job: Job, export: Export) -> None:
    for _ in range(ATTEMPTS):
        with contextlib.suppress(Overtaken):
            return _make(job, export)
    raise Conflict("Logs were being deleted while the export ran. Export again when that has finished.")


def make_export(job: Job) -> Json:
    export = Export.objects.select_related("workspace", "system").get(job=job)
    try:
        if not export.digest:
            _make_with_retries(job, export)
    except (Refusal, Cancelled):
        destroy_export(job)  # that of a run that was cut short
        _destroy_commit_list(job)
        raise
    _destroy_commit_list(job)
    return {"report": export.pk}
