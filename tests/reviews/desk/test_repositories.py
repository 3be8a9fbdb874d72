"""A review belongs to a commit and a repository, and a question to the gate changes no decision."""

from datetime import timedelta

from django.utils import timezone

from reviews.gate.models import Review
from reviews.gate.tasks import judge_changed
from reviews.overview.selectors import verdicts_by_day
from reviews.reports.rows import Period
from tests.reviews.desk_support import REPOSITORY, Reviewer, always, use_policy

TYPO = "git.example.com/shop/odrers"


def listed(portal, verdict):
    """The commits under this filter, which must agree with their own rows and with the chart."""
    judge_changed(portal.workspace)
    rows = portal.pages("auditor").get(f"/subjects/?verdict={verdict}").context["rows"]
    assert {shown.outcome for _, shown, _ in rows} <= {verdict}
    today = timezone.now().date()
    assert verdicts_by_day(portal.workspace, Period(today - timedelta(days=9), today))[verdict].total() == len(rows)
    return [subject.value for subject, _, _ in rows]


def test_lists_show_what_the_pipeline_got_whatever_else_is_asked(portal):
    use_policy(portal, always(repositories=["git.example.com/bank"]))
    commit, held = portal.commit(reviewers=None), portal.commit()
    Reviewer(portal).decide(commit, repository=REPOSITORY)
    assert portal.gate(held, "git.example.com/bank/ledger")[0] == "escalate"
    approved = Review.objects.filter(subject__value=commit, repository=REPOSITORY)
    before = list(approved.values())
    for repository in ("", TYPO, "", TYPO):
        assert portal.api("collector").get(f"gate/{commit}/", {"repository": repository}).json()["verdict"] != "pass"
    assert (listed(portal, "pass"), listed(portal, "escalate")) == ([commit], [held])
    assert list(approved.values()) == before and before[0]["state"] == "approved"
    assert portal.pages("auditor").get(f"/subjects/{commit}/").context["review"] == approved.get()

    reviewer = Reviewer(portal)
    reviewer.decide(commit, repository=TYPO)
    reviewer.api.post(f"reviews/{reviewer.review_of(commit, TYPO)['id']}/reopen/", {"reason": "A typo."})
    assert (portal.gate(commit, REPOSITORY)[0], portal.gate(commit, TYPO)[0]) == ("pass", "escalate")


def test_one_sign_off_is_for_the_repository_that_the_page_named_whenever_the_pipeline_asks(portal):
    use_policy(portal, always(repositories=["git.example.com/bank"]))
    early, meanwhile, reviewer = portal.commit(reviewers=None), portal.commit(reviewers=None), Reviewer(portal)
    judge_changed(portal.workspace)
    shown = [reviewer.api.get(f"reviews/{review.pk}/").json() for review in Review.objects.order_by("subject")]
    assert f"counts for {REPOSITORY} only" in portal.pages("reviewer").get(f"/reviews/{shown[0]['id']}/").text
    assert portal.gate(meanwhile, REPOSITORY)[0] == "escalate"
    assert [reviewer.sign(review).status_code for review in shown] == [201, 201]
    assert portal.gate(early, REPOSITORY)[0] == portal.gate(meanwhile, REPOSITORY)[0] == "pass"
    assert list(Review.objects.values_list("state", "repository")) == [("approved", REPOSITORY)] * 2
    assert portal.gate(early, TYPO)[0] == "escalate"
