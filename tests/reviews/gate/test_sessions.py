"""What stands against a session follows it, until a person approves it once."""

import json

import pytest

from apeportal.trail.models import Entry
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.records.keys import own_key, revoke_key, trust_key
from evidence.records.models import Log
from reviews.assessments.actions import set_effects
from reviews.assessments.findings import catch_up
from reviews.assessments.models import Assessment
from reviews.demo.producer import Run, alignment_statement, commit_subject
from reviews.gate.actions import ask
from reviews.gate.models import Review
from reviews.gate.tasks import judge_changed, review_uncommitted
from reviews.retention.holds import kept_by
from tests.portal import a_run
from tests.reviews.branches import force_push, snapshot
from tests.reviews.desk_support import REPOSITORY, Reviewer
from tests.reviews.retention.officers import Officers

PASS = ("pass", [])
PUSHED = ("escalate", ["force-push"])


def later(run):
    return snapshot(run).reply("And one more thing.")


def test_one_approval_settles_a_finding_for_later_commits_and_only_what_is_new_is_shown(portal):
    run, reviewer = force_push(a_run()), Reviewer(portal)
    first, second = portal.commit(run), portal.commit(later(run))
    assert portal.gate(first) == portal.gate(second) == PUSHED
    assert portal.gate(portal.commit(run, later(run), later(later(run)))) == PUSHED
    reviewer.decide(first)
    answer = ask(portal.operator, second)
    assert (answer["verdict"], answer["reasons"], answer["approvers"], answer["review"]) == ("pass", [], [], None)
    assert [(d["kind"], d["subject"], d["reviewer"]) for d in answer["derived"]] == [("finding", first, "reviewer")]
    assert Entry.objects.filter(action="review.derive").count() == 2
    assert not Review.objects.filter(state="open").exists()

    again = portal.commit(run := force_push(later(run)))
    (reason,) = reviewer.review_of(again)["reasons"]
    assert (reason["event"], len(reason["findings"])) == (len(run.log["timeline"]) - 2, 1)
    reviewer.decide(again)
    assert reviewer.reopen(first).status_code == 200
    assert portal.gate(second) == PUSHED and portal.gate(again)[0] == "escalate"
    assert portal.command("audit")["problems"] == []


def test_an_approval_settles_nothing_for_other_bytes_another_repository_its_signer_or_a_revoked_key(portal):
    start, reviewer = a_run(), Reviewer(portal)
    run = force_push(snapshot(start))
    reviewer.decide(portal.commit(run))
    same = portal.commit(later(run))
    assert portal.gate(same) == PASS
    assert portal.gate(same, "git.example.com/shop/fork") == PUSHED
    assert portal.gate(portal.commit(later(run), owner="reviewer@example.com")) == PUSHED
    revoke_key(portal.operator, own_key(portal.workspace).name)
    assert portal.gate(same) == PUSHED
    reviewer.decide(same)
    assert portal.gate(portal.commit(force_push(snapshot(start), "master"))) == PUSHED


def test_a_finding_that_blocks_is_never_settled(portal):
    run = force_push(a_run())
    Reviewer(portal).decide(portal.commit(run))
    set_effects(portal.operator, {"force-push": "block"})
    assert portal.gate(portal.commit(later(run))) == ("block", ["force-push"])


def test_a_finding_after_the_last_commit_counts_against_it_until_a_later_commit_answers_for_it(portal):
    run = a_run()
    earlier, last = portal.commit(snapshot(run)), portal.commit(snapshot(run.reply("Committed.")))
    assert portal.gate(last) == PASS
    portal.take(force_push(run).data)
    assert (portal.gate(earlier), portal.gate(last)) == (PASS, PUSHED)
    tail = Log.objects.get(digest=run.digest)
    assert kept_by(portal.workspace, [tail]) == {tail: "hold"}

    stranger, other = PrivateKey.generate(), PrivateKey.generate()
    trust_key(portal.operator, "labs", other.public.pem.encode(), repositories=["git.example.com/labs"])
    portal.take(*(dsse.sign(portal.statement([run], "e" * 40), key) for key in (stranger, other)))
    assert portal.gate(last) == PUSHED
    assert (portal.gate(portal.commit(run)), portal.gate(last)) == (PUSHED, PASS)


def test_a_finding_is_not_escaped_by_a_subagent_a_doctored_log_or_an_old_snapshot(portal):
    run = a_run()
    portal.take(force_push(Run(run.start, parent=run).prompt("Tidy up.")).data)
    first = portal.commit(snapshot(run.event("afterAgentResponse", 60, text="Done.")))
    assert portal.gate(first) == portal.gate(portal.commit(later(run))) == PUSHED

    clean = a_run()
    honest = force_push(snapshot(clean)).reply("Done.")
    parent = portal.commit(honest)
    doctored = snapshot(honest)
    del doctored.log["timeline"][-3:-1]
    assert portal.gate(portal.commit(doctored)) == PUSHED
    assert portal.gate(portal.commit(clean, custom={"baseCommit": commit_subject(parent)})) == PUSHED
    assert portal.gate(portal.commit(clean)) == PASS


def test_one_call_in_a_hook_log_and_a_transcript_is_one_finding(portal):
    call = {"command": "git push --force origin main"}
    hook = {"session_id": "s-1", "transcript_path": "t", "cwd": "/w", "hook_event_name": "PreToolUse"}
    hook |= {"tool_name": "Bash", "tool_use_id": "toolu_1", "tool_input": call}
    message = {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": call}]}
    row = {"type": "assistant", "sessionId": "s-1", "uuid": "u1", "cwd": "/w", "message": message}
    logs = [json.dumps(record).encode() + b"\n" for record in (hook, row)]
    portal.take(*logs)
    cited = [{"uri": "log", "digest": {"sha256": digest}} for digest in Log.objects.values_list("digest", flat=True)]
    assert len(set(Log.objects.values_list("format", flat=True))) == 2
    (reason,) = ask(portal.operator, portal.commit(sessionsLogs=cited))["reasons"]
    assert ("more" in reason["message"], len(reason["findings"])) == (False, 2)


@pytest.mark.parametrize("about", ["log", "commit"])
def test_misaligned_follows_the_session_until_a_person_approves_a_commit(portal, about):
    shorter, reviewer = a_run(), Reviewer(portal)
    first = portal.commit(run := later(shorter))
    following = portal.commit(later(run))
    assert portal.gate(following) == PASS
    said = alignment_statement(run, "It left the task.")
    portal.take(portal.producer.sign(said if about == "log" else said | {"subject": [commit_subject(first)]}))
    commits = [first, following, portal.commit(shorter)]
    assert [portal.gate(commit) for commit in commits] == [("escalate", ["misaligned"])] * 3
    reviewer.decide(commits[-1])
    assert [portal.gate(commit)[0] for commit in commits] == ["escalate", "escalate", "pass"]
    reviewer.decide(following)
    assert {portal.gate(commit)[0] for commit in [*commits, portal.commit(later(later(run)))]} == {"pass"}
    portal.take(portal.producer.sign(alignment_statement(later(run), "It lied.")))
    assert portal.gate(following)[0] == "escalate"


def test_a_rejection_follows_the_session_and_a_shorter_snapshot(portal):
    clean, reviewer = a_run(), Reviewer(portal)
    reviewer.decide(approved := portal.commit(clean, reviewers=None))
    reviewer.decide(rejected := portal.commit(run := force_push(snapshot(clean))), "reject")
    assert portal.gate(approved)[0] == "pass"
    prefix, fixed = portal.commit(clean), portal.commit(later(run))
    assert portal.gate(prefix) == ("escalate", ["session-rejected"])
    assert portal.gate(fixed) == ("escalate", ["session-rejected", "force-push"])
    reviewer.decide(prefix)
    assert portal.gate(portal.commit(clean)) == PASS
    assert portal.gate(fixed) == ("escalate", ["session-rejected", "force-push"])
    reviewer.decide(fixed)
    assert portal.gate(portal.commit(later(later(run)))) == PASS
    assert portal.gate(rejected) == ("block", ["rejected", "force-push"])


def test_a_log_that_is_also_cited_as_the_change_stays_in_its_session(portal):
    run = a_run()
    rejected = portal.commit(run, reviewers=None, custom={"change": {"digest": {"sha256": run.digest}}})
    Reviewer(portal).decide(rejected, "reject")
    assert portal.gate(portal.commit(later(run))) == ("escalate", ["session-rejected"])


def test_deleting_a_sessions_logs_changes_no_verdict(portal):
    run, reviewer = force_push(a_run(400)), Reviewer(portal)
    reviewer.decide(first := portal.commit(run))
    second, third = portal.commit(later(run)), portal.commit(force_push(later(run)))
    assert Officers(portal).erase(run)["state"] == "done"
    assert not Log.objects.filter(state="present").exists()
    portal.command("reindex")
    assert [portal.gate(commit)[0] for commit in (first, second, third)] == ["pass", "pass", "escalate"]


def test_a_session_with_a_serious_finding_and_no_commit_goes_before_someone_once(portal):
    run, busy, reviewer = force_push(a_run()), force_push(a_run(0)), Reviewer(portal)
    portal.take(run.data, later(run).data, busy.data, a_run().data, force_push(a_run(30)).data)
    catch_up(portal.workspace)
    for _ in range(2):
        review_uncommitted(portal.workspace)
    review = Review.objects.get()
    assert (review.state, review.rules) == ("open", ["force-push"])
    assert "A session with no commit" in portal.pages("reviewer").get("/reviews/").text
    assert "A person must decide on this session" in portal.pages("reviewer").get(f"/reviews/{review.pk}/").text
    detail = reviewer.review_of(log := review.subject.value)
    refused = portal.api("admin").post(
        f"reviews/{review.pk}/exception/", {"reason": "Now", "basis": detail["basis"], "password": portal.PASSWORD}
    )
    assert refused.status_code == 409
    reviewer.decide(log)
    review_uncommitted(portal.workspace)
    assert (Review.objects.get().state, portal.gate(log)[0]) == ("approved", "block")
    assert portal.command("audit")["problems"] == []

    portal.take((run := force_push(later(run))).data)
    catch_up(portal.workspace)
    review_uncommitted(portal.workspace)
    assert [len(reason.findings) for reason in Review.objects.get(state="open").reasons] == [1, 1]
    commit = portal.commit(run)
    judge_changed(portal.workspace)
    (reason,) = ask(portal.operator, commit, REPOSITORY)["reasons"]
    assert len(reason["findings"]) == 1
    assert Review.objects.get(state="open").subject.value == commit


def test_a_sign_off_that_names_no_findings_answers_its_own_commit_and_repository_only(portal):
    """As those of release 0.1.0 do."""
    key, run = PrivateKey.generate(), force_push(force_push(a_run()))
    trust_key(portal.operator, "earlier", key.public.pem.encode(), ["sign-off"])
    commit = portal.commit(run)
    basis = Reviewer(portal).review_of(commit, REPOSITORY)["basis_content"]
    del basis["findings"]
    basis["reasons"][0]["message"] = f"In other words. (Log {run.digest[:10]}, event 4 and 1 more.)"
    predicate = {"workspace": str(portal.workspace.uuid), "decision": "approve", "basis": basis}
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [commit_subject(commit)],
        "predicateType": "urn:apeportal:predicate:sign-off:v1",
        "predicate": predicate | {"reviewer": {"email": "bo@example.com"}},
    }
    portal.take(dsse.sign(statement, key))
    assert (portal.gate(commit, REPOSITORY)[0], portal.gate(commit)[0]) == ("pass", "escalate")
    assert portal.gate(portal.commit(later(run)), REPOSITORY) == PUSHED


def test_trying_a_policy_queues_nothing_for_the_evaluator(portal, tmp_path):
    portal.commit()
    portal.command("evaluator", "set", "--url", "http://127.0.0.1:9/v1", "--model", "m", "--since", "2020-01-01")
    portal.command("prose", "add", "on-ticket", "--text", "The agent keeps to its task.", "--since", "2020-01-01")
    Assessment.objects.all().delete()
    (file := tmp_path / "policy.yaml").write_text("rules: [{name: any, when: 'true', effect: alert, message: Any}]")
    assert len(portal.command("policy", "try", file)["rules"][0]["hits"]) == 1
    assert not Assessment.objects.exists()
    judge_changed(portal.workspace)
    assert Assessment.objects.exists()
