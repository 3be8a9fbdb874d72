import threading
from datetime import timedelta

import pytest
from django.utils import timezone

from apeportal.errors import Invalid
from apeportal.jobs.models import Routine
from apeportal.jobs.names import dotted_path
from apeportal.jobs.queues import PROMPT
from reviews.gate import statuses
from reviews.gate.forges import connect_forge, forge_for
from reviews.gate.models import Forge, GateRequest, Review
from reviews.gate.statuses import post_statuses
from reviews.gate.tasks import judge_ahead, judge_changed
from tests.fakes import serving
from tests.programs import eventually
from tests.reviews.desk_support import REPOSITORY, Listener, Reviewer, use_policy

COMMIT = "c" * 40


@pytest.fixture
def forge():
    with Listener() as listener:
        yield listener


def work(portal):
    judge_changed(portal.workspace)
    post_statuses(portal.workspace)


def time_passes():
    Forge.objects.update(paused_until=None)
    GateRequest.objects.exclude(post_at=None).update(post_at=timezone.now())


@pytest.mark.parametrize(
    ("kind", "path", "header", "name", "failure"),
    [
        ("github", "/repos/shop/orders", ("Authorization", "Bearer secret"), "context", "failure"),
        ("gitlab", "/projects/shop%2Forders", ("PRIVATE-TOKEN", "secret"), "name", "failed"),
    ],
)
def test_the_status_follows_the_verdict_and_is_posted_only_on_change(portal, forge, kind, path, header, name, failure):
    connect_forge(portal.operator, kind, "https://git.example.com/shop/", "secret", forge.url)
    portal.command("gate", COMMIT, "--repository", REPOSITORY, status=1)
    assert forge.sent("state") == [failure]
    portal.commit(commit=COMMIT, reviewers=None)
    work(portal)
    portal.commit(commit=COMMIT, result="MAYBE")
    portal.gate(COMMIT, REPOSITORY)
    portal.gate(COMMIT, "git.example.com/shopping/cart")
    work(portal)
    Reviewer(portal).decide(COMMIT, repository=REPOSITORY)
    work(portal)
    assert forge.sent("state") == [failure, "pending", "success"]
    where, headers, body = forge.requests[1]
    assert (where, headers[header[0]], body[name]) == (f"{path}/statuses/{COMMIT}", header[1], "apeportal/gate")
    assert body["target_url"].endswith(f"/w/default/reviews/{Review.objects.get(repository=REPOSITORY).pk}/")
    assert b"secret" not in bytes(Forge.objects.get().token)


def test_a_failed_post_is_retried_when_the_forge_allows(portal, forge):
    connect_forge(portal.operator, "github", "git.example.com", "secret", forge.url)
    for _ in range(2):
        portal.gate(portal.commit(), REPOSITORY)
    forge.answers = [(403, {"Retry-After": "600"}, {}), (502, {}, {}), (422, {}, {})]
    work(portal)
    work(portal)
    assert len(forge.requests) == 1
    assert all(row.post_at > timezone.now() + timedelta(minutes=5) for row in GateRequest.objects.all())
    assert "GitHub answered 403" in portal.pages("admin").get("/forges/").text
    for _ in range(3):
        time_passes()
        work(portal)
    assert list(GateRequest.objects.values_list("posted", "post_at", "error")) == [("pass", None, "")] * 2


@pytest.mark.parametrize("status", [403, 429])
def test_a_secondary_rate_limit_stops_the_batch_for_a_minute_and_then_longer(portal, forge, status):
    connect_forge(portal.operator, "github", "git.example.com", "secret", forge.url)
    portal.gate(portal.commit(), REPOSITORY)
    limited = (status, {"x-ratelimit-remaining": "4321"}, {"message": "You have exceeded a secondary rate limit."})
    for tries, seconds in [(1, 60), (2, 120)]:
        forge.answers = [limited]
        time_passes()
        portal.gate(f"{tries:040}", REPOSITORY)
        began = timezone.now()
        work(portal)
        assert len(forge.requests) == tries
        assert Forge.objects.get().paused_until >= began + timedelta(seconds=seconds)
        GateRequest.objects.filter(attempts=0).delete()


def test_a_missing_right_pauses_nothing_and_a_long_batch_is_paced(portal, forge, monkeypatch):
    monkeypatch.setattr(statuses, "GITHUB_POSTS_A_MINUTE", 3)
    connect_forge(portal.operator, "github", "git.example.com", "secret", forge.url)
    for number in range(5):
        portal.gate(f"{number:040}", REPOSITORY)
    forge.answers = [(403, {}, {"message": "Resource not accessible by personal access token"})]
    work(portal)
    work(portal)
    assert len(forge.requests) == 3
    time_passes()
    work(portal)
    assert set(GateRequest.objects.values_list("posted", flat=True)) == {"block"}


def test_a_post_of_unknown_fate_is_made_good(portal, forge):
    connect_forge(portal.operator, "github", "git.example.com", "secret", forge.url)
    commit, reviewer = portal.commit(reviewers=None), Reviewer(portal)
    portal.gate(commit, REPOSITORY)
    work(portal)
    reviewer.decide(commit, repository=REPOSITORY)
    forge.answers = [(504, {}, {})]
    work(portal)
    reviewer.api.post(f"reviews/{Review.objects.get().pk}/reopen/", {"reason": "Too quick."})
    time_passes()
    work(portal)
    assert forge.sent("state") == ["pending", "success", "pending"]


def test_observe_mode_records_what_would_happen_and_stops_nothing(portal, forge):
    connect_forge(portal.operator, "github", "git.example.com", "secret", forge.url)
    use_policy(portal, observe=["git.example.com/shop/*"])
    unreviewed = portal.commit(reviewers=None)
    work(portal)
    for commit, would in ((COMMIT, "block"), (unreviewed, "escalate")):
        answer = portal.command("gate", commit, "--repository", REPOSITORY)
        assert (answer["verdict"], answer["would"], answer["review"]) == ("pass", would, None)
    assert not Review.objects.exists()
    assert forge.sent("description")[0] == "Observe mode: would block (no-evidence)"
    assert "would block" in portal.pages("auditor").get("/gate/").text
    assert portal.gate(COMMIT)[0] == "block"
    use_policy(portal)
    work(portal)
    assert forge.sent("state") == ["success", "success", "failure", "pending"]
    assert Review.objects.get().state == "open"


@pytest.mark.parametrize(
    ("kind", "path", "answer"),
    [
        ("github", "/repos/shop/orders/commits/{}", {"files": [{"filename": "vat.py", "patch": "@@\n-a\n+<b>\u202e"}]}),
        (
            "gitlab",
            "/projects/shop%2Forders/repository/commits/{}/diff",
            [{"new_path": "vat.py", "diff": "+<b>\u202e"}],
        ),
    ],
)
def test_the_review_shows_the_diff_as_text(portal, forge, kind, path, answer):
    connect_forge(portal.operator, kind, "git.example.com", "secret", forge.url)
    portal.gate(commit := portal.commit(reviewers=None))
    forge.answers = [(200, {}, answer), (500, {}, {})]
    client, address = portal.pages("reviewer"), f"/reviews/{Review.objects.get().pk}/diff/"
    text = client.get(address).text
    assert "vat.py" in text and '<span class="line added">+&lt;b&gt;' in text and "U+202E" in text
    assert forge.requests[0][0] == path.format(commit) + "?per_page=100"
    assert "answered 500" in client.get(address).text


def test_the_token_goes_only_to_the_forge_and_only_for_its_repositories(portal):
    with pytest.raises(Invalid):
        connect_forge(portal.operator, "github", "git.example.com", "secret", "http://git.example.com")
    portal.pages("admin").post("/forges/", {"kind": "github", "repositories": "git.example.com/shop/*", "token": "x"})
    assert Forge.objects.get().api_url == "https://git.example.com/api/v3"
    assert forge_for(portal.workspace, REPOSITORY)
    for name in ("shop/..", "shop/orders/issues/1", "shop/a%2f", "shops/orders"):
        assert forge_for(portal.workspace, f"git.example.com/{name}") is None


def test_a_status_does_not_wait_for_a_long_sweep(portal, forge):
    connect_forge(portal.operator, "github", "git.example.com/shop", "secret", forge.url)
    portal.gate(portal.commit(commit=COMMIT), REPOSITORY)
    work(portal)
    portal.commit(commit=COMMIT, result="FAILED")
    sweeping = {"started_at": timezone.now() - timedelta(minutes=1), "unfinished_runs": 1}
    Routine.objects.create(workspace=portal.workspace, function=dotted_path(judge_changed), **sweeping)
    judge_ahead(portal.workspace)
    post_statuses(portal.workspace)
    assert forge.sent("state") == ["success", "failure"]


def test_the_gate_command_leaves_a_hanging_forge_to_the_worker(portal, monkeypatch):
    released = threading.Event()

    def hanging_forge(request):
        released.wait(60)
        return 201, {}

    monkeypatch.setattr(statuses, "COMMAND_WAITS_SECONDS", 0.1)
    Routine.objects.create(workspace=portal.workspace, function="a sign of life", queue=PROMPT.name)
    with serving(hanging_forge) as host:
        connect_forge(portal.operator, "github", "git.example.com/shop", "secret", f"http://{host}")
        assert portal.command("gate", portal.commit(), "--repository", REPOSITORY)["verdict"] == "pass"
        assert GateRequest.objects.values_list("posted", "attempts").get() == ("", 0)
        released.set()
        eventually(GateRequest.objects.filter(posted="pass", post_at=None).exists)
