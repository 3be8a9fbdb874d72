import gzip
import json

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.values import sha256
from evidence.records import limits, pipeline
from evidence.records.models import Subject
from tests.costly import crash_on_private
from tests.portal import OWNER, a_run

COMMIT = "a" * 40


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def test_a_body_past_its_limit_is_refused_unread(portal, client):
    claimed = {"CONTENT_LENGTH": str(17 * 2**20)}
    assert portal.api("collector").post("evidence/", b"{}", **claimed).status_code == 413
    assert portal.api("auditor").post("holds/", b"{}", **claimed).status_code == 413
    assert client.post("/accounts/login/", {"login": "x"}, **claimed).status_code == 413


def test_crowded_files_are_refused_but_an_indented_document_is_not(portal):
    indented = json.dumps(a_run().log, indent=2).encode().replace(b"\n", b"\n" * limits.MOST_LINES, 1)
    brackets = b"[" * (limits.MOST_PUNCTUATION + 1)
    tally = portal.take(b"x\n" * (limits.MOST_LINES + 1), brackets, indented)
    lines, commas = (file.reason for file in tally.rejected)
    assert "2,000,000 lines" in lines and "20,000,000 commas" in commas
    assert tally.logs.new == 1
    assert portal.api("collector").put(f"logs/{sha256(brackets)}/", brackets).status_code == 413


def test_evidence_nests_only_as_deep_as_every_caller_can_read(portal):
    api, statement = portal.api("collector"), portal.statement([a_run()], COMMIT, processSummary='\\"[' * 200)
    in_payload = portal.producer.sign(statement | {"more": nested(100)})
    around_it = json.dumps(json.loads(portal.producer.sign(statement)) | {"more": nested(100)}).encode()
    for envelope in (in_payload, around_it):
        assert "limit of 100 levels" in api.post("evidence/", envelope).json()["detail"]
    assert api.post("evidence/", portal.producer.sign(statement | {"more": nested(99)})).json()["verified"]


def test_a_crash_on_one_file_stops_nothing_and_quotes_nothing(portal, monkeypatch):
    monkeypatch.setattr(pipeline, "_examine_file", crash_on_private)
    tally = portal.take(b"private", a_run().data)
    (rejected,) = tally.rejected
    assert "(KeyError)" in rejected.reason and "private" not in rejected.reason
    assert tally.logs.new == 1


def test_common_mistakes_are_named_by_import_and_api_alike(portal):
    envelope, api = portal.producer.sign(portal.statement([a_run()], COMMIT)), portal.api("collector")
    mistakes = {
        "empty": b"\n",
        "UTF-16": envelope.decode().encode("utf-16"),
        "compressed": gzip.compress(envelope),
        "PEM file": portal.producer.key.public.pem.encode(),
        "one a line": b"[" + envelope + b"]",
    }
    for cause, data in mistakes.items():
        assert cause in portal.take(data).rejected[0].reason
        assert cause in api.post("evidence/", data).json()["detail"]


def test_a_forged_envelope_borrows_nothing_from_the_real_one(portal):
    statement = portal.statement([a_run()], COMMIT)
    real, forged = portal.producer.sign(statement), dsse.sign(statement, PrivateKey.generate())
    assert [portal.api("collector").post("evidence/", e).json()["verified"] for e in (real, forged)] == [True, False]
    listed = portal.api("auditor").get(f"subjects/{COMMIT}/").json()["evidence"]
    assert {e["digest"]: e["verified"] for e in listed} == {sha256(real): True, sha256(forged): False}
    assert "No trusted key signed this envelope" in portal.pages("auditor").get(f"/evidence/{sha256(forged)}/").text


def test_unverified_evidence_never_sums_up_a_subject_that_a_known_key_spoke_of(portal):
    portal.commit(a_run(days_ago=5), commit=COMMIT)
    portal.take(dsse.sign(portal.statement([a_run()], COMMIT, owner="stranger"), PrivateKey.generate()))
    assert Subject.objects.get().owner == OWNER
    portal.command("trust", "revoke", "collector")
    assert Subject.objects.get().owner == OWNER
