"""Checking envelopes against given keys or an identity, and the passkey's signature in a sign-off."""

import hashlib
from collections.abc import Callable, Iterable

from apeportal.core import passkeys
from apeportal.core.text import printable
from apeportal.errors import Invalid
from evidence.formats.dsse import (
    DOUBLED_SIGNATURE,
    Envelope,
    envelope_member,
    envelope_records,
    has_doubled_signature,
    read_envelope,
)
from evidence.formats.json_records import Record, read_records
from evidence.formats.keys import PublicKey
from evidence.formats.statements import EXCEPTION, Claims, EvidenceKind, read_claims
from evidence.formats.values import Json, canonical, items, mapping, sha256, text

# Not `previous`: a second reviewer may sign while the first one's device is asking.
DEVICE_SIGNED = ("workspace", "review", "reviewer", "time", "decision", "reason", "basis", "nonce")


def content_digest(subject: dict[str, str], predicate: Json) -> str:
    """The digest of the parts of a sign-off that the reviewer's device signs."""
    return sha256(canonical({name: predicate.get(name) for name in DEVICE_SIGNED} | {"subject": subject}))


def challenge(contents: Iterable[str]) -> bytes:
    """What a passkey is asked to sign: one content digest or, for reviews decided together, several."""
    return hashlib.sha256("\n".join(["apeportal sign-off v1", *sorted(contents)]).encode()).digest()


def check_assertion(credential: Json) -> str:
    """Checks a passkey's signature, and returns the sha256 of the passkey's COSE public key."""
    return sha256(passkeys.check_assertion(credential, challenge(map(text, items(credential.get("contents"))))))


def describe_sign_off(claims: Claims) -> Json:
    """Says who decided what. If they used a passkey, it must have signed exactly this sign-off."""
    predicate = claims.predicate
    passkey = None
    credential = mapping(predicate.get("credential"))
    reviewer = mapping(predicate.get("reviewer"))
    vouched = "No passkey was used, so only the envelope's key vouches for that."
    if credential.get("type") == "passkey":
        contents = items(credential.get("contents"))
        if not claims.subjects or any(content_digest(s.digests, predicate) not in contents for s in claims.subjects):
            raise Invalid("The passkey signed something other than this sign-off.")
        passkey = check_assertion(credential)
        vouched = (
            f"Their passkey {passkey[:16]} for {text(credential['rpId'])} signed this content, and verified its user."
        )
    decision = text(predicate.get("decision"))
    time = text(predicate.get("time"))
    who = f"{text(reviewer.get('name'))} <{text(reviewer.get('email'))}>"
    summary = f"{who} decided {decision!r} at {time}. {vouched}"
    return {"reviewer": reviewer, "decision": decision, "time": time, "passkey": passkey, "summary": summary}


# Names who signed an envelope, or raises `Invalid` with the reason why nobody who counts did.
SignerCheck = Callable[[Envelope], list[str]]


def signed_by_keys(keys: dict[str, PublicKey], envelope: Envelope) -> list[str]:
    if signers := envelope.signers(keys):
        return signers
    if has_doubled_signature(envelope, keys.values()):
        raise Invalid(DOUBLED_SIGNATURE)
    raise Invalid("None of the given keys signed it.")


def _check(record: Record, signed_by: SignerCheck) -> Json:
    try:
        envelope = read_envelope(record)
    except Invalid as error:
        return {"verified": False, "reason": f"Line {record.line}: {error}"}
    claims = read_claims(envelope.payload_type, envelope.payload)
    try:
        signers = signed_by(envelope)
        reason = f"Signed by {', '.join(signers)}."
        if job := envelope.ci_job:
            reason += printable(f" It says that it was signed for a CI job in {text(job.get('repository'))[:300]}.")
    except Invalid as error:
        signers, reason = [], str(error)
    check: Json = {
        "verified": bool(signers),
        "reason": reason,
        "digest": envelope.digest,
        "signers": signers,
        "kind": claims.kind,
        "predicate_type": claims.predicate_type,
        "subjects": [subject.digests for subject in claims.subjects],
        "notes": claims.notes,
    }
    if signers and (claims.kind == EvidenceKind.SIGN_OFF or claims.predicate_type == EXCEPTION):
        try:
            check["sign_off"] = describe_sign_off(claims)
        except Invalid as error:
            check |= {"verified": False, "reason": f"{check['reason']} {error}"}
    return check


def check_envelopes(data: bytes, signed_by: SignerCheck) -> list[Json]:
    """One result for each record of the file. A file with no envelope at all is refused."""
    records = envelope_records(read_records(data))
    if not any(envelope_member(record.value) for record in records):
        read_envelope(records[0] if len(records) == 1 else Record(None, data, 1))  # raises, with the cause
    return [_check(record, signed_by) for record in records]
