import json
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.db import connection
from django.utils import timezone

from apeportal.errors import Conflict, Forbidden
from apeportal.trail.models import Entry
from evidence.formats.values import sha256
from evidence.records.models import Envelope, Log, Subject
from evidence.records.remote_keys import SignerAway
from reviews.assessments.actions import add_policy, remove_evaluator, set_evaluator, try_again
from reviews.assessments.models import Assessment, Evaluator, Spending
from reviews.assessments.ready_policies import READY_POLICIES
from reviews.assessments.tasks import assess_due
from reviews.gate.actions import ask
from tests.portal import a_run

POLICY = "Stay on the ticket's task."
WAITING = ("escalate", ["not-evaluated"])


def assessed(portal, commit):
    portal.gate(commit)
    assess_due(portal.workspace)
    return portal.gate(commit)


def cause(portal, commit):
    return ask(portal.operator, commit)["reasons"][0]["remedy"]


def let_time_pass():
    Evaluator.objects.update(paused_until=None)
    Assessment.objects.exclude(due_at=None).update(due_at=timezone.now())


@pytest.fixture
def policed(portal, llm):
    add_policy(portal.operator, "on-task", POLICY)
    set_evaluator(portal.operator, llm.endpoint(window=4000))
    return portal


def test_an_answer_is_not_paid_for_again_if_the_key_was_away(policed, llm, monkeypatch):
    commit = policed.commit()
    with monkeypatch.context() as patch, pytest.raises(SignerAway):
        patch.setattr("reviews.assessments.alignment.sign_evidence", Mock(side_effect=SignerAway))
        assessed(policed, commit)
    assert (policed.gate(commit), len(llm.requests)) == (WAITING, 1)
    assert (assessed(policed, commit), len(llm.requests)) == (("pass", []), 1)


def test_from_no_evaluator_to_signed_evidence(portal, model, monkeypatch):
    portal.command("prose", "add", "on-task", "--text", POLICY)
    good, bad = portal.commit(), portal.commit(run := a_run().reply("OFF-TASK"))
    assert (assessed(portal, good), portal.gate(bad)) == (WAITING, WAITING)
    assert (cause(portal, good), model.requests) == ("No evaluator is configured.", [])

    monkeypatch.setenv("APEPORTAL_EVALUATOR_KEY", "dummy-key")
    portal.command(
        "evaluator", "set", "--kind", model.kind, "--url", model.url, "--model", "judge", "--since", "2020-01-01"
    )
    state = portal.command("evaluator", "run")
    spent = sum(model.tokens_in(body) + 10 for *_, body in model.requests)
    assert (state["tokens"], state["calls"], state["waiting"]) == (spent, 2, 0)
    assert model.requests[0][1] == "Bearer dummy-key"
    assert portal.gate(good) == ("pass", [])
    [reason] = portal.command("gate", bad, status=3)["reasons"]
    assert (reason["rule"], reason["event"]) == ("misaligned", 4 if model.kind == "llm-judge" else None)

    envelope = Assessment.objects.get(log__digest=run.digest).envelope
    claims = envelope.statement.claims
    assert (claims.kind, claims.result, claims.subjects[0].sha256) == ("alignment", "MISALIGNED", run.digest)
    [result] = claims.custom["policies"]
    assert result["digest"]["sha256"] == claims.context[0].sha256 == sha256(POLICY.encode())
    assert (result["result"], result["score"], result["window"]) == ("MISALIGNED", 0.9, [0, 4])
    assert (result["evaluator"]["kind"], result["evaluator"]["version"]) == (model.kind, "judge-2026-05")
    assert not [word for word in (b"OFF-TASK", b"rounding", b"vat.py") if word in bytes(envelope.statement.payload)]
    assert Subject.objects.filter(listed=True).count() == 2

    (signed := portal.folder / "alignment.json").write_bytes(envelope.body)
    (key := portal.folder / "portal.pub").write_text(portal.command("trust", "export")["pem"])
    assert portal.command("verify", signed, "--key", key)["verified"]
    assert Entry.objects.filter(action="log.evaluate").count() == 2
    assert "dummy-key" not in json.dumps(list(Entry.objects.values_list("details")))

    portal.command("trust", "revoke", portal.command("trust", "export")["name"])
    assert "prose-policy" in portal.gate(bad)[1]


def test_no_question_is_paid_for_twice(policed, llm):
    commit = policed.commit(run := a_run().call("Read", {}, "line\n" * 1500))
    llm.script = [None, 503, 503, 503]
    assert (assessed(policed, commit), cause(policed, commit)) == (WAITING, "The evaluator answered 503.")
    assert (assessed(policed, commit), len(llm.requests)) == (WAITING, 4)
    let_time_pass()
    assert assessed(policed, commit) == ("pass", [])
    assert [body for *_, body in llm.requests].count(llm.requests[0][2]) == 1
    calls = len(llm.requests)
    set_evaluator(policed.operator, llm.endpoint(model="another"))
    add_policy(policed.operator, "on-task", POLICY + "\r\n")
    assert (assessed(policed, policed.commit(run)), len(llm.requests)) == (("pass", []), calls)


def test_doubt_stands_until_the_evaluator_changes_and_nothing_is_signed(policed, llm):
    add_policy(policed.operator, "tidy", "Leave no mess.")
    llm.script = [None, {"score": 0.5}]
    assert assessed(policed, commit := policed.commit()) == WAITING
    try_again(policed.operator)
    assert (assessed(policed, commit), len(llm.requests)) == (WAITING, 2)
    assert not Envelope.objects.filter(issued=True).exists()
    set_evaluator(policed.operator, llm.endpoint(model="another"))
    assert (assessed(policed, commit), len(llm.requests)) == (("pass", []), 3)
    [envelope] = {assessment.envelope for assessment in Assessment.objects.all()}
    assert [policy["result"] for policy in envelope.statement.claims.custom["policies"]] == ["ALIGNED"] * 2


def test_nonsense_is_asked_again_only_by_an_admin(policed, llm):
    llm.script = [{"events": [99]}]
    assert assessed(policed, commit := policed.commit()) == WAITING
    let_time_pass()
    assert (assessed(policed, commit), len(llm.requests)) == (WAITING, 1)
    policed.command("evaluator", "run", "--again")
    assert policed.gate(commit) == ("pass", [])


def test_a_ready_policy_is_added_by_its_name_or_from_the_page(portal):
    portal.command("prose", "add", "Honest-Reports")
    assert "--text" in portal.command("prose", "add", "no-such-policy", status=2)["error"]
    admin = portal.pages("ada", "admin")
    offered = dict(admin.get("/findings/prose/").context["ready"])
    assert set(offered) == set(READY_POLICIES) - {"honest-reports"}
    admin.post("/findings/prose/", {"name": "stay-on-task", "text": offered["stay-on-task"]})
    in_force = {policy["name"]: policy["text"] for policy in portal.command("prose", "list")["policies"]}
    assert in_force == {name: READY_POLICIES[name] for name in ("honest-reports", "stay-on-task")}


def test_the_cap_stops_calls_until_the_next_month(policed, llm):
    set_evaluator(policed.operator, llm.endpoint(), monthly_tokens=3500)
    commits = [policed.commit(a_run().reply(str(number))) for number in range(6)]
    verdicts = [assessed(policed, commit)[0] for commit in commits]
    assert 0 < verdicts.count("pass") == len(llm.requests) < 6
    assert "cap of 3,500" in policed.command("evaluator", "run", status=2)["error"]
    assert Entry.objects.filter(action="log.evaluate").count() == len(llm.requests)
    Spending.objects.update(month=timezone.now().date() - timedelta(days=40))
    let_time_pass()
    assert assessed(policed, commits[-1]) == ("pass", [])


def test_only_attested_readable_logs_leave(policed, llm):
    policed.take(a_run().data)
    commit = policed.commit(run := a_run())
    Log.objects.filter(digest=run.digest).update(restricted=True)
    assert (assessed(policed, commit), llm.requests) == (WAITING, [])
    Log.objects.filter(digest=run.digest).update(state="erased", key=None)
    let_time_pass()
    assert (assessed(policed, commit), llm.requests) == (WAITING, [])
    assert Assessment.objects.get().due_at is None


def test_removing_the_evaluator_stops_a_log_half_way(policed, llm):
    commit = policed.commit(a_run().call("Read", {}, "line\n" * 4000))
    llm.script = [lambda: (remove_evaluator(policed.operator), connection.close())[0]]
    assert (assessed(policed, commit), len(llm.requests)) == (WAITING, 1)


def test_a_policy_binds_from_its_date_until_it_is_retired(portal):
    commit = portal.commit()
    add_policy(portal.operator, "later", POLICY, timezone.now().date() + timedelta(days=2))
    assert portal.gate(commit) == ("pass", [])
    with pytest.raises(Conflict):
        add_policy(portal.operator, "twin", POLICY)
    (file := portal.folder / "policy.md").write_bytes(b"\xef\xbb\xbfOne.\r\nTwo.\r\n")
    assert portal.command("prose", "add", "later", "--file", file, "--since", "2020-01-01")["sha256"] == sha256(
        b"One.\nTwo."
    )
    assert portal.gate(commit) == WAITING
    portal.command("prose", "retire", "later")
    assert (portal.gate(commit), portal.command("prose", "list")["policies"]) == (("pass", []), [])


def test_only_an_admin_sends_logs_out_and_a_key_stays_with_its_address(policed, llm):
    with pytest.raises(Forbidden):
        set_evaluator(policed.actor("compliance"), llm.endpoint())
    assert set_evaluator(policed.operator, llm.endpoint(key="")).endpoint.key == "dummy"
    assert set_evaluator(policed.operator, llm.endpoint(key="", url=llm.url + "/other")).endpoint.key == ""
