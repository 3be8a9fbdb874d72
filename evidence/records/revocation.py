"""Evidence that its registry has revoked. It stays, and counts as little as evidence from a revoked key."""

from collections.abc import Collection

from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.formats.statements import PORTAL_PREFIX, EvidenceKind
from evidence.records.index import reverify
from evidence.records.models import Envelope, Statement


def revoke_evidence(actor: Actor, registry_url: str, envelopes: Collection[str]) -> None:
    """Revokes the statements in the envelopes that have these digests. Call it under the write lock.

    Anyone who can write to a registry could copy a rejection there and revoke it. So a person's decision, and what the
    portal has signed itself, are never revoked this way.
    """
    stored = Envelope.objects.of(actor.workspace)
    statements = (
        Statement.objects.of(actor.workspace)
        .filter(pk__in=stored.filter(digest__among=envelopes).values("statement"), revoked_in="")
        .exclude(kind=EvidenceKind.SIGN_OFF)
        .exclude(predicate_type__startswith=PORTAL_PREFIX)
        .exclude(envelopes__issued=True)
    )
    if digests := dict(statements.values_list("pk", "digest")):
        revoked = Statement.objects.filter(pk__in=digests)
        revoked.update(revoked_in=registry_url)
        reverify(actor.workspace, revoked)
        record(actor, "evidence.revoked", registry_url, digests=sorted(digests.values()))
