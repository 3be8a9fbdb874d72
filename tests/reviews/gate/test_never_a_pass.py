"""Every way in which evidence can be absent, wrong or late."""

import base64
import json
import secrets

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.values import sha256
from evidence.records.ingest import Import
from evidence.records.keys import retire_key, revoke_key, trust_key
from evidence.registries.folder import Folder
from reviews.demo.producer import alignment_statement
from tests.portal import a_run
from tests.reviews.desk_support import REPOSITORY, Reviewer
from tests.reviews.retention.officers import Officers


class Attempt:
    """A commit and its session, of which nothing has arrived yet. Each public method spoils it in one way."""

    def __init__(self, portal):
        self.portal, self.commit, self.run = portal, secrets.token_hex(20), a_run(400)

    def _envelope(self, key=None, outer=None, **predicate):
        statement = self.portal.statement([self.run], self.commit, **predicate) | (outer or {})
        return dsse.sign(statement, key or self.portal.producer.key)

    def _send(self, key=None, outer=None, **predicate):
        self.portal.take(self.run.data, self._envelope(key, outer, **predicate))

    def _send_edited(self, **members):
        self.portal.take(self.run.data, json.dumps(json.loads(self._envelope()) | members).encode())

    def _key(self, *terms):
        key = PrivateKey.generate()
        trust_key(self.portal.operator, self.commit, key.public.pem.encode(), *terms)
        return key

    def _pass_first(self, key=None):
        self._send(key)
        assert self.portal.gate(self.commit, REPOSITORY) == ("pass", [])

    def _send_log(self, data):
        self.portal.take(self._envelope(sessionsLogs=[{"digest": {"sha256": sha256(data)}}]))
        self.portal.api("collector").put(f"logs/{sha256(data)}/", data)

    def nothing(self):
        pass

    def only_the_log(self):
        self.portal.take(self.run.data)

    def only_the_evidence(self):
        self.portal.take(self._envelope())

    def only_alignment(self):
        self._send(processType="session-alignment", result="ALIGNED")

    def only_a_review(self):
        self._send(processType="code-review", result="APPROVED")

    def one_log_of_two(self):
        self._send(sessionsLogs=[self.run.resource, a_run().resource])

    def no_log_cited(self):
        self._send(sessionsLogs=[])

    def a_log_cited_without_a_digest(self):
        self._send(sessionsLogs=[{"uri": self.run.path}])

    def unsigned(self):
        self._send_edited(signatures=[])

    def edited_after_signing(self):
        other = json.dumps(self.portal.statement([self.run], self.commit, owner="other"))
        self._send_edited(payload=base64.b64encode(other.encode()).decode())

    def another_payload_type(self):
        self._send_edited(payloadType="text/plain")

    def another_predicate_type(self):
        self._send(outer={"predicateType": "https://slsa.dev/provenance/v1"})

    def another_subject(self):
        self._send(outer={"subject": [{"uri": self.commit, "digest": {"gitCommit": "e" * 40}}]})

    def another_workspace(self):
        self.portal = self.portal.another_workspace()
        self._send()

    def an_unknown_key(self):
        self._send(PrivateKey.generate())

    def a_key_for_another_purpose(self):
        self._send(self._key(["alignment", "sign-off", "receipt"]))

    def a_key_for_another_repository(self):
        self._send(self._key(["process"], ["git.example.com/bank/*"]))

    def a_key_retired_before_it_arrived(self):
        key = self._key()
        retire_key(self.portal.operator, self.commit)
        self._send(key)

    def a_key_revoked_later(self):
        self._pass_first(self._key())
        revoke_key(self.portal.operator, self.commit)

    def an_altered_log(self):
        files = {self.run.path: self.run.data.replace(b"Fixed", b"Broke"), "evidence.json": self._envelope()}
        Import(self.portal.operator, Folder(self.portal.registry(files))).run()

    def a_log_in_no_known_format(self):
        self._send_log(b"Dear diary")

    def a_log_cut_short(self):
        self._send_log(self.run.data[:-40])

    def a_log_deleted_before_it_was_cited(self):
        self.portal.take(self.run.data)
        Officers(self.portal).erase(self.run)
        self._send()

    def a_failure_that_arrives_later(self):
        self._pass_first()
        self._send(result="FAILED")

    def a_session_that_is_cited_later(self):
        self._pass_first()
        self._send(sessionsLogs=[a_run().resource])

    def misalignment_that_arrives_later(self):
        self._pass_first()
        self.portal.take(self.portal.producer.sign(alignment_statement(self.run, "It left the task.")))

    def misalignment_that_arrives_first_and_is_contradicted(self):
        self.portal.take(*(self.portal.producer.sign(alignment_statement(self.run, *said)) for said in (["No."], [])))
        self._send()

    def misalignment_after_an_approval(self):
        self._send(reviewers=None)
        Reviewer(self.portal).decide(self.commit, repository=REPOSITORY)
        self.portal.take(self.portal.producer.sign(alignment_statement(self.run, "It left the task.")))

    def a_failure_whose_key_is_trusted_later(self):
        self._pass_first()
        self._send(key := PrivateKey.generate(), result="FAILED")
        trust_key(self.portal.operator, self.commit, key.public.pem.encode())


EXPECTED = {
    ("block", "no-evidence"): (
        "nothing only_the_log only_alignment unsigned edited_after_signing another_payload_type another_predicate_type "
        "another_subject another_workspace an_unknown_key a_key_for_another_purpose a_key_for_another_repository "
        "a_key_retired_before_it_arrived a_key_revoked_later"
    ),
    ("block", "no-development-evidence"): "only_a_review",
    ("block", "no-log"): "no_log_cited",
    ("block", "log-missing"): "only_the_evidence one_log_of_two a_session_that_is_cited_later",
    ("block", "log-unverifiable"): "a_log_cited_without_a_digest",
    ("block", "log-altered"): "an_altered_log",
    ("block", "bad-result"): "a_failure_that_arrives_later a_failure_whose_key_is_trusted_later",
    ("escalate", "log-unreadable"): "a_log_in_no_known_format a_log_cut_short",
    ("escalate", "log-deleted"): "a_log_deleted_before_it_was_cited",
    ("escalate", "misaligned"): (
        "misalignment_that_arrives_later misalignment_that_arrives_first_and_is_contradicted "
        "misalignment_after_an_approval"
    ),
}


def test_none_of_them_passes(portal):
    found = {}
    for name in (name for name in vars(Attempt) if not name.startswith("_")):
        getattr(attempt := Attempt(portal), name)()
        verdict, rules = portal.gate(attempt.commit, REPOSITORY)
        found[name] = (verdict, *rules[:1])
    assert found == {name: outcome for outcome, names in EXPECTED.items() for name in names.split()}
