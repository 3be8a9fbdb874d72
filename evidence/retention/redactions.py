"""Storing a redacted copy, with the signed statement that links it to its original."""

from django.utils import timezone

from apeportal.budget import OverBudget
from apeportal.errors import Invalid, NotFound
from apeportal.trail.chain import record
from apeportal.vault.cipher import Damaged
from apeportal.workspaces.actors import Actor
from evidence.formats.statements import Resource, portal_predicate
from evidence.formats.values import timestamp
from evidence.records.examining import prepare_log
from evidence.records.issuing import issue
from evidence.records.logs import analyse, staging, store_logs
from evidence.records.models import Log
from evidence.records.sessions import join
from evidence.retention.keeping import cited_as
from evidence.retention.mentions import mentions_any
from evidence.retention.models import Erasure, Redaction
from evidence.retention.redacting import redact

REDACTION = portal_predicate("redaction")


def store_redacted_copy(actor: Actor, erasure: Erasure, log: Log) -> bool:
    """False if the log cannot be redacted. Safe to repeat."""
    workspace = actor.workspace
    try:
        data = analyse(log, redact, erasure.mentions, erasure.redacted_kinds)
    except (Invalid, NotFound, Damaged, OverBudget):
        return False
    copy, redactions = prepare_log(data), Redaction.objects.of(workspace)
    if Log.objects.of(workspace).filter(digest=copy.digest, state__in=Log.DELETED).exists():
        return False
    if not mentions_any(log.repository, erasure.mentions):
        copy.facts["repository"] = log.repository
    with staging(workspace, [copy]) as staged, actor.acting():
        if not redactions.filter(original=log.digest, copy=copy.digest).exists():
            predicate = {
                "time": timestamp(timezone.now()),
                "request": str(erasure.uuid),
                "approvers": erasure.approvers,
                "original": {"sha256": log.digest},
                "redacted": {"sha256": copy.digest},
            }
            subjects = [Resource("", {"sha256": digest}) for digest in (log.digest, copy.digest)]
            statement, first = issue(workspace, REDACTION, subjects, predicate), cited_as(workspace, [log])[log]
            redactions.create(
                workspace=workspace, original=log.digest, copy=copy.digest, first=first.digest, statement=statement
            )
            store_logs(actor, staged)
            join(workspace, [log.digest, copy.digest])  # the copy's session id may have been redacted
            record(actor, "log.redact", log.digest, copy=copy.digest)
    return True
