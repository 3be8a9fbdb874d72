"""Holds, requests and rules deal in whole sessions."""

import secrets
import uuid
from datetime import timedelta

import pytest
from django.utils import timezone

from apeportal.jobs import runner
from evidence.formats.values import sha256, timestamp
from evidence.impact.incidents import open_incident
from evidence.impact.saved_searches import save_search
from evidence.impact.search.query import Query
from evidence.records.keys import trust_key
from evidence.records.models import Log
from reviews.demo.producer import Producer, commit_subject, process_statement
from reviews.retention import expiry
from reviews.retention.models import Redaction
from tests.log_samples import claude_row, lines, tool_use
from tests.portal import OWNER, a_run
from tests.reviews.retention.officers import NAME, OLD, mentioning, state
from tests.reviews.retention.test_keeping import keeper, rule

SHOP, PAY = "git.example.com/shop/orders", "git.example.com/pay/ledger"


class Work:
    """A Claude Code session: a snapshot for evidence to cite, the whole transcript, and a subagent's log."""

    def __init__(self, ended=OLD, goes_on=""):
        common = {"sessionId": str(uuid.uuid4())}
        start, end = (timestamp(timezone.now() - timedelta(days=days)) for days in (OLD + 5, ended))
        first = claude_row("user", "Fix the rounding.", "1", timestamp=start, **common)
        last = claude_row("user", f"Go on. {goes_on}", "2", timestamp=end, **common)
        helper = {"isSidechain": True, "agentId": secrets.token_hex(8), "timestamp": start}
        self.snapshot, self.whole = lines(first), lines(first, last)
        self.subagent = lines(claude_row("assistant", tool_use("WebFetch"), "3", **common, **helper))
        self.logs = [self.snapshot, self.whole, self.subagent]
        self.commit = secrets.token_hex(20)

    def evidence(self, producer, repository=SHOP, **claims):
        claims = {"reviewers": [OWNER], "owner": OWNER} | claims
        cited = [{"digest": {"sha256": sha256(self.snapshot)}}]
        subject = commit_subject(self.commit, f"https://{repository}")
        return producer.sign(process_statement(subject, [a_run(OLD + 5)], sessionsLogs=cited, **claims))

    def states(self):
        return {state(log) for log in self.logs}


def sweep(portal):
    return portal.command("retention", "sweep")["expired"]


def evidence_in(repository, run, producer, **claims):
    return producer.sign(process_statement(commit_subject(secrets.token_hex(20), repository), [run], **claims))


@pytest.mark.parametrize("scope", ["subject", "repository", "subagent", "repository and period", "review", "incident"])
def test_a_hold_covers_the_whole_session(portal, officers, scope):
    work, other = Work(), Work()
    portal.take(work.snapshot, work.evidence(portal.producer, **{"reviewers": None} if scope == "review" else {}))
    portal.take(other.snapshot, other.whole, other.evidence(portal.producer, PAY))
    last_day = str(timezone.now().date() - timedelta(days=OLD))  # when only the transcript was still written
    scopes = {
        "subject": {"subjects": [work.commit]},
        "repository": {"repositories": [SHOP]},
        "subagent": {"logs": [sha256(work.subagent)]},
        "repository and period": {"repositories": [SHOP], "first_day": last_day},
    }
    if scope == "review":
        assert portal.gate(work.commit)[0] == "escalate"
    elif scope == "incident":
        search = save_search(portal.operator, Query("tool", "WebFetch"), "Fetching")
        open_incident(portal.operator, search, "Fetching", timezone.now())
    else:
        number = officers.hold(**scopes[scope])
    portal.take(work.whole, work.subagent)

    preview = rule(portal, 6)
    assert (preview["logs"], preview["held"], sweep(portal)) == (2, 3, 2)
    request = officers.erase(logs=[sha256(log) for log in work.logs])
    assert [log["kept_by"] for log in request["logs"]] == ["hold"] * 3
    assert (work.states(), state(other.whole)) == ({"present"}, "expired")
    if scope in scopes:
        listed = portal.pages("auditor").get(f"/holds/{number}/logs/", follow=True).text
        assert "1 session, with 3 stored logs" in listed
        assert all(sha256(log) in listed for log in work.logs)


def test_a_session_expires_as_one_when_its_last_log_is_due(portal, monkeypatch):
    monkeypatch.setattr(expiry, "BATCH", 1)
    over, recent = Work(), Work(ended=100)
    for work in (over, recent):
        portal.take(*work.logs, work.evidence(portal.producer))
    preview = rule(portal, 6, "--repository", SHOP)
    assert (sorted(preview["listed"]), sweep(portal)) == (sorted(map(sha256, over.logs)), 3)
    assert (over.states(), recent.states()) == ({"expired"}, {"present"})
    pages = portal.pages("auditor")
    standings = [pages.get(f"/sessions/{sha256(log)}/standing/", follow=True).context["expiry"] for log in recent.logs]
    assert len(set(standings)) == 1
    monkeypatch.setattr(timezone, "now", lambda: standings[0].at)
    assert (sweep(portal), recent.states()) == (3, {"expired"})


def test_only_verified_evidence_rules_out_a_longer_period(portal):
    revoked, uncited, unsigned, claimed, limited, nameless, verified = runs = [a_run(OLD) for _ in range(7)]
    stolen, stranger, narrow = Producer(), Producer(), Producer()
    trust_key(portal.operator, "stolen", stolen.key.public.pem.encode())
    trust_key(portal.operator, "narrow", narrow.key.public.pem.encode(), repositories=[PAY])
    shop, pay = f"https://{SHOP}", f"https://{PAY}"
    portal.take(
        *(run.data for run in runs),
        evidence_in(pay, revoked, stolen),
        evidence_in(shop, unsigned, stranger),
        evidence_in(shop, claimed, portal.producer),
        evidence_in(pay, claimed, stranger),
        evidence_in(shop, limited, narrow),
        portal.producer.sign(process_statement({"digest": {"gitCommit": "a" * 40}}, [nameless])),
        evidence_in(shop, verified, portal.producer),
    )
    portal.command("trust", "revoke", "stolen")
    rule(portal, 84, "--repository", PAY)
    assert (rule(portal, 6)["listed"], sweep(portal)) == ([verified.digest], 1)
    portal.take(evidence_in(shop, uncited, portal.producer))
    assert (sweep(portal), state(uncited)) == (1, "expired")


def test_revoking_a_key_shortens_neither_the_floor_nor_a_period(portal):
    portal.commit(run := a_run(OLD), endTimestamp=timestamp(timezone.now() - timedelta(days=30)))
    portal.command("trust", "revoke", "collector")
    rule(portal, 6)
    assert (keeper(portal, run), sweep(portal)) == ("floor", 0)


def test_a_legal_ground_keeps_a_session_from_expiring(portal, officers):
    kept, ungrounded = Work(), Work()
    portal.take(*kept.logs, *ungrounded.logs)
    grounded, plain = (officers.propose(logs=[sha256(work.whole)]) for work in (kept, ungrounded))
    for number in (grounded, plain):
        officers.choose(number, everything="keep")
    ground = {"ground": "Art. 17(3)(e)", "review_on": str(timezone.now().date() + timedelta(days=90))}
    assert officers.first.post(f"erasures/{grounded}/keep/", ground).status_code == 200
    for number in (grounded, plain):
        officers.approve(number)
    assert (rule(portal, 6)["held"], sweep(portal)) == (3, 3)
    assert (kept.states(), ungrounded.states()) == ({"present"}, {"expired"})
    later = officers.propose(logs=[sha256(kept.whole)])
    officers.choose(later, everything="erase")  # nothing but its id ties this subagent's log to the session
    officers.approve(later)
    sweep(portal)
    assert "present" not in kept.states()


def test_an_open_access_request_keeps_its_sessions_from_expiring(portal, officers, monkeypatch):
    asked, other = Work(goes_on=NAME), Work()
    portal.take(*asked.logs, *other.logs)
    rule(portal, 6)
    with monkeypatch.context() as patch:
        patch.setattr(runner, "_send", lambda job: None)
        number = officers.propose(mentions=[NAME], kind="access")
    assert sweep(portal) == 0
    officers.first.post(f"erasures/{number}/retry/")
    assert (sweep(portal), asked.states()) == (3, {"present"})
    assert officers.first.post(f"erasures/{number}/answered/").status_code == 200
    assert (sweep(portal), asked.states()) == (3, {"expired"})


def test_a_redacted_copy_is_held_and_expires_with_its_originals_session(portal, officers):
    run, sibling = mentioning(), a_run(OLD)
    run.log["sessionId"] = sibling.log["sessionId"] = f"case of {NAME}"
    portal.commit(run)
    commit = portal.commit(sibling)
    number = officers.propose(mentions=[NAME])
    officers.choose(number, choices={run.digest: "redact", sibling.digest: "keep"})
    officers.approve(number)
    copy = Log.objects.get(digest=Redaction.objects.get().copy)
    assert copy.claimed_id == "case of [redacted]"
    rule(portal, 6)
    for scope in ({"subjects": [commit]}, {"logs": [copy.digest]}):
        hold = officers.hold(**scope)
        assert sweep(portal) == 0
        officers.release(hold)
    assert sweep(portal) == 2
