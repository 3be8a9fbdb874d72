"""Exports that a worker makes. Their pieces are kept encrypted for a day, and only their author gets them."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.errors import Conflict, Gone, NotFound
from apeportal.jobs.models import Job, JobFile
from apeportal.jobs.running import start_job
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.locks import writing
from apeportal.workspaces.models import Workspace
from evidence.impact.exports import Export
from evidence.impact.models import Incident
from evidence.impact.queries import Query
from evidence.impact.search import Search
from evidence.retention.models import Erasure

KEPT_FOR = timedelta(days=1)


def start_export(actor: Actor, export: Export) -> Job:
    terms = {
        "kind": export.kind,
        "status": export.status,
        "incident": export.incident and export.incident.pk,
        "with_notes": export.with_notes,
    }
    title = f"Export impact hits as {export.kind.upper()}"
    with actor.acting(*READERS):
        return start_job(
            actor, title, make_export, cancellable=True, on_failure=None, query=export.search.query.parameters, **terms
        )


def _destroy(files: QuerySet[JobFile]) -> None:
    for file in files:
        file.destroy()


def _make(job: Job) -> None:
    workspace, terms, trail = job.workspace, job.arguments, Entry.objects.of(job.workspace)
    began = trail.latest("sequence").sequence
    incident = Incident.objects.of(workspace).filter(pk=terms["incident"]).first()
    search = Search(workspace, Query.stored(terms["query"]))
    export = Export(search, terms["kind"], terms["status"], incident, with_notes=terms.get("with_notes", False))
    names = [JobFile.keep(job, export.name + end, piece).name for end, piece in export.pieces(job.actor, job.progress)]
    with writing(workspace):
        # An erasure does not search the files of a job that is still running, so this one ends under the lock.
        has_erased = trail.filter(sequence__gt=began, action__in=("erasure.delete", "erasure.finish")).exists()
        if has_erased or Erasure.objects.of(workspace).filter(state=Erasure.State.RUNNING).exists():
            raise Conflict("An erasure ran during the export. Export again when it has finished.")
        job.progress(export.counts.total())
        result = {"hits": export.counts.total(), "files": list(dict.fromkeys(names)), "pieces": len(names)}
        Job.objects.filter(pk=job.pk).update(state=Job.State.DONE, result=result, finished_at=timezone.now())


def make_export(job: Job) -> None:
    _destroy(job.files.all())  # those of a run that was cut short
    try:
        _make(job)
    except Exception:
        _destroy(job.files.all())
        raise


def _exports(workspace: Workspace) -> QuerySet[Job]:
    return Job.objects.of(workspace).filter(function=f"{__name__}.{make_export.__name__}")


def find_export(actor: Actor, pk: int) -> Job:
    return _exports(actor.workspace).find(pk=pk, user=actor.user)  # type: ignore[attr-defined]


def is_kept(job: Job) -> bool:
    return job.state == Job.State.DONE and job.files.count() == job.result["pieces"]


def read_export(job: Job, name: str) -> Iterator[bytes]:
    if name not in job.result.get("files", ()):
        raise NotFound("This export has no such file, or has not finished.")
    if not is_kept(job):
        raise Gone("This export is no longer kept: it is over a day old, or named a person who was erased.")
    return map(JobFile.read, job.files.filter(name=name).order_by("pk"))


def destroy_old_exports(workspace: Workspace) -> None:
    _destroy(JobFile.objects.filter(job__in=_exports(workspace).filter(finished_at__lt=timezone.now() - KEPT_FOR)))
