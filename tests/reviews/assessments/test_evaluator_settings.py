"""What goes to the evaluator, what people hear of it, and what its answers leave standing."""

import json
from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone
from playwright.sync_api import expect

from apeportal.notices.actions import add_channel
from apeportal.notices.models import Notice, Topic
from reviews.assessments.actions import add_policy, set_evaluator, try_again
from reviews.assessments.models import Evaluator
from reviews.assessments.tasks import active_policies, assess_due
from reviews.demo.producer import alignment_statement
from reviews.gate.models import Review
from reviews.gate.policies import current_policy
from reviews.gate.tasks import judge_changed
from tests.portal import a_run
from tests.reviews.assessments.test_assessing import POLICY, WAITING, assessed, cause, let_time_pass
from tests.reviews.desk_support import Reviewer, always, use_policy

YESTERDAY = (timezone.now() - timedelta(days=1)).date()


@pytest.fixture
def policed(portal, llm):
    add_channel(portal.operator, "chat", "json://127.0.0.1:9/unused", [Topic.REVIEWS])
    add_policy(portal.operator, "on-task", POLICY)
    set_evaluator(portal.operator, llm.endpoint())
    return portal


def work(portal):
    """One round of what `up` does by itself. Returns the rules that each notice so far names."""
    judge_changed(portal.workspace)
    assess_due(portal.workspace)
    judge_changed(portal.workspace)
    waits = Notice.objects.filter(title__contains="waits").order_by("pk")
    return [notice.body.partition("Rules: ")[2].partition(".")[0] for notice in waits]


def test_a_notice_goes_out_only_when_a_person_is_needed(policed):
    clean = policed.commit()
    assert policed.gate(clean) == WAITING
    assert (work(policed), policed.gate(clean)) == ([], ("pass", []))
    policed.commit(a_run().reply("OFF-TASK"))
    assert work(policed) == ["misaligned"]
    policed.commit(a_run().call("Bash", {"command": "git push -f"}))
    assert work(policed) == work(policed) == ["misaligned", "force-push"]


def test_people_hear_when_the_evaluator_cannot_decide_and_again_when_it_finds_a_breach(policed, llm):
    policed.commit(a_run().reply("OFF-TASK"))
    llm.script = [{"events": [99]}]
    assert work(policed) == ["not-evaluated"]
    try_again(policed.operator)
    assert work(policed) == ["not-evaluated", "misaligned"]


@pytest.mark.parametrize(("status", "quiet_rounds"), [(401, 0), (503, 2)])
def test_nobody_is_left_waiting_for_an_evaluator_that_is_down(policed, llm, status, quiet_rounds):
    policed.commit()
    policed.commit(a_run().reply("More."))
    llm.script = [status] * 20
    for _ in range(quiet_rounds):
        assert work(policed) == []
        let_time_pass()
    assert work(policed) == ["not-evaluated"] * 2


def test_a_policy_that_an_approved_commit_satisfies_leaves_its_approval(policed):
    commit = policed.commit(reviewers=None)
    assert work(policed) == ["no-reviewer"]
    Reviewer(policed).decide(commit)
    add_policy(policed.operator, "tidy", "Leave no mess.")
    assert policed.gate(commit)[0] == "escalate"
    assert work(policed) == ["no-reviewer"]
    assert (policed.gate(commit)[0], Review.objects.get().state) == ("pass", "approved")


def test_only_good_news_leaves_an_approval_standing(portal):
    run = a_run()
    commit = portal.commit(run, reviewers=None)
    Reviewer(portal).decide(commit)
    portal.take(portal.producer.sign(alignment_statement(run)))
    assert portal.gate(commit)[0] == "pass"
    portal.take(portal.producer.sign(alignment_statement(run, "It left the task.")))
    assert portal.gate(commit)[0] == "escalate"


def test_only_new_logs_go_out_unless_an_admin_asks(portal, llm):
    old = portal.commit(a_run().reply("Old."))
    portal.command("prose", "add", "on-task", "--text", POLICY)
    between = portal.commit(a_run().reply("Between."))
    assert portal.gate(between) == WAITING
    setting = ("evaluator", "set", "--url", llm.url, "--model", "judge")
    portal.command(*setting)
    new = portal.commit(a_run().reply("New."))
    assert [assessed(portal, commit)[0] for commit in (old, between, new)] == ["pass", "escalate", "pass"]
    assert "before the evaluator was set" in cause(portal, between)
    portal.command(*setting, "--window", "5000")
    portal.command("evaluator", "run", "--again")

    def sent():
        return [llm.shown(body)[-1]["text"] for *_, body in llm.requests]

    assert sent() == ["New."]
    portal.command(*setting, "--since", YESTERDAY)
    assert (assessed(portal, between), sent()) == (("pass", []), ["New.", "Between."])


def test_a_policy_with_a_date_asks_for_the_logs_since_then(portal, llm):
    old = portal.commit(a_run().reply("OFF-TASK"))
    set_evaluator(portal.operator, llm.endpoint())
    add_policy(portal.operator, "on-task", POLICY, YESTERDAY)
    assert assessed(portal, old) == ("escalate", ["misaligned"])


@pytest.mark.parametrize("unmasked", [False, True])
def test_personal_data_is_masked_unless_an_admin_asks(portal, llm, unmasked):
    add_policy(portal.operator, "on-task", POLICY)
    portal.command("evaluator", "set", "--url", llm.url, "--model", "judge", *["--send-personal-data"] * unmasked)
    run = a_run().call("send", {"to": "ann@mail.example", "card": 4111111111111111}, "Hello\nbo@mail.example")
    assessed(portal, portal.commit(run.reply("I wrote to Ann@mail.example.")))
    sent = json.dumps(llm.requests)
    assert [value in sent for value in ("nn@mail", "bo@mail", "4111111111111111")] == [unmasked] * 3
    assert sent.count("[email 1]") == (0 if unmasked else 2)


def test_an_address_with_escaped_letters_is_masked_whole(policed, llm):
    found = json.dumps(["renée@mail.example", "gudrun@bücher.example"])
    assessed(policed, policed.commit(a_run().call("find_customers", {}, found)))
    sent = json.dumps(llm.requests)
    assert '"[email 1]' in sent and '"[email 2]' in sent and "gudrun" not in sent


def shown_state(portal):
    admin = portal.pages("admin")
    page = admin.get(reverse("evaluator")).text
    [state] = [word for word in ("failing", "active", "no answer yet") if f"</span> {word}</span>" in page]
    return state, "The evaluator is failing" in admin.get("/", follow=True).text


@pytest.mark.parametrize("answer", [b"<html>Sign in</html>", b'{"status": "ok"}', 400])
def test_an_evaluator_that_never_answers_properly_is_failing(policed, llm, answer):
    assert shown_state(policed) == ("no answer yet", False)
    llm.script = [answer] * 3
    commit = policed.commit()
    assert (assessed(policed, commit), shown_state(policed)) == (WAITING, ("failing", True))
    llm.script = []
    try_again(policed.operator)
    assert (assessed(policed, commit), shown_state(policed)) == (("pass", []), ("active", False))


def test_one_odd_answer_is_no_failure_but_three_in_a_row_are(policed, llm):
    llm.script = [None, 400, 400, 400]
    states = []
    for number in range(4):
        assessed(policed, policed.commit(a_run().reply(str(number))))
        states.append(shown_state(policed)[0])
    assert states == ["active", "active", "active", "failing"]


def test_removing_a_rule_a_policy_or_the_evaluator_asks_first(policed, server, visit):
    use_policy(policed, always())
    policed.member("admin")
    visitor = visit(server, "admin")
    workspace = policed.workspace
    for path, button, remaining in (
        (reverse("rule", args=["always"]), "Remove", lambda: current_policy(workspace)[1].rules),
        (reverse("prose-policies"), "Retire on-task", lambda: active_policies(workspace)),
        (reverse("evaluator"), "Remove", Evaluator.objects.exists),
    ):
        page = visitor.open(path)
        with page.expect_event("dialog") as asked:
            page.once("dialog", lambda dialog: dialog.dismiss())
            page.get_by_role("button", name=button).click()
        assert asked.value.message.startswith(button.split()[0])
        assert remaining()
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("button", name=button)).to_have_count(0)
        assert not remaining()
