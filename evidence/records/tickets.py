"""Uploading only the new part of a snapshot.

A log's digest is no secret, and from it anybody can work out the digest of a longer file. So naming a stored log must
not be enough to have its bytes copied into a new one. It takes a ticket, which only an uploader of those bytes gets.
"""

from collections.abc import Callable
from dataclasses import replace

from django.utils.crypto import constant_time_compare, salted_hmac

from apeportal.db.sight import whole
from apeportal.errors import Conflict, Gone, Unavailable
from apeportal.workspaces.actors import Actor
from evidence.formats.values import sha256
from evidence.records.facts import LARGEST_QUICK, QUICK_SECONDS, facts_and_findings
from evidence.records.logs import body
from evidence.records.models import Log
from evidence.records.prepared import PreparedLog, prepare_log
from evidence.records.snapshots import analyse_arrival
from evidence.records.uploaders import IMPORTERS

# The same whatever the cause, so that it tells nothing about any stored log.
SEND_IT_WHOLE = "This ticket and these bytes do not make that log. Send all of it, without a ticket."


def ticket_for(actor: Actor, digest: str) -> str:
    """Says that this uploader has sent the log's bytes. Give it to nobody else."""
    uploader = actor.user.pk if actor.user else actor.limit(*IMPORTERS)  # a CI job has only its repository
    claim = f"{actor.workspace.uuid} {uploader} {digest}"
    return f"{digest}.{salted_hmac('evidence.records.tickets', claim, algorithm='sha256').hexdigest()}"


@whole()
def log_of_ticket(actor: Actor, ticket: str) -> Log:
    """Refuses a ticket that is not the actor's, or whose log may no longer be read."""
    digest = ticket.partition(".")[0]
    if not (ticket.isascii() and constant_time_compare(ticket, ticket_for(actor, digest))):
        raise Conflict(SEND_IT_WHOLE)
    readable = Log.objects.of(actor.workspace).filter(digest=digest, state=Log.State.PRESENT, restricted=False)
    if not (log := readable.first()):
        raise Conflict(SEND_IT_WHOLE)
    return log


def completed(prefix: Log, rest: bytes, digest: str) -> bytes:
    """The bytes of a ticket's log and then the rest, which together must have this digest."""
    try:
        data = body(prefix) + rest
    except (Gone, Unavailable):
        raise Conflict(SEND_IT_WHOLE) from None
    if sha256(data) != digest:
        raise Conflict(SEND_IT_WHOLE)
    return data


@whole()
def prepare_completed(prefix: Log, data: bytes, digest: str) -> tuple[PreparedLog, Callable[[Log], None]]:
    """Prepares the log, with its findings if they are quick. The function keeps that progress for the next upload."""
    from evidence.findings.scan import Screener  # slow to load

    is_quick = len(data) <= LARGEST_QUICK
    if is_quick and (read := analyse_arrival(data, prefix, facts_and_findings, Screener, QUICK_SECONDS)):
        (facts, screened), keep_progress = read
        return PreparedLog(
            digest, None, data, facts, len(data), follows=prefix.digest, screened=screened
        ), keep_progress
    return replace(prepare_log(data, digest), follows=prefix.digest), lambda log: None
