import hashlib
import json
import re
from datetime import UTC

from django.db import models

from apeportal.workspaces.models import DigestField, WorkspaceModel, append_only


def _in_words(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_in_words, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Entry(WorkspaceModel):
    """One act. Its hash covers the entry before it, so none can be changed, removed or moved unnoticed."""

    sequence = models.BigIntegerField()
    at = models.DateTimeField()
    actor = models.TextField()
    via = models.TextField()
    action = models.TextField()
    target = models.TextField(blank=True)
    details = models.JSONField(default=dict)
    previous = DigestField(blank=True)
    hash = DigestField()

    class Meta:
        verbose_name = "trail entry"
        constraints = [models.UniqueConstraint("workspace", "sequence", name="trail_sequence")]
        indexes = [
            models.Index("workspace", "target", name="trail_target"),
            models.Index("workspace", "action", "sequence", name="trail_action"),
            models.Index("workspace", "actor", "sequence", name="trail_actor"),
            # In the order in which entries are listed, so that a filter by date reads only the rows that it keeps.
            models.Index("workspace", "sequence", "at", name="trail_sequence_time"),
        ]
        triggers = append_only()

    @property
    def noun(self) -> str:
        return self.action.partition(".")[0]

    @property
    def has_digest(self) -> bool:
        """Whether its target is a commit's id or a sha256."""
        return bool(re.fullmatch("[0-9a-f]{40,}", self.target))

    @property
    def time(self) -> str:
        return self.at.astimezone(UTC).isoformat(timespec="microseconds")

    @property
    def particulars(self) -> list[tuple[str, str]]:
        """The details that have a value, in words."""
        return [
            (name.replace("_", " "), _in_words(value))
            for name, value in self.details.items()
            if value not in (None, "", [], {})
        ]

    def expected_hash(self) -> str:
        content = [str(self.workspace.uuid), self.sequence, self.time, self.actor, self.via, self.action, self.target]
        canonical = json.dumps([*content, self.details, self.previous], sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(canonical.encode()).hexdigest()


class QueuedEntry(WorkspaceModel):
    """A reader's act that is on record, and joins the chain as soon as a long write has let go of it."""

    at = models.DateTimeField()
    actor = models.TextField()
    via = models.TextField()
    action = models.TextField()
    target = models.TextField(blank=True)
    details = models.JSONField(default=dict)
