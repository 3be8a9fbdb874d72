"""The workspace's key in an HSM or a KMS. Signing under the write lock raises, so each act here also checks that."""

import contextlib
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from apeportal.trail.models import Entry
from evidence.formats.dsse import parse_envelope
from evidence.formats.keys import PrivateKey, PublicKey
from evidence.records import remote_keys
from evidence.records.keys import own_key, rotate_own_key, sign_evidence
from evidence.records.models import Envelope, Statement, TrustedKey
from evidence.runtime.executions import finish_leftovers
from evidence.runtime.models import Execution
from reviews.gate.models import SignOff
from reviews.retention.erasure.tasks import follow_up
from reviews.retention.models import Deletion
from tests.evidence.runtime.runtime import Runtime, event
from tests.fakes import serving
from tests.programs import program
from tests.reviews.desk_support import Reviewer, always, use_policy
from tests.reviews.retention.officers import NAME, Officers, mentioning, predicate, state
from tests.signers import SOFTHSM, FakeKms

URI = "awskms:alias/portal"


@pytest.fixture
def kms(portal, monkeypatch):
    with serving(fake := FakeKms()) as host:
        dummy = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "DEFAULT_REGION": "eu-west-1"}
        files = {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
        for name, value in (dummy | files | {"ENDPOINT_URL": f"http://{host}"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
        portal.command("trust", "rotate", "--signer", URI)
        yield fake
        fake.running.set()


def exported(portal):
    return PublicKey.from_pem(portal.command("trust", "export")["pem"].encode())


def test_everything_is_signed_in_softhsm_and_outlives_a_restore(portal, tmp_path, monkeypatch):
    (config := tmp_path / "softhsm2.conf").write_text(f"directories.tokendir = {tmp_path / 'tokens'}\n")
    (tmp_path / "tokens").mkdir()
    for name, value in {"SOFTHSM2_CONF": config, "PYKCS11LIB": SOFTHSM, "APEPORTAL_HSM_PIN": "1234"}.items():
        monkeypatch.setenv(name, str(value))
    (pem := tmp_path / "key.pem").write_bytes((key := PrivateKey.generate()).pem)
    for words in (["--init-token", "--free", "--so-pin", "5678"], ["--import", pem, "--token", "portal", "--id", "07"]):
        command = [program("softhsm2-util"), *words, "--label", "portal", "--pin", "1234"]
        subprocess.run(command, check=True, capture_output=True)
    use_policy(portal, always())
    reviewer = Reviewer(portal)
    reviewer.decide(earlier := portal.commit())

    with monkeypatch.context() as shell:
        shell.setenv("APEPORTAL_HSM_PIN", "0000")
        assert "PinIncorrect" in portal.command("trust", "rotate", "--signer", "hsm:7", status=2)["error"]
    assert "could not find" in portal.command("trust", "rotate", "--signer", "hsm:8", status=2)["error"]
    portal.command("trust", "rotate", "--signer", "hsm:7?label=portal")
    assert exported(portal).fingerprint == key.public.fingerprint
    assert not TrustedKey.objects.exclude(secret=None).exists()
    assert "Kept in hsm:7?label=portal" in portal.pages("admin").get("/keys/").text
    portal.command("backup", tmp_path / "backup")

    first = Envelope.objects.latest("pk").pk
    reviewer.decide(later := portal.commit(redacted := mentioning(), erased := mentioning(401)))
    Runtime(portal).report()
    officers = Officers(portal)
    officers.choose(number := officers.propose(mentions=[NAME]), choices={redacted.digest: "redact"})
    assert officers.approve(number)["state"] == "done"
    assert officers.erase(mentions=["Nobody At All"])["receipt"]
    portal.command("trail", "checkpoint")
    issued = Envelope.objects.filter(issued=True, pk__gt=first)
    assert len({one.statement.predicate_type for one in issued}) == 5
    assert all(parse_envelope(bytes(one.body)).signers({"hsm": key.public}) for one in issued)
    assert (portal.gate(earlier)[0], portal.gate(later)[0]) == ("pass", "pass")
    (public := tmp_path / "portal.pub").write_text(key.public.pem)
    portal.command("gate", later, "--summary", summary := tmp_path / "summary.json")
    portal.command("report", "subject", later, "--out", report := tmp_path / "report.zip")
    assert all(portal.command("verify", file, "--key", public)["verified"] for file in (summary, report))
    own = own_key(portal.workspace)
    remote = remote_keys.RemoteKey(public=own.public, **own.signer)
    with ThreadPoolExecutor(4) as threads:  # PKCS#11 refuses a second login
        assert len(set(threads.map(remote.sign, [b"at once"] * 12))) == 12

    portal.command("restore", tmp_path / "backup", "--replace")
    portal.command("trail", "accept-break", "--reason", "Restored.")
    assert (state(erased), exported(portal).fingerprint) == ("erased", key.public.fingerprint)
    assert portal.command("audit")["problems"] == []


def test_while_the_signer_fails_nothing_is_half_done_and_afterwards_nothing_is_lost(portal, kms, tmp_path):
    use_policy(portal, always())
    reviewer, runtime, officers = Reviewer(portal), Runtime(portal), Officers(portal)
    review = reviewer.review_of(commit := portal.commit())
    portal.commit(erased := mentioning())
    runtime.send(execution := runtime.start(), event(1))
    number = officers.propose(erased)

    kms.is_down = True
    refusal = reviewer.sign(review)
    assert (refusal.status_code, "is disabled" in refusal.text, SignOff.objects.count()) == (503, True, 0)
    assert runtime.complete(execution).status_code == 503
    assert (officers.approve(number)["state"], state(erased)) == ("incomplete", "erased")
    assert URI in portal.command("trail", "checkpoint", status=2)["error"]
    assert not Entry.objects.filter(action="trail.checkpoint").exists()
    assert URI in portal.command("report", "subject", commit, "--out", tmp_path / "report.zip", status=2)["error"]
    [problem] = portal.command("audit", status=1)["problems"]
    assert URI in problem
    assert portal.gate(commit)[0] == "escalate"
    assert not Envelope.objects.filter(issued=True).exists()

    kms.is_down = False
    assert reviewer.sign(review).status_code == 201
    finish_leftovers(portal.workspace)
    follow_up(portal.workspace)
    assert Execution.objects.get().envelope.statement.verified
    done = officers.read(number)
    assert (done["state"], predicate(done["receipt"])["logs"][0]["sha256"]) == ("done", erased.digest)
    assert portal.command("audit")["problems"] == []


def test_a_restore_deletes_again_without_the_signer_and_the_record_follows(portal, kms, tmp_path):
    portal.commit(erased := mentioning())
    portal.command("backup", tmp_path / "backup")
    kms.is_down = True
    Officers(portal).erase(erased)
    portal.command("restore", tmp_path / "backup", "--replace")
    assert (state(erased), Deletion.objects.get().record) == ("erased", None)
    kms.is_down = False
    follow_up(portal.workspace)
    assert Deletion.objects.get().record.statement.verified


def test_a_backup_from_before_the_switch_does_not_bring_the_earlier_key_back(portal, kms, tmp_path):
    def restore():
        kms.is_down = True
        portal.command("restore", tmp_path / "backup", "--replace")
        kms.is_down = False

    portal.command("trust", "rotate", "--local")
    local = exported(portal)
    portal.commit(erased := mentioning())
    portal.command("backup", tmp_path / "backup")
    restore()
    assert exported(portal).pem == local.pem

    remote = portal.command("trust", "rotate", "--signer", "awskms:alias/next")
    Officers(portal).erase(erased)
    restore()
    assert exported(portal).pem == remote["pem"]
    assert not TrustedKey.objects.exclude(secret=None).exists()
    assert Deletion.objects.get().record.statement.verified
    assert portal.command("audit")["problems"] == []

    portal.command("trust", "revoke", remote["name"])
    portal.command("restore", tmp_path / "backup", "--replace")
    assert "was withdrawn" in portal.command("trust", "export", status=2)["error"]


def test_a_signer_that_stalls_is_given_up_on_and_not_asked_again_until_it_answers(portal, kms, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(remote_keys, "SECONDS", 0.1)
        kms.running.clear()
        assert "did not answer" in portal.command("trail", "checkpoint", status=2)["error"]
    stalled = remote_keys._lines["awskms"].overdue
    assert "did not answer" in portal.command("trail", "checkpoint", status=2)["error"]
    assert remote_keys._lines["awskms"].overdue is stalled
    assert portal.gate(portal.commit()) == ("pass", [])
    kms.running.set()
    stalled.result(60)
    portal.command("trail", "checkpoint")


def test_switching_keys(portal, kms):
    def refused(*words, portal=portal):
        return portal.command("trust", "rotate", *words, status=2)["error"]

    first = exported(portal)
    portal.command("trail", "checkpoint")
    assert "--signer or --local" in refused()
    for uri in ("", "file2:/etc/hostname", "hsm:x", "awskms:", "azurekms://example.com/keys/a", "hv://[x"):
        assert "A signer is" in refused("--signer", uri)
    assert "another workspace's" in refused("--signer", URI, portal=portal.another_workspace())

    kms.keys["alias/moved"], kms.keys["alias/portal"] = kms.keys["alias/portal"], PrivateKey.generate()
    assert "another key" in portal.command("trail", "checkpoint", status=2)["error"]
    assert portal.command("trust", "rotate", "--signer", "awskms:alias/moved")["pem"] == first.pem
    second = portal.command("trust", "rotate", "--signer", URI)
    assert "is retired" in refused("--signer", "awskms:alias/moved")

    portal.command("trust", "revoke", second["name"])
    assert "was withdrawn" in portal.command("trust", "export", status=2)["error"]
    assert "no signing key" in portal.pages("admin").get("/keys/").text.lower()
    portal.command("trust", "rotate", "--local")
    portal.command("trail", "checkpoint")
    assert [statement.verified for statement in Statement.objects.all()] == [True, True]


@contextlib.contextmanager
def after_signing(module, act):
    """Runs `act` once, between the next signature and the write lock."""
    with pytest.MonkeyPatch.context() as patch:

        def sign(*arguments):
            patch.undo()
            signed = sign_evidence(*arguments)
            act()
            return signed

        patch.setattr(f"{module}.sign_evidence", sign)
        yield


def test_what_changes_while_a_sign_off_is_signed(portal):
    use_policy(portal, always(reviewers=2))
    ada, bo = Reviewer(portal, "ada"), Reviewer(portal, "bo")
    review = ada.review_of(commit := portal.commit())
    with after_signing("reviews.desk.signing", lambda: rotate_own_key(portal.operator)):
        assert ada.sign(review).status_code == 503
    with after_signing("reviews.desk.signing", lambda: portal.commit(commit=commit)):
        assert ada.sign(review).status_code == 409
    assert not SignOff.objects.exists()
    with after_signing("reviews.desk.signing", lambda: bo.decide(commit)):
        ours = parse_envelope(ada.decide(commit))
    theirs = SignOff.objects.get(reviewer__username="bo").envelope.statement
    assert json.loads(ours.payload)["predicate"]["previous"] == theirs.digest
    assert portal.gate(commit)[0] == "pass"


def test_two_workers_store_one_record_of_a_deletion(portal):
    portal.commit(erased := mentioning())
    Officers(portal).erase(erased)
    Deletion.objects.update(record=None)
    with after_signing("reviews.retention.deletion_records", lambda: follow_up(portal.workspace)):
        follow_up(portal.workspace)
    assert Statement.objects.filter(kind="deletion").count() == 2
