"""Places for a key that the portal never sees: SoftHSM, and a stand-in for AWS KMS."""

import base64
import json
import threading

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from evidence.formats.keys import PrivateKey

SOFTHSM = "/usr/lib/softhsm/libsofthsm2.so"


class FakeKms:
    """GetPublicKey and Sign, from AWS's API reference. Each name gets a P-256 key on first use.

    It refuses while `is_down`, and stalls while `running` is clear.
    """

    def __init__(self):
        self.keys, self.is_down, self.running = {}, False, threading.Event()
        self.running.set()

    def __call__(self, request):
        asked = json.loads(request.body)
        self.running.wait()
        if self.is_down:
            return 400, {"__type": "DisabledException", "message": f"{asked['KeyId']} is disabled."}
        key = self.keys.setdefault(asked["KeyId"], PrivateKey.generate())
        if request.headers["X-Amz-Target"] == "TrentService.GetPublicKey":
            der = key.public.key.public_bytes(
                serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
            )
            return 200, {"PublicKey": base64.b64encode(der).decode(), "SigningAlgorithms": ["ECDSA_SHA_256"]}
        assert (asked["MessageType"], asked["SigningAlgorithm"]) == ("DIGEST", "ECDSA_SHA_256")
        signature = key.key.sign(base64.b64decode(asked["Message"]), ec.ECDSA(utils.Prehashed(hashes.SHA256())))
        return 200, {"Signature": base64.b64encode(signature).decode()}
