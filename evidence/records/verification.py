"""Verifying signatures.

A statement is verified if a trusted key signed it, for that kind of evidence, before the key was retired.
"""

from collections.abc import Iterable
from datetime import datetime

from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from evidence.formats.statements import DEPLOYMENT, HISTORY, PORTAL_PREFIX, PROVENANCE_TYPES, Claims, EvidenceKind
from evidence.records.models import Envelope, Purpose, Statement, TrustedKey

ALTERED = "altered"
UNVERIFIED = "unverified"


def purposes_for(statement: Statement | Claims) -> set[str]:
    """A key must be trusted for one of these purposes to vouch for this statement."""
    if statement.kind in (EvidenceKind.PROCESS, EvidenceKind.ALIGNMENT, EvidenceKind.SIGN_OFF):
        return {statement.kind}
    if statement.predicate_type == HISTORY:
        return {Purpose.PROCESS}
    if statement.predicate_type in (DEPLOYMENT, *PROVENANCE_TYPES):
        return {Purpose.BUILD}
    if statement.predicate_type.startswith(f"{PORTAL_PREFIX}receipt"):
        return {Purpose.RECEIPT}
    if statement.predicate_type.startswith(PORTAL_PREFIX):
        return {Purpose.PORTAL}
    return {Purpose.PROCESS, Purpose.PORTAL}


def _parsed(envelope: Envelope) -> tuple[dsse.Envelope, datetime]:
    return dsse.parse_envelope(bytes(envelope.body)), envelope.received_at


def _why_key_does_not_count(key: TrustedKey, claims: Claims, *, is_new: bool) -> str:
    if key.revoked_at:
        return f"It is signed by the key {key.name}, which is revoked."
    if key.retired_at and is_new:
        return f"It is signed by the key {key.name}, which was retired before it arrived."
    if purposes_for(claims).isdisjoint(key.purposes):
        return f"It is signed by the key {key.name}, which is not trusted for this kind of evidence."
    return ""


class Keyring:
    """A workspace's keys, as they are now."""

    def __init__(self, workspace: Workspace) -> None:
        self.keys = list(TrustedKey.objects.of(workspace))

    def signers(self, envelope: dsse.Envelope) -> list[TrustedKey]:
        """The keys whose signatures on the envelope are genuine, whatever they are trusted for."""
        signers = envelope.signers({key: key.public for key in self.keys})
        if signers and signers[0] is not self.keys[0]:
            self.keys.sort(key=lambda key: key not in signers)  # the next envelope is likely by the same key
        return signers

    def verify(self, statement: Statement, envelopes: Iterable[tuple[dsse.Envelope, datetime]]) -> None:
        """Adds what these envelopes, each with its time of arrival, do for the statement's trust and signers."""
        signers = set(statement.signers)
        valid_signers = set(statement.valid_signers)
        purposes = purposes_for(statement)
        for envelope, received_at in envelopes:
            known = self.signers(envelope)
            if len(known) < len(envelope.signatures):
                statement.has_unknown_signer = True
            for key in known:
                signers.add(key.pk)
                if purposes.isdisjoint(key.purposes) or (key.retired_at and received_at > key.retired_at):
                    continue
                if not key.revoked_at and not statement.revoked_in:
                    valid_signers.add(key.pk)
                statement.trust = Statement.Trust.VERIFIED if valid_signers else Statement.Trust.REVOKED
        statement.signers = sorted(signers)
        statement.valid_signers = sorted(valid_signers)

    def verify_again(self, statement: Statement) -> bool:
        """Verifies a statement from its stored envelopes, and saves nothing. True if its trust or signers changed."""
        before = (statement.trust, statement.signers, statement.valid_signers)
        statement.trust = Statement.Trust.UNVERIFIED
        statement.signers = []
        statement.valid_signers = []
        statement.has_unknown_signer = False
        self.verify(statement, map(_parsed, statement.envelopes.all()))
        return before != (statement.trust, statement.signers, statement.valid_signers)

    def verify_envelope(self, envelope: Envelope) -> Statement:
        """The envelope's statement, unsaved, verified as if no other envelope carried it.

        Anyone can put a verified payload into a new envelope, which must not then look signed.
        """
        alone = Statement(kind=envelope.statement.kind, predicate_type=envelope.statement.predicate_type)
        alone.revoked_in = envelope.statement.revoked_in
        self.verify(alone, [_parsed(envelope)])
        return alone

    def why_unverified(self, envelope: dsse.Envelope, claims: Claims, *, is_new: bool) -> tuple[str, str] | None:
        """ALTERED or UNVERIFIED, with the reason in words. None if the envelope is verified."""
        if signers := self.signers(envelope):
            reasons = [_why_key_does_not_count(key, claims, is_new=is_new) for key in signers]
            return (UNVERIFIED, reasons[0]) if all(reasons) else None
        if not envelope.signatures:
            return UNVERIFIED, "It has no signature."
        if dsse.has_doubled_signature(envelope, (key.public for key in self.keys)):
            return UNVERIFIED, dsse.DOUBLED_SIGNATURE
        for key in self.keys:
            if any(keyid.encode() in envelope.raw for keyid in (key.public.keyid, key.public.fingerprint)):
                reason = f"It names the key {key.name}, but its signature does not match. It changed after signing."
                return ALTERED, reason
        return (
            UNVERIFIED,
            "No trusted key signed these bytes. Its key is not trusted here, or it changed after signing.",
        )
