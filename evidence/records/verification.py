"""Verifying signatures.

A statement is verified if a trusted key or identity signed it, for that kind of evidence, before the key was retired.
What the portal signed for a CI job counts as that job's identity's, and only while the portal's key counts too.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from django.utils import timezone

from apeportal.core.text import printable
from apeportal.db.prepared import select
from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats import dsse, keyless
from evidence.formats.identities import Identity
from evidence.formats.keys import PublicKey
from evidence.formats.statements import DEPLOYMENT, HISTORY, PORTAL_PREFIX, PROVENANCE_TYPES, Claims, EvidenceKind
from evidence.formats.values import text
from evidence.records.models import Envelope, Purpose, Statement, TrustedKey, TrustedRoot

ALTERED = "altered"
UNVERIFIED = "unverified"
LONGEST_SIGNER = 400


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


def identity_of(key: TrustedKey) -> Identity:
    assert key.identity
    return Identity(**key.identity)


def _parsed(envelope: Envelope) -> tuple[dsse.Envelope, datetime]:
    return dsse.parse_envelope(bytes(envelope.body)), envelope.received_at


def _as_keyless(envelope: dsse.Envelope) -> keyless.KeylessBundle | None:
    try:
        return keyless.read_bundle(envelope) if b"verificationMaterial" in envelope.raw else None
    except Invalid:
        return None


def _why_key_does_not_count(key: TrustedKey, envelope: dsse.Envelope, claims: Claims | None, *, is_new: bool) -> str:
    signed = f"It is signed by the {'identity' if key.identity else 'key'} {key.name}"
    if key.revoked_at:
        return f"{signed}, which is revoked."
    if is_new and key.is_too_late(envelope.digest, timezone.now()):
        return f"{signed}, which was retired before it arrived."
    if claims and purposes_for(claims).isdisjoint(key.purposes):
        return f"{signed}, which is not trusted for this kind of evidence."
    return ""


class Keyring:
    """A workspace's keys and identities, as they are now."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.keys = select(TrustedKey, "WHERE workspace_id = %s ORDER BY id", [workspace.pk])
        self._with_pem = [key for key in self.keys if not key.identity]
        self._identities: dict[str, list[tuple[TrustedKey, Identity]]] = defaultdict(list)
        for key in self.keys:
            if key.identity and key.root_id:
                self._identities[key.identity["repository"]].append((key, identity_of(key)))
        self._by_fingerprint = {key.fingerprint: key for key in self.keys if key.identity}
        # For each identity that pins no repository id, the id in the first of its bundles that was seen.
        self.ids_to_pin: dict[TrustedKey, str] = {}
        self._roots: dict[int | None, bytes] = {}

    @property
    def public_keys(self) -> list[PublicKey]:
        return [key.public for key in self._with_pem]

    def _named_by(self, bundle: keyless.KeylessBundle) -> list[TrustedKey]:
        """The identities that its certificate claims to be."""
        candidates = self._identities.get(bundle.signer.repository, [])
        return [key for key, identity in candidates if not identity.difference(bundle.signer)]

    def _problem(self, bundle: keyless.KeylessBundle, key: TrustedKey) -> str:
        if key.root_id not in self._roots:
            self._roots[key.root_id] = bytes(TrustedRoot.objects.of(self.workspace).find(pk=key.root_id).body)
        return bundle.problem(keyless.read_roots(self._roots[key.root_id]))

    def identities(self, envelope: dsse.Envelope) -> list[TrustedKey]:
        """The identities that signed it, oldest first. Several can fit one job. The envelope remembers the checks."""
        if not self._identities or not (bundle := _as_keyless(envelope)):
            return []
        found = []
        for key in self._named_by(bundle):
            check = (f"root {key.root_id}", b"")
            if check not in envelope.checked:
                envelope.checked[check] = not self._problem(bundle, key)
            if envelope.checked[check]:
                found.append(key)
                if bundle.signer.repository_id and not identity_of(key).repository_id:
                    self.ids_to_pin.setdefault(key, bundle.signer.repository_id)
        return found

    def _signers(self, envelope: dsse.Envelope) -> tuple[list[TrustedKey], TrustedKey | None]:
        """As `signers`, and the portal's key if it signed only as a job's witness."""
        signers = envelope.signers({key: key.public for key in self._with_pem})
        if signers and signers[0] is not self._with_pem[0]:
            self._with_pem.sort(key=lambda key: key not in signers)  # the next envelope is likely by the same key
        witness = next((key for key in signers if key.is_own), None)
        if not (witness and envelope.ci_job):
            return signers or self.identities(envelope), None
        identity = self._by_fingerprint.get(text(envelope.ci_job.get("identity")))
        return [key for key in (*signers, identity) if key and not key.is_own], witness

    def signers(self, envelope: dsse.Envelope) -> list[TrustedKey]:
        """The keys, or else identities, whose signatures on it are genuine, whatever they are trusted for."""
        return self._signers(envelope)[0]

    def verify(self, statement: Statement, envelopes: Iterable[tuple[dsse.Envelope, datetime]]) -> None:
        """Adds what these envelopes, each with its time of arrival, do for the statement's trust and signers."""
        signers = set(statement.signers)
        valid_signers = set(statement.valid_signers)
        purposes = purposes_for(statement)
        for envelope, received_at in envelopes:
            known, witness = self._signers(envelope)
            # A keyless bundle always stays open to another identity, or a newer root.
            if sum(bool(witness) or not key.identity for key in known) < len(envelope.signatures):
                statement.has_unknown_signer = True
            signers.update(key.pk for key in (*known, witness) if key)
            for key in known:
                needed = (key, witness) if witness and key.identity else (key,)
                if purposes.isdisjoint(key.purposes) or any(
                    k.is_too_late(envelope.digest, received_at) for k in needed
                ):
                    continue
                if not any(k.revoked_at for k in needed) and not statement.revoked_in:
                    valid_signers.add(key.pk)
                statement.trust = Statement.Trust.VERIFIED if valid_signers else Statement.Trust.REVOKED
                if key.identity and key.pk in valid_signers:
                    break  # one signature must not count as two signers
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

    def why_not_keyless(self, envelope: dsse.Envelope) -> str:
        """Why no identity counts as the signer of a keyless bundle. Nothing for any other envelope."""
        if not (bundle := _as_keyless(envelope)) or not bundle.signer.issuer:
            return ""
        if named := self._named_by(bundle):
            return printable(f"It names the identity {named[0].name}. {self._problem(bundle, named[0])}")
        return printable(
            f"No trusted identity fits its certificate, which names {str(bundle.signer)[:LONGEST_SIGNER]}."
        )

    def why_unverified(self, envelope: dsse.Envelope, claims: Claims, *, is_new: bool) -> tuple[str, str] | None:
        """ALTERED or UNVERIFIED, with the reason in words. None if the envelope is verified."""
        signers, witness = self._signers(envelope)
        if witness and not signers:
            return UNVERIFIED, "The portal signed it for a CI job whose identity is not known here."
        if signers:
            lapse = _why_key_does_not_count(witness, envelope, None, is_new=is_new) if witness else ""
            reasons = [_why_key_does_not_count(key, envelope, claims, is_new=is_new) or lapse for key in signers]
            return (UNVERIFIED, reasons[0]) if all(reasons) else None
        if not envelope.signatures:
            return UNVERIFIED, "It has no signature."
        if dsse.has_doubled_signature(envelope, self.public_keys):
            return UNVERIFIED, dsse.DOUBLED_SIGNATURE
        if reason := self.why_not_keyless(envelope):
            return UNVERIFIED, reason
        for key in self._with_pem:
            if any(keyid.encode() in envelope.raw for keyid in (key.public.keyid, key.public.fingerprint)):
                reason = f"It names the key {key.name}, but its signature does not match. It changed after signing."
                return ALTERED, reason
        return (
            UNVERIFIED,
            "No trusted key signed these bytes. Its key is not trusted here, or it changed after signing.",
        )
