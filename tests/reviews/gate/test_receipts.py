import json

import pytest

from evidence.formats.keys import PrivateKey
from evidence.formats.receipts.entries import Delegation
from evidence.formats.receipts.recording import Recorder
from evidence.records.keys import trust_key
from evidence.records.models import Envelope, Subject
from reviews.gate.cases import load_cases
from tests.evidence.runtime.runtime import Runtime, about
from tests.portal import a_run
from tests.reviews.desk_support import ready, use_policy

KEY, RESULT, PASSES = PrivateKey.generate(), b"three topics", ("pass", [])
INCONSISTENT = ("escalate", ["receipt-inconsistent"])


class Delegated:
    """A commit whose orchestrator delegated one session."""

    def __init__(self, portal, **terms):
        self.portal, parent = portal, a_run()
        self.child = a_run(parent=parent)
        terms = {"session": self.child.log["sessionId"], "resources": {"tokens": 1000}} | terms
        self.asked = Delegation.of(b"task", **terms).answered(RESULT)
        self.commit = portal.commit(parent, self.child, custom={"delegations": [self.asked.as_json()]})

    def chain(self, key=KEY, used=1000, check="moderation"):
        recorder = Recorder(key, self.asked.task, self.asked.nonce)
        recorder.step("read", b"document", b"topic")
        recorder.safety_check(check, RESULT, passed=True)
        recorder.resources({"tokens": used})
        return recorder.finish(RESULT)


def verdicts(portal, commit, repository=""):
    (case,) = load_cases(portal.workspace, [Subject.objects.get(value=commit)], repository)
    return [fact.verdict for fact in case.facts.receipts]


def trust(portal, purpose="receipt", key=KEY, repositories=()):
    trust_key(portal.operator, f"subagent-{purpose}", key.public.pem.encode(), [purpose], repositories)


def test_a_verdict_follows_receipts_and_keys_whenever_they_arrive(portal):
    work = Delegated(portal)
    assert portal.gate(work.commit) == PASSES
    portal.take(work.chain(used=10))
    assert (portal.gate(work.commit), verdicts(portal, work.commit)) == (PASSES, ["NO_ATTESTATION"])
    trust(portal)
    assert portal.gate(work.commit) == INCONSISTENT
    other = Delegated(portal)
    assert portal.gate(other.commit) == PASSES
    portal.take(other.chain(used=10))
    assert portal.gate(other.commit) == INCONSISTENT


def test_only_a_key_trusted_for_receipts_here_counts_either_way(portal):
    work, collector = Delegated(portal), portal.api("collector")
    trust(portal, repositories=["git.example.com/shop/*"])
    for key in (portal.producer.key, PrivateKey.generate()):
        answer = collector.post("receipts/", work.chain(key, used=1))
        assert (answer.status_code, answer.json()["verified"]) == (201, False)
    chain = work.chain()
    assert collector.post("receipts/", chain).json() == {"new": 4, "known": 0, "verified": True}
    assert collector.post("receipts/", chain).status_code == 200
    assert collector.post("receipts/", Envelope.objects.earliest("pk").body).status_code == 400
    assert verdicts(portal, work.commit, "git.example.com/shop/orders") == ["PROCESS_ATTESTED"]
    assert verdicts(portal, work.commit) == ["NO_ATTESTATION"]


def test_stored_entries_are_a_chain_in_any_order_but_not_with_a_gap_or_a_fork(portal):
    trust(portal)
    work = Delegated(portal)
    first, *rest = work.chain().splitlines()
    portal.take(*reversed(rest))
    assert portal.gate(work.commit) == INCONSISTENT
    portal.take(first)
    assert (portal.gate(work.commit), verdicts(portal, work.commit)) == (PASSES, ["PROCESS_ATTESTED"])
    portal.take(work.chain(used=1001))
    assert portal.gate(work.commit) == INCONSISTENT


def test_missing_receipts_show_only_where_receipts_are_in_use(portal):
    parent, pages = a_run(), portal.pages("auditor")
    path = f"/subjects/{portal.commit(parent, a_run(parent=parent))}/"
    assert not any("no attestation" in pages.get(path + part).text for part in ("receipts/", "graph/"))
    trust(portal)
    assert all("no attestation" in pages.get(path + part).text for part in ("receipts/", "graph/"))


def test_what_is_expected_comes_from_the_orchestrator(portal):
    trust(portal)
    work, parent = Delegated(portal), a_run()
    portal.take(work.chain())
    asked = work.asked.as_json()

    def with_delegations(*delegations):
        return verdicts(portal, portal.commit(parent, custom={"delegations": list(delegations)}))

    assert with_delegations() == []
    assert with_delegations(asked, asked) == ["PROCESS_ATTESTED"]
    assert with_delegations(asked, asked | {"session": "second"}) == ["ATTESTATION_INCONSISTENT"] * 2
    for change in ({"nonce": "another"}, {"result": ""}, {"safety_checks": ["misspelt"]}, {"tolerance": "wide"}):
        assert with_delegations(asked | change) == ["NO_ATTESTATION"]
    assert with_delegations(asked | {"result": "0" * 64}) == ["ATTESTATION_INCONSISTENT"]
    assert with_delegations("nonsense", {"session": "unseen", "observable": True}) == ["NO_ATTESTATION"] * 2
    assert verdicts(portal, portal.commit(parent, a_run(parent=parent))) == ["NO_ATTESTATION"]
    assert verdicts(portal, Delegated(portal, observable=True).commit) == ["PROCESS_OBSERVABLE"]


@pytest.mark.parametrize(("used", "verdict"), [(1000, "PROCESS_ATTESTED"), (10, "ATTESTATION_INCONSISTENT")])
def test_the_api_and_the_page_give_the_verdict(portal, used, verdict):
    trust(portal)
    work, api = Delegated(portal), portal.api("auditor")
    evidence, chain = Envelope.objects.get().digest, work.chain(used=used)
    receipts = [json.loads(line) for line in chain.splitlines()]
    for expected in ({"evidence": evidence}, {"delegation": work.asked.as_json()}):
        assert api.post("receipts/verify/", {"receipts": receipts} | expected).json()["verdict"] == verdict
    assert api.post("receipts/verify/", {"receipts": [], "evidence": evidence}).json()["verdict"] == "NO_ATTESTATION"
    assert api.post("receipts/verify/", {"receipts": receipts}).status_code == 400
    portal.take(chain)
    (subagent,) = api.get(f"subjects/{work.commit}/receipts/").json()["subagents"]
    assert (subagent["verdict"], subagent["log"]) == (verdict, work.child.digest)
    pages = portal.pages("auditor")
    assert verdict in pages.get(f"/w/default/subjects/{work.commit}/receipts/").text
    drawing = pages.get(f"/w/default/subjects/{work.commit}/graph/").text.partition("</svg>")[0]
    assert ("inconsistent" in drawing) == (verdict == "ATTESTATION_INCONSISTENT")


def test_the_ready_rule_wants_the_named_checks_and_its_own_tolerance(portal):
    trust(portal)
    use_policy(portal, ready("subagent-receipts", checks=["moderation"], drift=10))
    blocked = ("block", ["subagent-receipts"])
    for chain, expected in (({"used": 1050}, PASSES), ({"used": 1150}, blocked), ({"check": "spelling"}, blocked)):
        work = Delegated(portal)
        assert portal.gate(work.commit) == blocked
        portal.take(work.chain(**chain))
        assert portal.gate(work.commit) == expected
    assert portal.gate(portal.commit()) == portal.gate(Delegated(portal, observable=True).commit) == PASSES
    work = Delegated(portal)
    portal.take(work.chain())
    runtime = Runtime(portal)
    runtime.report(subject=about(work.commit), parent=runtime.start())
    assert portal.gate(work.commit) == PASSES
    portal.command("trust", "revoke", "subagent-receipt")
    assert portal.gate(work.commit) == blocked
