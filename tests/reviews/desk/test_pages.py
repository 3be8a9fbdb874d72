import re
from datetime import timedelta

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apeportal.accounts.actions import change_member, remove_member
from apeportal.notices.actions import add_channel
from apeportal.notices.models import Notice
from reviews.demo.producer import alignment_statement
from reviews.desk.actions import comment
from reviews.desk.tasks import announce_overdue
from reviews.gate.models import Review, SignOff
from tests.portal import a_run
from tests.reviews.branches import force_push
from tests.reviews.desk_support import REPOSITORY, Reviewer, always, use_policy


def waiting(portal, *runs, **predicate):
    commit = portal.commit(*runs, **{"reviewers": None} | predicate)
    portal.gate(commit)
    return Review.objects.get(subject__value=commit)


def listed(client, query=""):
    return [review.pk for review in client.get(f"/reviews/?{query}").context["page"].rows]


def act(client, review, act, text=""):
    return client.post(f"/reviews/{review.pk}/act/", {"act": act, "text": text}, follow=True).text


def test_the_queue_goes_by_severity_and_age_and_has_one_item_for_a_pull_request(portal, django_assert_max_num_queries):
    pull = {"custom": {"pullRequest": "https://git.example.com/shop/orders/pull/7"}}
    first, second, third = waiting(portal, **pull), waiting(portal), waiting(portal, **pull)
    severe = waiting(portal, run := a_run(), intents=["<b>Tidy</b> up"])
    portal.take(portal.producer.sign(alignment_statement(run, "It left the task.")))
    portal.gate(severe.subject.value)
    client = portal.pages("reviewer")
    with django_assert_max_num_queries(10):
        assert listed(client) == [severe.pk, third.pk, second.pk]
    assert (
        listed(client, "severity=high") == listed(client, "rule=misaligned") == listed(client, "q=TIDY") == [severe.pk]
    )
    assert listed(client, "cause=no-reviewer") == [third.pk, second.pk]
    assert f'value="{third.pk},{first.pk}"' in client.get("/reviews/").text
    assert "<b>Tidy" not in client.get("/reviews/").text
    assert client.get(f"/reviews/{first.pk}/").context["next"].endswith(f"/reviews/{second.pk}/")
    api = portal.api("auditor")
    part = api.get("reviews/?limit=3").json()
    assert [row["id"] for row in part["results"] + api.get(part["next"]).json()["results"]] == [
        review.pk for review in (first, second, third, severe)
    ]


def test_claiming_and_handing_over(portal):
    add_channel(portal.operator, "mail", "mailto://localhost?from=portal@example.com", personal=True)
    review, other = waiting(portal), waiting(portal)
    ada, bo = portal.pages("ada", "reviewer"), portal.pages("bo", "reviewer")
    portal.member("owner", "reviewer")
    act(ada, review, "claim")
    assert "ada has claimed it" in act(bo, review, "claim")
    assert portal.api("bo").post(f"reviews/{review.pk}/claim/").status_code == 409
    assert (listed(ada, "view=mine"), listed(ada, "view=unclaimed")) == ([review.pk], [other.pk])
    assert bo.get(f"/reviews/{other.pk}/").context["next"] is None
    assert "cannot review this" in act(ada, review, "hand-over", "owner")
    act(ada, review, "hand-over", "BO")
    assert listed(bo, "view=mine") == [review.pk]
    assert [notice.recipient for notice in Notice.objects.all()] == ["bo@example.com"]
    act(bo, review, "release")
    assert listed(bo, "view=mine") == []


def test_a_thread_is_mailed_only_to_those_who_can_still_read_it(portal):
    add_channel(portal.operator, "mail", "mailto://localhost?from=portal@example.com", personal=True)
    review = waiting(portal, owner="dev@example.com")
    portal.member("dev", "collector")
    for name in ("dev", "stays", "leaves", "moves"):
        comment(portal.actor(name, "reviewer"), review, "Hm.")
    remove_member(portal.operator, portal.member("leaves"))
    change_member(portal.operator, portal.member("moves"), ["reviewer"], [], repositories=["git.example.com/other"])
    Notice.objects.all().delete()
    comment(portal.actor("reviewer"), review, "And?")
    assert sorted(notice.recipient for notice in Notice.objects.all()) == ["dev@example.com", "stays@example.com"]


def test_time_running_out_tells_people_once_and_approves_nothing(portal):
    use_policy(portal, due_hours={"normal": 2})
    review = waiting(portal)
    assert review.due_at - review.opened_at == timedelta(hours=2)
    add_channel(portal.operator, "chat", "json://127.0.0.1")
    Review.objects.update(due_at=timezone.now() - timedelta(days=90))
    announce_overdue(portal.workspace)
    announce_overdue(portal.workspace)
    assert "overdue" in Notice.objects.get().title
    assert listed(portal.pages("auditor"), "view=overdue") == [review.pk]
    assert portal.gate(review.subject.value)[0] == "escalate"


def test_a_developer_can_look_further_back_than_a_month(portal):
    portal.commit(a_run(days_ago=90), owner="dev@example.com", intents=["Old change"])
    developer = portal.pages("dev", "collector")
    assert ["Old change" in developer.get(f"/mine/{query}").text for query in ("", "?view=all")] == [False, True]


def test_a_developer_goes_from_a_reason_to_the_event_only_in_a_session_of_their_own(portal):
    run, developer = a_run().call("Bash", {"command": "git push -f"}), portal.pages("dev", "collector")
    portal.gate(portal.commit(run, owner="dev@example.com"))
    link = f"/sessions/{run.digest}/?event=4"
    assert link in developer.get("/reviews/1/").text
    session = developer.get(link).text
    assert "git push -f" in session and "/subjects/" not in session and "/impact/" not in session
    portal.commit(run, owner="other@example.com")
    assert link not in developer.get("/reviews/1/").text


def test_a_reviewer_reads_why_it_was_decided_or_reopened_before_the_diff(portal):
    review, reviewer = waiting(portal), Reviewer(portal)

    def top():
        return portal.pages("auditor").get(f"/reviews/{review.pk}/").text.partition('id="summary"')[0]

    reviewer.decide(review.subject.value)
    assert f"“{review.sign_offs.get().reason}”" in top()
    reviewer.reopen(review.subject.value)
    assert f"“{review.comments.get().text}”" in top() and review.sign_offs.get().reason not in top()


def test_a_developer_sees_only_their_own_and_answers_a_question(portal):
    mine = waiting(portal, owner="Dev <DEV@example.com>", intents=["My change"])
    theirs = waiting(portal, intents=["Their change"])
    developer, reviewer = portal.pages("dev", "collector"), portal.pages("reviewer")
    act(reviewer, mine, "question", "Why <i>this</i> way?")
    assert listed(reviewer, "view=asked") == [mine.pk]
    text = developer.get("/mine/").text
    assert "has a question" in text and "attest with --reviewer" in text and "Their change" not in text
    text = developer.get(f"/reviews/{mine.pk}/").text
    assert "Why &lt;i&gt;this" in text and "/sessions/" not in text
    assert developer.get(f"/reviews/{theirs.pk}/").status_code == 404
    assert developer.post(f"/reviews/{theirs.pk}/act/", {"act": "comment", "text": "Hm"}).status_code == 404
    assert developer.get(f"/reviews/{mine.pk}/diff/").status_code == 403
    act(developer, mine, "comment", "The ticket says so.")
    assert listed(reviewer, "view=asked") == []
    assert "The ticket says so." in reviewer.get(f"/reviews/{mine.pk}/").text


def test_after_a_squash_or_new_evidence_the_page_shows_what_is_new(portal):
    runs, reviewer, client = [a_run() for _ in range(3)], Reviewer(portal), portal.pages("reviewer")
    earlier = [waiting(portal, run) for run in runs[:2]]
    assert client.get(f"/reviews/{earlier[0].pk}/").context["novelty"] is None
    for review in earlier:
        reviewer.decide(review.subject.value)
    shown = client.get(f"/reviews/{waiting(portal, *runs).pk}/")
    new = shown.context["novelty"]
    assert (len(new.approvals), new.logs, new.reasons) == (2, [runs[2].digest], [])
    assert shown.context["focus"] == {"log": runs[2].digest}
    assert len(shown.context["precedents"]) == 2

    portal.take(portal.producer.sign(alignment_statement(runs[0], "It left the task.")))
    shown = client.get(f"/reviews/{earlier[0].pk}/")
    assert [reason.rule for reason in shown.context["novelty"].reasons] == ["misaligned"]
    assert "session-alignment evidence that says MISALIGNED" in shown.text


def test_the_page_opens_at_the_cause_and_preselects_nothing(portal):
    use_policy(portal, always(when='components.filter(c, c.key == "webfetch")'))
    member = portal.member("owner", "reviewer")
    member.aliases = ["octo"]
    member.save()
    review = waiting(portal, a_run(), run := a_run(tool="WebFetch"), reviewers=["@Octo"])
    text = portal.pages("reviewer").get(f"/reviews/{review.pk}/").text
    assert f'/sessions/{run.digest}/timeline/?event=1" hx-trigger="load"' in text
    assert "self-reviewed" in text and "checked" not in text
    assert "You own this commit" in portal.pages("owner").get(f"/reviews/{review.pk}/").text


def test_reviews_with_one_cause_are_decided_together_or_not_at_all(portal):
    run, client = a_run(), portal.pages("reviewer")
    reviews = [waiting(portal), waiting(portal, run), waiting(portal, result="MAYBE")]
    address = "/reviews/together/?" + "&".join(f"review={review.pk}" for review in reviews)
    shown = client.get(address)
    assert "other rules escalated them" in shown.text
    fields = {"decision": "approve", "reason": "Both are fine.", "password": portal.PASSWORD}
    mixed = [*shown.context["seen"], f"{reviews[2].pk}:{reviews[2].basis}"]
    assert "Only reviews that the same rules" in client.post(address, fields | {"seen": mixed}).text
    portal.take(portal.producer.sign(alignment_statement(run)))
    refused = client.post(address, fields | {"seen": shown.context["seen"]})
    assert "have changed" in refused.text and not re.search(r"\bchecked\b", refused.text)
    assert not SignOff.objects.exists()
    assert client.post(address, fields | {"seen": refused.context["seen"]}).status_code == 302
    assert [portal.gate(review.subject.value)[0] for review in reviews] == ["pass", "pass", "escalate"]
    assert len({signed.envelope.statement_id for signed in SignOff.objects.all()}) == 2


def test_a_longer_queue_costs_no_more_queries(portal):
    use_policy(portal, always())
    client, reviewer = portal.pages("reviewer"), Reviewer(portal)

    def grow_and_count():
        for _ in range(2):
            reviewer.decide(waiting(portal).subject.value)
            portal.gate(portal.commit(owner="reviewer"), REPOSITORY)
        counts = []
        for path in (
            "/reviews/",
            "/reviews/?view=decided",
            f"/reviews/{waiting(portal).pk}/",
            "/mine/",
            "/gate/",
            "/policy/",
        ):
            client.get(path)
            with CaptureQueriesContext(connection) as queries:
                assert client.get(path).status_code == 200
            counts.append(len(queries))
        return counts

    assert grow_and_count() == grow_and_count()


def test_a_bad_filter_is_refused_and_never_shows_more(portal):
    pages, api = portal.pages("auditor"), portal.api("auditor")
    for query in ("severity=grave", "view=everything"):
        assert pages.get(f"/reviews/?{query}").status_code == api.get(f"reviews/?{query}").status_code == 400
    assert pages.get("/gate/?verdict=fine").status_code == 400
    assert pages.get("/gate/?verdict=block&q=orders").status_code == 200


def test_a_question_says_who_can_see_it_and_any_owners_answer_is_marked(portal):
    review, reviewer = waiting(portal), portal.pages("reviewer")
    text = act(reviewer, review, "question", "Why?")
    assert "none can see your question" in text and "is no member and cannot answer" in text
    portal.commit(commit=review.subject.value, owner="dev@example.com", processType="code-review")
    developer = portal.pages("dev", "collector")
    assert "dev can read the thread and answer" in reviewer.get(f"/reviews/{review.pk}/").text
    assert "has a question" in developer.get("/mine/").text
    act(developer, review, "comment", "The ticket says so.")
    assert "the owner answered" in reviewer.get("/reviews/").text
    text = reviewer.get(f"/reviews/{review.pk}/").text
    assert text.index("The ticket says so.") < text.index("How the evidence links up")


def test_the_queue_counts_approvals_and_offers_only_what_i_can_decide(portal):
    use_policy(portal, always(reviewers=2))
    own, half, fresh = (waiting(portal, owner=f"{name}@example.com") for name in ("reviewer", "bo", "cy"))
    Reviewer(portal).decide(half.subject.value)
    client = portal.pages("reviewer")
    assert "1 of 2 approvals, yours included" in client.get("/reviews/").text
    assert client.get("/reviews/next/")["Location"].endswith(f"/reviews/{fresh.pk}/")
    assert client.get("/reviews/?q=cy@").context["tabs"][0] == ("open", "Open", 1)
    others = [waiting(portal, result="MAYBE").pk for _ in range(3)]
    shown = client.get("/reviews/together/", {"review": [own.pk, half.pk, fresh.pk, *others]})
    assert [review for review, _, _ in shown.context["rows"]] == [fresh]
    assert [numbers for _, numbers, _ in shown.context["left_out"]] == [[own.pk], [half.pk], others]
    assert shown.text.count('class="notice warn"') == 1


def test_evidence_that_arrives_before_signing_is_marked_and_opened(portal):
    review, client = waiting(portal, force_push(a_run())), portal.pages("reviewer")
    portal.commit(run := force_push(a_run(), "master"), commit=review.subject.value)
    fields = {"seen": f"{review.pk}:{review.basis}", "decision": "approve", "reason": "Line one.\r\nLine two."}
    shown = client.post(f"/reviews/{review.pk}/", fields)
    assert (
        [reason.log for reason in shown.context["novelty"].reasons] == [run.digest] == [shown.context["focus"]["log"]]
    )
    assert all(words in shown.text for words in ("since you opened", "I have read", "Line two.", "</span> new</span>"))


def test_the_graph_gives_the_chain_in_order_with_what_stands(portal):
    commit, reviewer = portal.commit(reviewers=None), Reviewer(portal)

    def chain():
        nodes = portal.pages("auditor").get(f"/subjects/{commit}/graph/").context["graph"].sign_offs
        return [(node.state, node.tone) for node in nodes]

    reviewer.decide(commit)
    reviewer.reopen(commit)
    assert chain() == [("set aside", "quiet")]
    reviewer.decide(commit, "reject")
    reviewer.reopen(commit)
    assert chain() == [("rejected", "bad"), ("superseded", "quiet")]
    reviewer.decide(commit)
    assert chain() == [("approved", "good"), ("superseded", "quiet"), ("superseded", "quiet")]


def test_the_change_comes_before_the_decision(portal):
    commit = portal.commit(reviewers=None)
    portal.gate(commit)
    page = portal.pages("reviewer").get(Review.objects.get().get_absolute_url()).text
    assert page.index("What the agent did") < page.index("Your decision")
