import base64
import dataclasses
import json

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from hypothesis import given
from hypothesis import strategies as st

from apeportal import cli
from apeportal.errors import Invalid
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey, PublicKey

PAYLOAD = b'{"note": "???>>>~~~ differs between the two base64 alphabets"}'
MESSAGE = dsse.pre_authentication_encoding(dsse.IN_TOTO, PAYLOAD)
RSA = rsa.generate_private_key(65537, 2048)
KEY = PrivateKey.generate()


def ecdsa(curve, digest, raw):
    key = ec.generate_private_key(curve)
    signature = key.sign(MESSAGE, ec.ECDSA(digest))
    size = (curve.key_size + 7) // 8
    return key, b"".join(n.to_bytes(size) for n in decode_dss_signature(signature)) if raw else signature


def signed():
    yield (key := ed25519.Ed25519PrivateKey.generate()), key.sign(MESSAGE)
    for curve, digest in (ec.SECP256R1, hashes.SHA256), (ec.SECP384R1, hashes.SHA384), (ec.SECP521R1, hashes.SHA512):
        yield from (ecdsa(curve(), used(), raw) for used in (digest, hashes.SHA256) for raw in (False, True))
    pss = [padding.PSS(padding.MGF1(hashes.SHA256()), salt) for salt in (32, padding.PSS.MAX_LENGTH)]
    yield from ((RSA, RSA.sign(MESSAGE, scheme, hashes.SHA256())) for scheme in (padding.PKCS1v15(), *pss))


@pytest.mark.parametrize("encode", [base64.b64encode, lambda data: base64.urlsafe_b64encode(data).rstrip(b"=")])
def test_every_scheme_verifies_and_only_for_its_own_key(encode):
    for key, signature in signed():
        signatures = [{"sig": "bm90IGl0"}, {"keyid": "anything", "sig": encode(signature).decode()}]
        raw = json.dumps({"payloadType": dsse.IN_TOTO, "payload": encode(PAYLOAD).decode(), "signatures": signatures})
        keys = {"stranger": KEY.public, "signer": PublicKey(key.public_key())}
        assert dsse.parse_envelope(raw.encode()).signers(keys) == ["signer"]


@given(st.data())
def test_no_changed_payload_verifies(data):
    envelope = dsse.parse_envelope(dsse.sign({"result": "FAILED"}, KEY))
    changed = bytearray(envelope.payload)
    changed[data.draw(st.integers(0, len(changed) - 1))] ^= data.draw(st.integers(1, 255))
    assert envelope.signers({"key": KEY.public}) == ["key"]
    assert dataclasses.replace(envelope, payload=bytes(changed)).signers({"key": KEY.public}) == []


@pytest.mark.parametrize(
    ("pem", "cause"),
    [
        (KEY.pem, "private key"),
        (b"ssh-ed25519 AAAA", "OpenSSH"),
        (KEY.public.pem.encode("utf-16"), "UTF-16"),
        (b"-----BEGIN CERTIFICATE-----", "certificate"),
        (b"\x30\x59", "not a PEM public key"),
    ],
)
def test_a_wrong_key_file_is_named(pem, cause):
    with pytest.raises(Invalid, match=cause):
        PublicKey.from_pem(pem)


def verify(file, *keys):
    return cli.execute(["verify", str(file), *(f"--key={key}" for key in keys)])


def test_the_corpus_gets_its_expected_verdicts(corpus):
    folder = corpus / "envelopes"
    for entry in json.loads((folder / "manifest.json").read_bytes())["envelopes"]:
        status = verify(folder / entry["file"], *(folder / key for key in entry["key_files"]))
        assert status == {"valid": 0, "invalid": 1}[entry["expected"]], entry["file"]


def test_envelopes_from_real_clients_verify(corpus):
    cosign, jfrog = corpus / "clients/cosign", corpus / "clients/jfrog"
    pairs = [(file, cosign / "cosign.pub") for kind in ("dsse", "sigstore") for file in cosign.glob(f"*.{kind}.json")]
    pairs += [(file, jfrog / file.name.replace("dsse.json", "pub")) for file in jfrog.glob("*.dsse.json")]
    assert [verify(*pair) for pair in pairs] == [0] * 9
    assert verify(cosign / "ape.dsse.json", jfrog / "ecdsa.pub") == 1
