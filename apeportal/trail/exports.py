"""Filtering the trail, and exporting it."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, time
from typing import Any

from django import forms
from django.db.models import Q, QuerySet, TextField
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from apeportal.core.batching import batches, in_batches
from apeportal.errors import Invalid
from apeportal.exports.tables import CSV_TYPE, XLSX_TYPE, csv_chunks, xlsx_chunks
from apeportal.trail.chain import TRAIL_READERS, head, record
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace

FORMATS = {"csv": CSV_TYPE, "xlsx": XLSX_TYPE, "jsonl": "application/jsonl"}
COLUMNS = ("workspace", "sequence", "time", "actor", "via", "action", "target", "details", "previous", "hash")
# Enough of a digest to tell it from the id of a review or a request.
SHORTEST_PREFIX = 7
DIGEST = re.compile(f"(?:sha256:)?([0-9a-f]{{{SHORTEST_PREFIX},128}})")


def _with_redacted_copies(trail: QuerySet[Entry], digest: str) -> list[str]:
    """A redacted copy holds the rest of the log's text, and can be redacted in its turn."""
    digests = [digest]
    for original in digests:
        redactions = trail.filter(action="log.redact", target__startswith=original)
        digests += set(redactions.values_list(KT("details__copy"), flat=True)) - set(digests)
    return digests


def _about_digest(trail: QuerySet[Entry], digest: str) -> QuerySet[Entry]:
    """An act on many logs, such as a download or an erasure, lists them in its details."""
    about = Q()
    for value in _with_redacted_copies(trail, digest):
        # An execution's events can be read before they are sealed into the log.
        sealed = trail.filter(action="execution.seal", details__log__startswith=value).values("target")
        about |= Q(action="execution.read", target__in=sealed)
        about |= Q(target__istartswith=value) | Q(details_text__contains=f'"{value}')
    return trail.alias(details_text=Cast("details", TextField())).filter(about)


def _about(trail: QuerySet[Entry], target: str) -> QuerySet[Entry]:
    if digest := DIGEST.fullmatch(target.lower()):
        return _about_digest(trail, digest[1])
    if len(target) < SHORTEST_PREFIX:
        return trail.filter(target__iexact=target)
    return trail.filter(target__istartswith=target)


class Filters(forms.Form):
    who = forms.CharField(required=False)
    # An act such as review.sign-off, or its first part alone.
    action = forms.CharField(required=False)
    target = forms.CharField(required=False)
    since = forms.DateField(required=False, input_formats=["%Y-%m-%d"])
    until = forms.DateField(required=False, input_formats=["%Y-%m-%d"])

    def entries(self, workspace: Workspace) -> QuerySet[Entry]:
        if not self.is_valid():
            raise Invalid("Write the trail's dates as 2026-03-25.")
        asked = self.cleaned_data
        entries: QuerySet[Entry] = Entry.objects.of(workspace)
        if asked["target"]:
            entries = _about(entries, asked["target"])
        if asked["who"]:
            entries = entries.filter(actor__iexact=asked["who"])
        if action := asked["action"].lower():
            entries = entries.filter(Q(action=action) | Q(action__startswith=f"{action}."))
        if asked["since"]:
            entries = entries.filter(at__gte=datetime.combine(asked["since"], time.min, UTC))
        if asked["until"]:
            entries = entries.filter(at__lte=datetime.combine(asked["until"], time.max, UTC))
        return entries


def described(entry: Entry, workspace: Workspace) -> dict[str, Any]:
    """Everything that its hash covers, spelled as it is hashed."""
    return {name: str(workspace.uuid) if name == "workspace" else getattr(entry, name) for name in COLUMNS}


def export_trail(actor: Actor, filters: Filters, format_: str) -> Iterator[bytes]:
    """Refuses at once. The entries are read as the result is."""
    actor.require(*TRAIL_READERS)
    if format_ not in FORMATS:
        raise Invalid(f"The trail exports as {', '.join(FORMATS)}.")
    entries = filters.entries(actor.workspace).filter(sequence__lte=head(actor.workspace)[0])
    # The filters stay out: what someone typed there could be anything, and the trail cannot be erased.
    record(actor, "trail.export", format=format_, entries=entries.count())
    found = (described(entry, actor.workspace) for batch in in_batches(entries, key="sequence") for entry in batch)
    if format_ == "jsonl":
        return ("".join(f"{json.dumps(entry)}\n" for entry in batch).encode() for batch in batches(found))
    rows = (list((entry | {"details": json.dumps(entry["details"], ensure_ascii=False)}).values()) for entry in found)
    return csv_chunks(COLUMNS, rows) if format_ == "csv" else xlsx_chunks({"trail": (COLUMNS, rows)})
