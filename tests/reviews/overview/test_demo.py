import html
import re
import subprocess

from reviews.demo.workspace import WITHOUT_GIT, fill_demo
from reviews.gate.models import SignOff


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
    fill_demo()
    assert written_in(home) == before

    *commits, impact, erasure = stops(admin)
    waiting, clean, squashed, misled, following, altered, excepted = (page.context["verdict"] for page in commits)
    assert (waiting.outcome, waiting.rules) == ("escalate", ["edited-ci"])
    assert [verdict.outcome for verdict in (clean, misled, altered)] == ["pass", "escalate", "block"]
    assert (squashed.outcome, [derived.rule for derived in squashed.derived]) == ("pass", ["edited-ci"])
    assert SignOff.objects.filter(decision="approve").count() == 1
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
    assert "runs in production" in impact.text and "v1.2 and 1 more release" in impact.text
    assert 'name="mentions"' in erasure.text
    assert "by exception" in admin.get("/w/demo/subjects/").text
    assert "Start here" not in admin.get("/w/default/").text


def test_without_git_it_says_what_it_leaves_out(portal, tmp_path, monkeypatch, capsys):
    admin = portal.pages("admin")
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    fill_demo()
    assert WITHOUT_GIT in capsys.readouterr().err and WITHOUT_GIT in admin.get("/w/demo/").text
    [erasure] = stops(admin)
    assert 'name="mentions"' in erasure.text and "SUP-8821" in admin.get("/w/demo/subjects/").text
