"""Files that an import took, but that will not do what their sender expects. Each comes with its cause."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from apeportal.text import storable
from apeportal.workspaces.models import Workspace
from evidence.records.copies import VANISHED, stand_ins
from evidence.records.examining import Evidence, Examined
from evidence.records.models import Log, Origin, TrustedKey
from evidence.records.standing import Keyring, purposes_for

ALTERED, UNVERIFIED = "altered", "unverified"


@dataclass(frozen=True, order=True)
class Doubt:
    """Altered files sort first."""

    status: str
    source: str
    reason: str


def _why_key_does_not_count(key: TrustedKey, item: Evidence, *, is_new: bool) -> str:
    if key.revoked_at:
        return f"It is signed by the key {key.name}, which is revoked."
    if key.retired_at and is_new:
        return f"It is signed by the key {key.name}, which was retired before it arrived."
    if purposes_for(item.claims).isdisjoint(key.purposes):
        return f"It is signed by the key {key.name}, which is not trusted for this kind of evidence."
    return ""


def _cause(keyring: Keyring, item: Evidence, *, is_new: bool) -> tuple[str, str] | None:
    if signers := keyring.signers(item.envelope):
        reasons = [_why_key_does_not_count(key, item, is_new=is_new) for key in signers]
        return (UNVERIFIED, reasons[0]) if all(reasons) else None
    if not item.envelope.signatures:
        return UNVERIFIED, "It has no signature."
    for key in keyring.keys:
        if any(keyid.encode() in item.envelope.raw for keyid in (key.public.keyid, key.public.fingerprint)):
            return ALTERED, f"It names the key {key.name}, but its signature does not match. It changed after signing."
    return UNVERIFIED, "No trusted key signed these bytes. Its key is not trusted here, or it changed after signing."


def doubtful_envelopes(workspace: Workspace, files: Sequence[Examined], new: Collection[str]) -> Iterator[Doubt]:
    """`new` has the digests of the envelopes that had not arrived before."""
    if not any(file.evidence for file in files):
        return
    keyring = Keyring(workspace)
    for file in files:
        for number, item in enumerate(file.evidence, 1):
            if cause := _cause(keyring, item, is_new=item.envelope.digest in new):
                status, reason = cause
                which = f"Envelope {number}: " if len(file.evidence) > 1 else ""
                yield Doubt(status, storable(file.entry.path), which + reason)


def altered_logs(origin: Origin, paths: Collection[str]) -> Iterator[Doubt]:
    """Those of the origin's files that stand in the place of a log which evidence cites with other bytes."""
    altered = Log.objects.of(origin.workspace).filter(state=Log.State.ALTERED)
    digests = dict(altered.values_list("pk", "digest"))
    for log_id, copies in stand_ins(origin.workspace, altered).items() if digests else ():
        reason = (
            f"Evidence cites log {digests[log_id][:10]} by this name, but these are other bytes. Send the original."
        )
        for path in {copy.path for copy in copies if copy.origin_id == origin.pk and copy.stamp != VANISHED}:
            if path in paths:
                yield Doubt(ALTERED, path, reason)
