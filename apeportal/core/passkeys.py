"""Checking what a passkey signed. It needs no database, since `verify` does it too."""

from typing import Any

from apeportal.errors import Invalid


def check_assertion(proof: dict[str, Any], challenge: bytes) -> bytes:
    """`proof` has the `rpId`, the passkey's `credentialData` and its `assertion`. Returns its COSE public key."""
    from fido2 import cbor  # slow to load, and most commands need none of it
    from fido2.server import Fido2Server
    from fido2.utils import websafe_decode, websafe_encode
    from fido2.webauthn import AttestedCredentialData, PublicKeyCredentialRpEntity

    try:
        passkey = AttestedCredentialData(websafe_decode(proof["credentialData"]))
        state = {"challenge": websafe_encode(challenge), "user_verification": "required"}
        server = Fido2Server(PublicKeyCredentialRpEntity(name="apeportal", id=proof["rpId"]))
        server.authenticate_complete(state, [passkey], proof["assertion"])
    except Exception as error:  # fido2 lets whatever its parsers raise escape
        raise Invalid(f"The passkey's assertion does not hold: {str(error)[:200]}") from None
    return cbor.encode(passkey.public_key)
