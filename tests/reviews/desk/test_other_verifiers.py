import base64
import json
import subprocess

import jsonschema
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

from evidence.formats.statements import SIGN_OFF
from evidence.formats.values import sha256
from evidence.records.keys import own_key
from reviews.gate.summaries import VERIFICATION_SUMMARY
from tests.programs import program
from tests.reviews.desk_support import REPOSITORY, SIGN_OFF_SCHEMA, Reviewer, always, use_policy


def verified(portal, file, predicate_type):
    """The statement, once cosign, securesystemslib and `verify` have all accepted it."""
    own, key = own_key(portal.workspace), file.with_suffix(".pub")
    key.write_text(own.pem)
    options = ["--insecure-ignore-tlog", "--new-bundle-format=false", "--check-claims=false", "--type", predicate_type]
    subprocess.run(
        [program("cosign"), "verify-blob-attestation", "--key", key, "--signature", file, *options], check=True
    )
    public = SSlibKey.from_crypto(load_pem_public_key(own.pem.encode()), keyid=own.public.keyid)
    assert Envelope.from_dict(json.loads(file.read_bytes())).verify([public], 1)
    assert portal.command("verify", file, "--key", key)["verified"]
    return json.loads(base64.b64decode(json.loads(file.read_bytes())["payload"]))


def test_stock_tools_verify_a_sign_off_and_it_fits_its_schema(portal, tmp_path):
    commit = portal.commit(reviewers=None)
    (file := tmp_path / "sign-off.json").write_bytes(Reviewer(portal).decide(commit))
    statement = verified(portal, file, SIGN_OFF)
    assert statement["subject"][0]["digest"] == {"gitCommit": commit}
    jsonschema.validate(statement["predicate"], SIGN_OFF_SCHEMA)
    (checked,) = portal.command("verify", file, "--key", file.with_suffix(".pub"))["envelopes"]
    assert "only the envelope's key vouches" in checked["sign_off"]["summary"]


def test_a_summary_says_passed_only_for_a_real_pass(portal, tmp_path):
    use_policy(portal, always(), observe=["git.example.com/labs/*"])
    commit, file = portal.commit(), tmp_path / "summary.json"
    for subject, repository in ((commit, REPOSITORY), (commit, "git.example.com/labs/new"), ("f" * 40, "")):
        envelope = portal.api("collector").get(f"gate/{subject}/summary/", {"repository": repository}).json()
        assert json.loads(base64.b64decode(envelope["payload"]))["predicate"]["verificationResult"] == "FAILED"
    sign_off = Reviewer(portal).decide(commit, repository=REPOSITORY)
    portal.command("gate", commit, "--repository", REPOSITORY, "--summary", file)
    summary = verified(portal, file, VERIFICATION_SUMMARY)["predicate"]
    assert (summary["verificationResult"], summary["resourceUri"]) == ("PASSED", f"git+https://{REPOSITORY}@{commit}")
    assert summary["policy"]["digest"]["sha256"] == portal.command("policy", "export")["digest"]
    rests_on = {sha256(envelope) for envelope in (sign_off, *portal.producer.files.values())}
    assert {entry["digest"]["sha256"] for entry in summary["inputAttestations"]} == rests_on
