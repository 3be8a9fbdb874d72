"""Whether a statement counts: a trusted key signed it, for that kind of evidence, before the key was retired."""

from collections.abc import Iterable
from datetime import datetime

from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from evidence.formats.statements import PORTAL_PREFIX, Claims, EvidenceKind
from evidence.records.models import Envelope, Purpose, Statement, TrustedKey


def purposes_for(statement: Statement | Claims) -> set[str]:
    if statement.kind in (EvidenceKind.PROCESS, EvidenceKind.ALIGNMENT, EvidenceKind.SIGN_OFF):
        return {statement.kind}
    if statement.predicate_type.startswith(f"{PORTAL_PREFIX}receipt"):
        return {Purpose.RECEIPT}
    if statement.predicate_type.startswith(PORTAL_PREFIX):
        return {Purpose.PORTAL}
    return {Purpose.PROCESS, Purpose.PORTAL}


class Keyring:
    def __init__(self, workspace: Workspace) -> None:
        self.keys = list(TrustedKey.objects.of(workspace))

    def signers(self, envelope: dsse.Envelope) -> list[TrustedKey]:
        signers = envelope.signers({key: key.public for key in self.keys})
        if signers and signers[0] is not self.keys[0]:
            self.keys.sort(key=lambda key: key not in signers)  # the next envelope is likely by the same key
        return signers

    def judge(self, statement: Statement, envelopes: Iterable[tuple[dsse.Envelope, datetime]]) -> None:
        """Adds what these envelopes, with their times of arrival, do for the statement's standing."""
        signers, valid_signers, purposes = set(statement.signers), set(statement.valid_signers), purposes_for(statement)
        for envelope, received_at in envelopes:
            known = self.signers(envelope)
            statement.has_unknown_signer |= len(known) < len(envelope.signatures)
            for key in known:
                signers.add(key.pk)
                if purposes.isdisjoint(key.purposes) or (key.retired_at and received_at > key.retired_at):
                    continue
                if not key.revoked_at:
                    valid_signers.add(key.pk)
                statement.trust = Statement.Trust.VERIFIED if valid_signers else Statement.Trust.REVOKED
        statement.signers, statement.valid_signers = sorted(signers), sorted(valid_signers)

    def judge_alone(self, envelope: Envelope) -> Statement:
        """Its statement, unsaved, as if no other envelope carried it. Anyone can wrap a verified payload anew."""
        alone = Statement(kind=envelope.statement.kind, predicate_type=envelope.statement.predicate_type)
        self.judge(alone, [(dsse.parse_envelope(bytes(envelope.body)), envelope.received_at)])
        return alone
