"""Recording who read a log. One sitting is one entry in the trail, however many pieces it loads."""

from django.core.cache import caches

from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.values import sha256
from evidence.records.models import Log

SITTING_SECONDS = 600


def note_reading(actor: Actor, log: Log) -> None:
    sitting = f"reading-{sha256(actor.name.encode())}-{log.pk}"
    if not caches["process"].get(sitting):
        record(actor, "log.read", log.digest)
        caches["process"].set(sitting, True, SITTING_SECONDS)
