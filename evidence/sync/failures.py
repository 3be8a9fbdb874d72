"""A registry that fails: when a sync stops asking it, and how people learn of it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from django.db import transaction
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.errors import Forbidden, Refusal, Unavailable
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from evidence.registries.protocol import Entry, Registry, Throttled
from evidence.sync.models import Connection

MOST_FAILURES_IN_A_ROW = 16


@dataclass
class Troubles:
    """The failures that one worker met at a registry."""

    failures: int
    first: str
    # Why it stopped asking, if it did, and for how many seconds the registry wants to be left alone.
    stop: str
    pause: float


class Guarded:
    """A remote registry that is no longer asked once it is down or busy. What it gave until then is still stored."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.url = registry.url
        self.stopped: Refusal | None = None
        self.failures = 0
        self.in_a_row = 0
        self.first_failure = ""

    def list(self) -> Iterator[Entry]:
        try:
            yield from itertools.takewhile(lambda _: not self.stopped, self.registry.list())
        except Refusal as refusal:
            self.stopped = refusal

    def fetch(self, path: str) -> bytes:
        if self.stopped:
            raise Unavailable("The sync stopped before it, and will try it again.")
        try:
            data = self.registry.fetch(path)
        except (Unavailable, Forbidden) as refusal:
            self.failures += 1
            self.in_a_row += 1
            self.first_failure = self.first_failure or str(refusal)
            # Files that may not be read are passed over, or they would keep every sync from reaching the rest.
            if isinstance(refusal, Throttled) or (
                isinstance(refusal, Unavailable) and self.in_a_row >= MOST_FAILURES_IN_A_ROW
            ):
                self.stopped = refusal
            raise
        self.in_a_row = 0
        return data

    def troubles(self) -> Troubles:
        pause = self.stopped.seconds if isinstance(self.stopped, Throttled) else 0
        return Troubles(self.failures, self.first_failure, str(self.stopped or ""), pause)

    def add_troubles(self, troubles: Troubles) -> None:
        """Takes on what another worker met."""
        self.failures += troubles.failures
        self.first_failure = self.first_failure or troubles.first
        if troubles.stop:
            self.stopped = Throttled(troubles.pause) if troubles.pause else Unavailable(troubles.stop)

    def raise_failure(self) -> None:
        if self.stopped:
            raise self.stopped
        if self.failures:
            raise Unavailable(f"Files not fetched: {self.failures:,}. They will be tried again. {self.first_failure}")


def note_failure(connection: Connection, field: Literal["error", "publishing_error"], refusal: Refusal) -> None:
    """Keeps a failure in the registry's row. People are told when it starts to fail, not at every attempt."""
    row = Connection.objects.filter(pk=connection.pk)
    message = storable(str(refusal))
    with transaction.atomic():
        if row.filter(error="", publishing_error="").exists():
            title = f"Registry {connection.name} is failing"
            notify(connection.workspace, Topic.REGISTRIES, title, message, connection.get_absolute_url())
        row.update(**{field: message})
        if isinstance(refusal, Throttled):
            row.update(paused_until=timezone.now() + timedelta(seconds=refusal.seconds))
