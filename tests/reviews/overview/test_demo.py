import ast
import html
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from django.test import Client
from django.utils import timezone

from apeportal.workspaces.models import Workspace
from reviews.demo import everyday
from reviews.demo.clone import Clone
from reviews.demo.features import FEATURES, feature_of, starting_files, things_in
from reviews.demo.script import DEVELOPERS
from reviews.demo.session import Session
from reviews.demo.staff import ANSWERS
from reviews.demo.working_days import stories_begin, working_time
from reviews.demo.workspace import WITHOUT_GIT, fill_demo
from reviews.gate.models import SignOff
from reviews.gate.tasks import judge_changed


def stops(admin):
    tour = admin.get("/w/demo/").text.partition("Start here")[2].partition("</details>")[0]
    return [admin.get(html.unescape(to)) for to in re.findall('href="(.*?)"', tour)]


def written_in(home):
    """The portal's secret scanner caches its rules under .cache, whatever is imported."""
    paths = (path for path in home.rglob("*") if not path.is_relative_to(home / ".cache"))
    return {path: path.stat().st_mtime_ns for path in paths}


def test_each_stop_of_the_tour_shows_what_it_promises(portal, tmp_path, monkeypatch):
    # Any of these would stop a commit, or send it to the user's own repository.
    (home := tmp_path / "user").mkdir()
    (home / ".gitconfig").write_text("[commit]\ngpgsign = true\n[gpg]\nprogram = false\n")
    subprocess.run(["git", "init", "--quiet", home], check=True)
    for name, value in {"HOME": home, "GIT_CONFIG_GLOBAL": home / ".gitconfig", "GIT_DIR": home / ".git"}.items():
        monkeypatch.setenv(name, str(value))
    before = written_in(home)
    admin = portal.pages("admin")
    passwords = fill_demo(sessions=3)
    assert written_in(home) == before
    judge_changed(Workspace.objects.get(name="demo"))

    *commits, impact, sessions, decided, teams, erasure = stops(admin)
    waiting, clean, squashed, misled, following, altered, excepted = (page.context["verdict"] for page in commits)
    assert (waiting.outcome, waiting.rules) == ("escalate", ["edited-ci"])
    assert [verdict.outcome for verdict in (clean, misled, altered)] == ["pass", "escalate", "block"]
    assert (squashed.outcome, [derived.rule for derived in squashed.derived]) == ("pass", ["edited-ci"])
    assert SignOff.objects.filter(review__pull_request__endswith="/billing/pull/27").count() == 1
    assert (following.outcome, following.rules) == ("escalate", ["session-rejected"])
    assert excepted.outcome == "pass" and excepted.exception and commits[-1].context["review"].state == "open"

    change = commits[0].text
    assert "in 5 commits" in change and "27 added lines are traced to the agent, and 2 are of unknown" in change
    assert "after 1 failed run" in change
    queue = admin.get("/w/demo/reviews/").text
    assert queue.count("<tr data-row") == 5 and "3 more commits of this pull request" in queue
    titles = [review.subject.shown_title for review in admin.get("/w/demo/").context["reviews"]["next"]]
    assert [title for title in titles if "card" in title] == [
        "Take gift cards at checkout",
        "Stop charging a card twice",
    ]
    release = admin.get(f"/w/demo/releases/{clean.subject.value}/?repository={clean.repository}")
    assert "8 of 9" in release.text

    assert "Stop reminders after a refund" in impact.text and "Send e-mails through Postmark" not in impact.text
    assert "runs in production" in impact.text and "v1.3.0 and" in impact.text
    assert "Send e-mails without postmark-mcp" not in impact.text
    assert all(harness in sessions.text for harness in ("claude-code", "codex"))

    past = SignOff.objects.filter(review__opened_at__lt=stories_begin(timezone.now()))
    assert {(*one.rules, one.decision) for one in past} == {(rule, said[0]) for rule, said in ANSWERS.items()}
    assert all(timedelta() < one.signed_at - one.review.opened_at < timedelta(hours=1) for one in past)
    assert decided.text.count("<tr data-row") == len(past) + 2

    assert "Payments" in teams.text
    leila = Client()
    assert leila.login(username="demo-leila", password=passwords["demo-leila"])
    assert set(re.findall(r"git\.example\.com/shop/(\w+)", leila.get("/w/demo/subjects/").text)) == {"billing"}
    today = leila.get("/w/demo/").text
    assert "Upgrade the PDF library" in today and "Start here" not in today

    assert 'name="mentions"' in erasure.text
    assert "by exception" in admin.get("/w/demo/subjects/").text
    assert "Start here" not in admin.get("/w/default/").text


def test_past_work_falls_in_working_hours_whenever_the_demo_starts():
    for hour in range(7 * 24):
        today = datetime(2027, 1, 4, tzinfo=UTC) + timedelta(hours=hour)
        *stories, earlier = (working_time(today, days_ago) for days_ago in (0.9, 1.2, 1.5, 2, 4.01))
        assert all(at.weekday() < 5 and 8 <= at.hour < 16 for at in (*stories, earlier))
        assert earlier < stories_begin(today) < min(stories) and max(stories) < working_time(today, 0.3)


def test_every_feature_leaves_valid_code_with_its_slips_mended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(everyday, "SLIP_CHANCE", 1)
    for repository, people in DEVELOPERS.items():
        clone = Clone(tmp_path, repository)
        clone.person = people[0]
        for path, text in starting_files(repository).items():
            clone.save(path, text)
        for words in things_in(repository):
            agent = Session(clone)
            for outline in clone.random.sample(FEATURES["features"], len(FEATURES["features"])):
                for step in feature_of(outline, words, 1).steps:
                    everyday.take(agent, step, words["plural"])
                    assert all(edit.new in Path(edit.path).read_text() for edit in step.edits)
            assert b"1 failed" in agent.log
        assert all(ast.parse(path.read_text()).body for path in Path().rglob("*.py"))


def test_without_git_it_says_what_it_leaves_out(portal, tmp_path, monkeypatch, capsys):
    admin = portal.pages("admin")
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    fill_demo()
    assert WITHOUT_GIT in capsys.readouterr().err and WITHOUT_GIT in admin.get("/w/demo/").text
    [erasure] = stops(admin)
    assert 'name="mentions"' in erasure.text and "SUP-8821" in admin.get("/w/demo/subjects/").text
