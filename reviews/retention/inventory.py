"""Which logs contain personal data or secrets: kinds and positions, never values."""

import time

from django.db.models import Exists, OuterRef, QuerySet

from apeportal.core.batching import in_batches
from apeportal.core.budget import OverBudget
from apeportal.db.locks import writing
from apeportal.jobs.models import Job
from apeportal.workspaces.models import Workspace
from evidence.records.facts import DETECTION
from evidence.records.logs import LOGS_PER_TRIP
from evidence.records.models import Log
from evidence.records.snapshots import analyse_snapshots
from reviews.retention.log_analysis import Detected, Detector, detect_in_log
from reviews.retention.models import Inventory

# Nobody waits for this scan, so it keeps to one helper and leaves the other cores to those who do.
BATCH = LOGS_PER_TRIP
BACKLOG_COUNTED = 1000
# It shares the worker with the gate, so each run stops after this long, or once a job is running.
SECONDS_PER_RUN = 30


def _unscanned(workspace: Workspace) -> QuerySet[Log]:
    scanned = Inventory.objects.filter(log=OuterRef("pk"))
    return Log.objects.of(workspace).filter(~Exists(scanned), state=Log.State.PRESENT)


def backlog(workspace: Workspace) -> int:
    """How many of the newest logs are not yet scanned. The scan reaches those last, and counting all would be slow."""
    newest = Log.objects.of(workspace).order_by("-pk").values("pk")[:BACKLOG_COUNTED]
    return _unscanned(workspace).filter(pk__in=newest).count()


def scan_new_logs(workspace: Workspace) -> None:
    """Looks for personal data and secrets in the logs that have no inventory yet, for a limited time."""
    deadline = time.monotonic() + SECONDS_PER_RUN
    for logs in in_batches(_unscanned(workspace).filter(over_budget=""), BATCH):
        found = []
        over_budget = []
        # One that is deleted since, damaged or over its budget stays among the unscanned.
        for log, outcome in analyse_snapshots(logs, detect_in_log, Detector):
            if isinstance(outcome, Detected):
                found.append(Inventory(workspace=workspace, log=log, kinds=sorted(outcome.counts), **vars(outcome)))
            elif isinstance(outcome, OverBudget):
                over_budget.append(log.pk)
        with writing(workspace):
            present = Log.objects.filter(pk__in=[log.pk for log in logs], state=Log.State.PRESENT)
            ids = set(present.values_list("pk", flat=True))
            Inventory.objects.bulk_create([row for row in found if row.log_id in ids], ignore_conflicts=True)
            present.filter(pk__in=over_budget, over_budget="").update(over_budget=DETECTION)
        if time.monotonic() > deadline or Job.objects.of(workspace).filter(state=Job.State.RUNNING).exists():
            return
