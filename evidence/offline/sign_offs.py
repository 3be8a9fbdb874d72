"""What a passkey signs in a sign-off, and checking that it did."""

import hashlib
from collections.abc import Iterable

from apeportal import passkeys
from apeportal.errors import Invalid
from evidence.formats.statements import Claims
from evidence.formats.values import Json, canonical, items, mapping, sha256, text

# Not `previous`: a second reviewer may sign while the first one's device is asking.
DEVICE_SIGNED = ("workspace", "review", "reviewer", "time", "decision", "reason", "basis", "nonce")


def content_digest(subject: dict[str, str], predicate: Json) -> str:
    return sha256(canonical({name: predicate.get(name) for name in DEVICE_SIGNED} | {"subject": subject}))


def challenge(contents: Iterable[str]) -> bytes:
    """Of one content digest or, for reviews decided together, several."""
    return hashlib.sha256("\n".join(["apeportal sign-off v1", *sorted(contents)]).encode()).digest()


def check_assertion(credential: Json) -> str:
    """Returns the sha256 of the passkey's COSE public key."""
    return sha256(passkeys.check_assertion(credential, challenge(map(text, items(credential.get("contents"))))))


def describe_sign_off(claims: Claims) -> Json:
    predicate, passkey = claims.predicate, None
    credential, reviewer = mapping(predicate.get("credential")), mapping(predicate.get("reviewer"))
    vouched = "No passkey was used, so only the envelope's key vouches for that."
    if credential.get("type") == "passkey":
        contents = items(credential.get("contents"))
        if not claims.subjects or any(content_digest(s.digests, predicate) not in contents for s in claims.subjects):
            raise Invalid("The passkey signed something other than this sign-off.")
        passkey = check_assertion(credential)
        vouched = (
            f"Their passkey {passkey[:16]} for {text(credential['rpId'])} signed this content, and verified its user."
        )
    decision, time = text(predicate.get("decision")), text(predicate.get("time"))
    who = f"{text(reviewer.get('name'))} <{text(reviewer.get('email'))}>"
    summary = f"{who} decided {decision!r} at {time}. {vouched}"
    return {"reviewer": reviewer, "decision": decision, "time": time, "passkey": passkey, "summary": summary}
