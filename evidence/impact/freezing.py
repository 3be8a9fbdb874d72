"""A saved search's result, signed as it is now. It can be too long for a statement, so its digest is signed."""

import io
from collections.abc import Callable

import msgspec
from django.utils import timezone

from apeportal.jobs.models import Job
from apeportal.jobs.running import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.statements import Resource, portal_predicate
from evidence.formats.values import Json, sha256, timestamp
from evidence.impact.clues import advisories_named
from evidence.impact.coverage import count_now, coverage
from evidence.impact.models import SavedSearch, Snapshot, Status
from evidence.impact.queries import ADVISORY
from evidence.impact.saved import RESPONDERS, search_of
from evidence.impact.search import Search
from evidence.records.issuing import issue

IMPACT_RESULT = portal_predicate("impact-result")


def _result(search: Search, progress: Callable[[int], object]) -> tuple[bytes, dict[str, int]]:
    file, counts, comma = io.BytesIO(), dict.fromkeys(Status.values, 0), b""
    file.write(b'{"results":[')
    for _, hits in search.batches():
        progress(sum(counts.values()))
        for hit in hits:
            file.write(comma + msgspec.json.encode({"subject": hit.subject, "status": hit.status, "logs": hit.logs}))
            counts[hit.status] += 1
            comma = b","
    file.write(b"]}")
    return file.getvalue(), counts


def freeze(actor: Actor, saved: SavedSearch, progress: Callable[[int], object] = bool) -> Snapshot:
    actor.require(*RESPONDERS)
    saved.workspace.refresh_from_db()
    count_now(saved.workspace)  # or a large workspace's coverage could be minutes old
    search = search_of(saved)
    covered = msgspec.to_builtins(coverage(search))
    del covered["searched"]["matched_names"], covered["unconfirmed_labels"]  # from logs, and evidence is never erased
    result, counts = _result(search, progress)
    records = advisories_named(actor.workspace, search.query.name) if search.query.selector == ADVISORY else []
    predicate: Json = {
        "query": saved.query,
        "advisories": [{"id": advisory.identifier, "sha256": sha256(advisory.data)} for advisory in records],
        "counts": counts,
        "coverage": covered,
        "frozenBy": actor.name,
        "frozenAt": timestamp(timezone.now()),
    }
    with actor.acting(*RESPONDERS):
        subject = Resource("impact-result.json", {"sha256": sha256(result)})
        envelope = issue(actor.workspace, IMPACT_RESULT, [subject], predicate)
        record(actor, "search.freeze", saved.pk, evidence=envelope.digest)
        return saved.snapshots.create(
            workspace=actor.workspace, envelope=envelope, result=result, hits=sum(counts.values()), frozen_by=actor.name
        )


def start_freeze(actor: Actor, saved: SavedSearch) -> None:
    """A short result is frozen at once. A long one becomes a job."""
    actor.require(*RESPONDERS)
    if search_of(saved).is_quick():
        freeze(actor, saved)
        return
    with actor.acting(*RESPONDERS):
        saved.freezing = start_job(actor, "Freeze a search's result", run_freeze, search=saved.pk)
        saved.save(update_fields=["freezing"])


def run_freeze(job: Job) -> None:
    saved = SavedSearch.objects.of(job.workspace).find(pk=job.arguments["search"])
    if not saved.snapshots.filter(frozen_at__gt=job.created_at, frozen_by=job.actor.name).exists():  # as after a crash
        freeze(job.actor, saved, job.progress)
