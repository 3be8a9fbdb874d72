"""Which logs hold personal data or secrets: kinds and positions, never values."""

import time
from collections import Counter

from django.db.models import Exists, OuterRef, QuerySet

from apeportal.batching import in_batches
from apeportal.errors import Refusal
from apeportal.jobs.models import Job
from apeportal.workspaces.locks import writing
from apeportal.workspaces.models import Workspace
from evidence.findings.detection import detect
from evidence.formats.logs.reading import read_log
from evidence.records.logs import body
from evidence.records.models import Log
from evidence.retention.mentions import event_text
from evidence.retention.models import Inventory
from evidence.retention.redacting import kind_of

BATCH, POSITIONS_PER_KIND = 100, 20
BACKLOG_COUNTED = 1000
# It shares the worker with the gate, so each run stops after this long, or once a job is running.
SECONDS_PER_RUN = 15
# Wider than the context that detection reads, so that no event bears on the next.
BETWEEN_EVENTS = "\n" + "\0" * 40


def inventory_of(log: Log) -> Inventory:
    """Unsaved. The events are searched as one text, which costs a fraction of searching each."""
    counts: Counter[str] = Counter()
    positions = []
    texts = [event_text(event) for event in read_log(body(log)).events]
    event = offset = 0
    for detected, start, end in detect(BETWEEN_EVENTS.join(texts)):
        while start > offset + len(texts[event]):
            event, offset = event + 1, offset + len(texts[event]) + len(BETWEEN_EVENTS)
        counts[kind := kind_of(detected)] += 1
        if counts[kind] <= POSITIONS_PER_KIND:
            positions.append([kind, event, start - offset, end - offset])
    return Inventory(workspace_id=log.workspace_id, log=log, kinds=sorted(counts), counts=counts, positions=positions)


def _unscanned(workspace: Workspace) -> QuerySet[Log]:
    scanned = Inventory.objects.filter(log=OuterRef("pk"))
    return Log.objects.of(workspace).filter(~Exists(scanned), state=Log.State.PRESENT)


def backlog(workspace: Workspace) -> int:
    """How many of the newest logs are not yet scanned. The scan reaches those last, and counting all would be slow."""
    newest = Log.objects.of(workspace).order_by("-pk").values("pk")[:BACKLOG_COUNTED]
    return _unscanned(workspace).filter(pk__in=newest).count()


def scan_new_logs(workspace: Workspace) -> None:
    deadline = time.monotonic() + SECONDS_PER_RUN
    for logs in in_batches(_unscanned(workspace), BATCH):
        found = []
        for log in logs:
            try:
                found.append(inventory_of(log))
            except Refusal:  # deleted since, or damaged: it stays among the unscanned
                continue
        with writing(workspace):
            present = Log.objects.filter(pk__in=[log.pk for log in logs], state=Log.State.PRESENT)
            ids = set(present.values_list("pk", flat=True))
            Inventory.objects.bulk_create([row for row in found if row.log_id in ids], ignore_conflicts=True)
        if time.monotonic() > deadline or Job.objects.of(workspace).filter(state=Job.State.RUNNING).exists():
            return
