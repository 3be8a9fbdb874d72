"""`verify` with a trusted root and an identity."""

import base64
import json
import random
import sys
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from apeportal import cli
from apeportal.errors import Invalid
from evidence.formats import dsse, keyless
from evidence.formats.identities import read_identity
from evidence.formats.rekor_intoto import check_entry
from evidence.formats.values import sha256
from tests.private_sigstore import (
    ISSUER,
    REPOSITORY,
    THEN,
    USES,
    WORKFLOW,
    Sigstore,
    encoded,
    provenance,
    public_root,
    release,
)

SIGSTORE = Sigstore()
BUILT = provenance("a" * 64, "b" * 40)
SHARED = "https://github.com/acme/shared/.github/workflows/attest.yml"
HOUR = timedelta(hours=1)


@pytest.fixture
def verify(tmp_path, capsys):
    def run(bundle, *more, root=None, issuer=ISSUER, repository=REPOSITORY):
        (tmp_path / "bundle").write_bytes(bundle)
        (tmp_path / "root").write_bytes(SIGSTORE.root() if root is None else root)
        terms = ["--trusted-root", tmp_path / "root", "--issuer", issuer, "--source-repository", repository]
        status = cli.execute(list(map(str, ["verify", tmp_path / "bundle", *terms, *more])))
        return status, "".join(capsys.readouterr())

    return run


def refused(answer, cause, status=1):
    return answer[0] == status and cause in answer[1]


def edited(bundle, part, **changes):
    value = json.loads(bundle)
    value[part] |= changes
    return json.dumps(value).encode()


def test_a_timestamp_alone_serves_for_a_root_with_no_log(verify):
    status, output = verify(SIGSTORE.sign(BUILT), "--json")
    assert (status, json.loads(output)["verified"]) == (0, True)
    assert verify(SIGSTORE.sign(BUILT), repository="git@github.com:Acme/Orders.git")[0] == 0
    both = b"\n".join([json.dumps(json.loads(public_root())).encode(), SIGSTORE.root()])
    assert verify(SIGSTORE.sign(BUILT), root=both)[0] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"repository": f"{REPOSITORY}-fork"}, "another repository"),
        ({"repository": "https://github.com/acme/other", "calls": f"{REPOSITORY}/{WORKFLOW}@v1"}, "another repository"),
        ({"issuer": f"{ISSUER}/acme"}, "another issuer"),
        ({"stamped_at": THEN + HOUR}, "was not valid when it was signed"),
        ({"stamped_at": THEN - HOUR}, "was not valid when it was signed"),
        ({"clock": Sigstore()}, "No timestamp"),
        ({"use": USES.CLIENT_AUTH}, "not for signing code"),
    ],
)
def test_what_is_signed_wrongly_fails(verify, options, cause):
    assert refused(verify(SIGSTORE.sign(BUILT, **options)), cause)


def test_the_root_must_vouch_for_that_time(verify):
    bundle = SIGSTORE.sign(BUILT)
    assert refused(verify(bundle, root=Sigstore().root()), "No authority")
    assert refused(verify(bundle, root=SIGSTORE.root(fulcio_until=THEN - HOUR)), "No authority")
    assert refused(verify(bundle, root=SIGSTORE.root(clock_until=THEN - HOUR)), "No timestamp")
    assert verify(bundle, root=SIGSTORE.root(THEN + HOUR, THEN + HOUR))[0] == 0


def test_no_part_can_be_taken_from_another_bundle(verify):
    bundle = SIGSTORE.sign(BUILT)
    other = json.loads(SIGSTORE.sign(provenance("c" * 64, "b" * 40)))
    envelope, material = other["dsseEnvelope"], other["verificationMaterial"]
    assert refused(verify(edited(bundle, "dsseEnvelope", payload=envelope["payload"])), "does not match")
    assert refused(verify(edited(bundle, "dsseEnvelope", **envelope)), "does not match")
    stamps = material["timestampVerificationData"]
    assert refused(verify(edited(bundle, "verificationMaterial", timestampVerificationData=stamps)), "No timestamp")
    assert refused(verify(edited(bundle, "verificationMaterial", timestampVerificationData={})), "No timestamp")
    # An old signature with its timestamp must not date a new one.
    signatures = json.loads(bundle)["dsseEnvelope"]["signatures"] * 2
    assert refused(verify(edited(bundle, "dsseEnvelope", signatures=signatures)), "exactly one signature")
    assert refused(verify(json.dumps(envelope).encode()), "no certificate")
    assert verify(bundle + b"\n" + Sigstore().sign(BUILT))[0] == 1


@pytest.mark.parametrize(
    ("wanted", "ran", "status"),
    [
        (WORKFLOW, f"{WORKFLOW}@refs/heads/any", 0),
        (WORKFLOW, f"{WORKFLOW}.old.yml@refs/heads/main", 1),
        (WORKFLOW, f"{WORKFLOW}@x.yml@refs/heads/main", 1),
        (f"{WORKFLOW}@refs/heads/main", f"{WORKFLOW}@refs/heads/main", 0),
        (f"{WORKFLOW}@refs/heads/main", f"{WORKFLOW}@refs/heads/main@refs/heads/x", 1),
        (f"{WORKFLOW}@refs/tags/v*", f"{WORKFLOW}@refs/tags/v1.2", 0),
        (f"{WORKFLOW}@refs/tags/v*", f"{WORKFLOW}@refs/heads/v1.2", 1),
        (".gitlab-ci.yml", "/.gitlab-ci.yml@refs/heads/main", 0),
        (f"{REPOSITORY}/{WORKFLOW}", f"{WORKFLOW}@refs/heads/{'long' * 40}", 0),
        (SHARED, f"{WORKFLOW}@refs/heads/main", 0),
        (SHARED.replace("acme", "Acme"), f"{WORKFLOW}@refs/heads/main", 0),
        (SHARED.replace("attest", "Attest"), f"{WORKFLOW}@refs/heads/main", 1),
        (".github/workflows/attest.yml", f"{WORKFLOW}@refs/heads/main", 1),
    ],
)
def test_a_workflow(verify, wanted, ran, status):
    bundle = SIGSTORE.sign(BUILT, workflow=ran, calls=f"{SHARED}@{'c' * 40}")
    assert verify(bundle, "--workflow", wanted)[0] == status


def test_a_repositorys_id_and_an_environment(verify):
    for bundle in (SIGSTORE.sign(BUILT), SIGSTORE.sign_release(release("a" * 64, "b" * 40))):
        assert verify(bundle, "--repository-id", "42")[0] == 0
        assert refused(verify(bundle, "--repository-id", "4"), "another repository id")
        assert refused(verify(bundle, "--environment", "production"), "another environment")
    assert refused(verify(bundle, "--repository-id", "R_kg"), "forge's number", 2)


def test_a_certificate_from_before_2023_names_its_repository_in_another_way(verify):
    assert verify(SIGSTORE.sign_as_in_2022(BUILT), "--workflow", f"{REPOSITORY}/{WORKFLOW}")[0] == 0
    assert refused(verify(SIGSTORE.sign_as_in_2022(BUILT, "acme/other")), "another repository")


def test_a_newer_root_serves_beside_an_older_one_of_the_same_authority(verify):
    assert verify(SIGSTORE.sign(BUILT), root=SIGSTORE.root(clock_until=THEN - HOUR) + b"\n" + SIGSTORE.root())[0] == 0


def test_an_intoto_entry_must_be_about_this_very_envelope(corpus):
    """A real entry, called `intoto`: sigstore-python's checks of it pass, and the comparison is left."""
    raw = (corpus / "envelopes/bcr-github-provenance.intoto.jsonl").read_bytes()
    renamed = json.loads(raw)
    renamed["verificationMaterial"]["tlogEntries"][0]["kindVersion"] = {"kind": "intoto", "version": "0.0.2"}
    bundle = keyless.read_bundle(dsse.parse_envelope(json.dumps(renamed).encode()))
    assert "not of the kind intoto" in bundle.problem(keyless.read_roots(public_root()))

    def entry(bundle=bundle, payload=bundle.envelope.payload, signature=bundle.envelope.signatures[0]):
        pem = bundle.certificate.public_bytes(Encoding.PEM)
        signatures = [{"publicKey": encoded(pem), "sig": encoded(base64.b64encode(signature))}]
        logged = {"algorithm": "sha256", "value": sha256(payload)}
        content = {"envelope": {"signatures": signatures}, "payloadHash": logged}
        return json.dumps({"kind": "intoto", "apiVersion": "0.0.2", "spec": {"content": content}}).encode()

    check_entry(entry(), bundle.envelope, bundle.certificate)
    other = keyless.read_bundle(dsse.parse_envelope(SIGSTORE.sign(BUILT)))
    for wrong in (entry(other), entry(payload=b"{}"), entry(signature=b"other")):
        with pytest.raises(Invalid, match="something else"):
            check_entry(wrong, bundle.envelope, bundle.certificate)


def test_github_signs_only_releases_and_each_for_its_repository(verify):
    bundle = SIGSTORE.sign_release(released := release("a" * 64, "b" * 40))
    assert verify(bundle)[0] == 0
    assert verify(bundle, issuer="https://dotcom.releases.github.com")[0] == 0
    assert refused(verify(bundle, issuer="https://gitlab.com"), "another issuer")
    assert refused(verify(bundle, "--workflow", WORKFLOW), "another workflow")
    assert refused(verify(bundle, repository="github.com/acme/other"), "another repository")
    assert refused(verify(SIGSTORE.sign_release(BUILT)), "another repository")
    posing = SIGSTORE.sign(released, "https://github.com/acme/other", calls="https://dotcom.releases.github.com")
    assert refused(verify(posing), "another repository")


def test_a_real_bundle_needs_its_log_entry(verify, corpus):
    bundle = (corpus / "envelopes/bcr-github-provenance.intoto.jsonl").read_bytes()
    terms = {"root": public_root(), "repository": "https://github.com/aspect-build/rules_lint"}
    assert verify(bundle, "--workflow", ".github/workflows/release.yml", **terms)[0] == 0
    assert refused(verify(bundle, root=public_root()), "another repository")
    assert refused(verify(edited(bundle, "verificationMaterial", tlogEntries=[]), **terms), "no entry")
    [entry] = json.loads(bundle)["verificationMaterial"]["tlogEntries"]
    for wrong in ({}, entry | {"integratedTime": str(int(entry["integratedTime"]) + 1)}):
        assert refused(verify(edited(bundle, "verificationMaterial", tlogEntries=[wrong]), **terms), "refuse it")


def test_a_damaged_certificate_or_timestamp_is_refused_in_words():
    chance = random.Random(1)
    bundle = SIGSTORE.sign(BUILT)
    material = json.loads(bundle)["verificationMaterial"]
    certificate = material["certificate"]["rawBytes"]
    stamp = material["timestampVerificationData"]["rfc3161Timestamps"][0]["signedTimestamp"]
    roots, identity = keyless.read_roots(SIGSTORE.root()), read_identity(ISSUER, REPOSITORY)
    passed = []
    for part in [certificate, stamp] * 300:
        data = bytearray(base64.b64decode(part))  # it ends with its signature
        data[chance.randrange(len(data) - 80)] ^= 1 << chance.randrange(8)
        try:
            damaged = dsse.parse_envelope(bundle.replace(part.encode(), encoded(data).encode()))
            keyless.verify_bundle(damaged, roots, identity)
        except Invalid:
            continue
        passed.append(part)
    # A few bytes of a timestamp's wrapping are neither signed nor used.
    assert certificate not in passed
    assert len(passed) < 30


def test_wrong_options_cannot_run(verify, monkeypatch):
    bundle = SIGSTORE.sign(BUILT)
    for root in (b"", b"[]", bundle):
        assert refused(verify(bundle, root=root), "not a Sigstore trusted root", 2)
    assert refused(verify(bundle, root=SIGSTORE.root(certificateAuthorities=[])), "cannot be read", 2)
    assert refused(verify(bundle, repository="github.com/acme"), "one whole repository", 2)
    assert refused(verify(bundle, issuer="github"), "is an address", 2)
    assert refused(verify(bundle, "--workflow", f"{WORKFLOW}@main"), "whole ref", 2)
    assert refused(verify(bundle, "--workflow", ""), "cannot be empty", 2)
    assert refused(verify(bundle, "--key", "ci.pub"), "either --key", 2)
    assert refused(verify(bundle, "--nonce", "1"), "receipt chain", 2)
    monkeypatch.setitem(sys.modules, "sigstore", None)
    assert refused(verify(bundle, root=Sigstore().root()), "apeportal-collector[keyless]", 2)
