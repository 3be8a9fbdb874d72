"""A request goes in rounds: a search, an approval and a run. What has to be kept waits for another round."""

from django.db.models import QuerySet
from django.utils import timezone

from apeportal.batching import in_batches
from apeportal.jobs.models import Job
from apeportal.jobs.running import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.retention.executions import events_rows
from evidence.retention.finding import search
from evidence.retention.models import Erasure, Item
from evidence.retention.previews import rows

State = Erasure.State


def start_search(actor: Actor, erasure: Erasure) -> None:
    """Call under the write lock."""
    erasure.state = State.SEARCHING
    erasure.job = start_job(actor, f"Search for request {erasure.pk}", search)
    erasure.revision += 1
    erasure.save()
    record(actor, "erasure.search", erasure.pk)


def is_unfinished(erasure: Erasure) -> bool:
    return erasure.outstanding().exists() or erasure.outstanding_events().exists()


def _can_go_on(erasure: Erasure) -> bool:
    """Whether an approval like the last would now delete something."""
    passable = (None, Item.Kept.FLOOR) if erasure.cited_ground else (None,)
    for batch in in_batches(erasure.outstanding().select_related("log"), 1000, "log_id"):
        if any(row.kept_by in passable for row in rows(erasure, batch)):
            return True
    events = events_rows(erasure, erasure.outstanding_events())
    return any(row.kept_by in passable for row in events)


def reopen(actor: Actor, erasure: Erasure) -> None:
    """Call under the write lock. The terms, dates and choices stay, and the search runs again."""
    erasure.items.filter(kept=Item.Kept.LATE).delete()  # the search lists them in their own right
    for items in (erasure.items, erasure.events):
        items.exclude(kept=Item.Kept.UNREDACTABLE).update(kept="", approved=False)
    erasure.waiting = False
    erasure.returned_at = timezone.now()
    erasure.approver = None  # type: ignore[assignment]
    erasure.ran_at = None
    erasure.tally = {}
    record(actor, "erasure.return", erasure.pk)
    start_search(actor, erasure)


def _waiting(workspace: Workspace) -> QuerySet[Erasure]:
    return Erasure.objects.of(workspace).filter(state=State.INCOMPLETE, waiting=True)


def return_waiting(workspace: Workspace) -> None:
    """Hands back to the officers each request whose hold or six-month period has ended. Deletes nothing."""
    actor = Actor.portal(workspace)
    waiting = _waiting(workspace)
    for erasure in filter(_can_go_on, waiting):
        with actor.acting():
            if unchanged := waiting.filter(pk=erasure.pk, revision=erasure.revision).first():
                reopen(actor, unchanged)


def return_waiting_now(job: Job) -> None:
    return_waiting(job.workspace)


def start_returning(actor: Actor) -> None:
    """After an act that may have freed logs, so that no request waits for the schedule."""
    if _waiting(actor.workspace).exists():
        start_job(actor, "Check the requests that wait", return_waiting_now)
