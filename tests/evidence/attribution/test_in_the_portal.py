"""A change in the portal: its title, its lines, its pages, and its keeping."""

import html
import json
import re

from django.db import connection
from playwright.sync_api import expect

from apeportal.core import budget
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Role
from evidence.attribution import diff, views
from evidence.attribution.activity import read_activity
from evidence.attribution.shares import shares
from evidence.attribution.tracing import trace
from evidence.formats.changes import CHANGE_FORMAT, read_change
from evidence.formats.values import sha256
from evidence.records.models import Caption, Log, Subject
from reviews.assessments.models import Finding
from reviews.demo.producer import Producer
from reviews.retention.expiry import start_sweep
from reviews.retention.restrictions import lift, restrict
from tests.made_up_tokens import RARER, made_up
from tests.portal import a_run
from tests.reviews.retention.officers import Officers

TITLE = "Round VAT to cents"


def text(client, address):
    answer = client.get(address)
    assert answer.status_code == 200, address
    return answer.content.decode()


def the_change():
    return Log.objects.get(format=CHANGE_FORMAT)


def test_the_title_and_the_lines(portal, rounded):
    commit, api = rounded.attest(portal, reviewer=""), portal.api("auditor")
    subject = api.get(f"subjects/{commit}/").json()
    assert (subject["title"], [log["digest"] for log in subject["logs"]]) == (TITLE, [rounded.digest])

    def by(event, start, end):
        return {"start": start, "end": end, "origin": "agent", "log": rounded.digest, "event": event}

    unknown = {"start": 2, "end": 2, "origin": "unknown", "log": None, "event": None}
    answer = api.get(f"subjects/{commit}/lines/").json()
    assert {file["path"]: file["ranges"] for file in answer["files"]} == {
        "test_vat.py": [by(rounded.testing, 1, 5)],
        "vat.py": [unknown, by(rounded.rounding, 6, 7)],
    }
    assert answer["gaps"] == []
    assert the_change().digest in Entry.objects.filter(action="log.read").values_list("target", flat=True)
    share = shares(portal.workspace, Subject.objects.all())[Subject.objects.get().pk]
    assert (share.agent, share.added) == (7, 8)

    record = json.loads(api.get(f"subjects/{commit}/agent-trace/").content)
    assert (record["version"], record["vcs"]) == ("0.1.0", {"type": "git", "revision": commit})
    by_hand, agents = record["files"][1]["conversations"]
    assert by_hand == {"contributor": {"type": "unknown"}, "ranges": [{"start_line": 2, "end_line": 2}]}
    assert agents["contributor"] == {"type": "ai", "model_id": "anthropic/claude-opus-4-8"}
    assert agents["url"].endswith(f"/sessions/{rounded.digest}/?event={rounded.rounding}")

    portal.gate(commit)
    pages = portal.pages("everything", *Role.values)
    for address in ("/", "/reviews/", "/reviews/1/", "/subjects/", f"/subjects/{commit}/", "/impact/?tool=Edit"):
        assert TITLE in text(pages, address), address
    for address in ("/reviews/?q=vat+TO+cents", "/subjects/?q=vat+TO+cents"):
        assert TITLE in text(pages, address) and TITLE not in text(pages, address + "x")
    for query in ("WHOLE cents", "vat to cents", "opus", "claude-code"):
        assert text(pages, f"/sessions/?q={query}").count('<td class="task">') == 1, query
    assert "Untitled" not in text(pages, "/sessions/")
    assert not Finding.objects.filter(log=the_change()).exists()
    assert portal.command("audit")["problems"] == []


def in_the_database(words):
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names(cursor)
        rows = (cursor.execute(f'SELECT t::text FROM "{table}" t').fetchall() for table in tables)
        dump = str(list(rows))
    return [word for word in words if word in dump or word.encode().hex() in dump]


def test_a_change_is_held_and_erased_like_a_log(portal, rounded):
    commit = rounded.attest(portal)
    verdict, change, api = portal.gate(commit), the_change(), portal.api("compliance")
    pages = portal.pages("compliance")
    text(pages, f"/subjects/{commit}/")
    assert in_the_database([TITLE, "whole cents", "Quilla", "test_vat", commit]) == [commit]
    assert portal.command("grep", "quilla exemple")["logs"] == [change.digest]

    officers = Officers(portal)
    for scope in ({"subjects": [commit]}, {"logs": [rounded.digest]}):
        hold = officers.hold(**scope)
        assert officers.kept_by(officers.propose(change)) == {change.digest: "hold"}
        assert change.digest in text(pages, f"/holds/{hold}/logs/")
        officers.release(hold)
    assert officers.erase(mentions=["Quilla Exemple"])["state"] == "done"

    assert dict(Log.objects.values_list("digest", "state")) == {change.digest: "erased", rounded.digest: "present"}
    assert portal.gate(commit) == verdict
    assert api.get(f"subjects/{commit}/").json()["title"] == ""
    answer = api.get(f"subjects/{commit}/lines/").json()
    assert (answer["files"], answer["change"]["state"], answer["gaps"]) == ([], "erased", ["The change is erased."])
    page = text(pages, f"/subjects/{commit}/")
    assert "The change is erased." in page and "Quilla" not in page and TITLE not in page
    assert not Caption.objects.filter(log=change).exists()
    rounded.attest(portal)
    assert the_change().state == "erased"


def test_a_change_expires_with_its_session_and_the_share_stays(portal, rounded):
    commit = Subject.objects.filter(value=rounded.attest(portal))
    shares(portal.workspace, commit.all())
    portal.command("retention", "add", "--months", 12, "--confirm")
    start_sweep(portal.operator)
    assert set(Log.objects.values_list("state", flat=True)) == {"expired"} and not Caption.objects.exists()
    assert [share.agent for share in shares(portal.workspace, commit.all()).values()] == [7]


def test_a_share_has_no_figure_while_a_log_cannot_be_read(portal, rounded, monkeypatch):
    commit, officer = Subject.objects.filter(value=rounded.attest(portal)), portal.actor("compliance")

    def traced():
        return [(share.agent, share.added) for share in shares(portal.workspace, commit.all()).values()]

    for log in (Log.objects.get(digest=rounded.digest), the_change()):
        restrict(officer, [log])
        assert traced() == [(0, 0)]
        lift(officer, [log])
    run_each = budget.run_each
    for stopped in (read_change, read_activity, trace):

        def run_or_stop(function, calls, stopped=stopped):
            if function is stopped or stopped in calls[0].arguments:
                return [budget.Interrupted("Stopped.") for _ in calls]
            return run_each(function, calls)

        with monkeypatch.context() as patch:
            patch.setattr(budget, "run_each", run_or_stop)
            assert traced() == [(0, 0)]
    assert traced() == [(7, 8)]


def test_a_commit_whose_log_was_deleted_before_it_was_counted_has_no_share(portal, rounded):
    commit = Subject.objects.filter(value=rounded.attest(portal))
    Log.objects.filter(digest=rounded.digest).update(state=Log.State.ERASED)
    assert [share.added for share in shares(portal.workspace, commit).values()] == [0]


def test_a_restricted_log_or_change_shows_nothing_of_itself(portal, rounded):
    commit, pages, officer = rounded.attest(portal), portal.pages("auditor"), portal.actor("compliance")
    assert "Now add a test" in text(pages, f"/subjects/{commit}/")
    restrict(officer, Log.objects.filter(digest=rounded.digest))
    page = text(pages, f"/subjects/{commit}/")
    assert "Now add a test" not in page and "It is restricted." in page and "8 are of unknown origin" in page
    assert '<td class="task">' not in text(pages, "/sessions/?q=whole+cents")
    restrict(officer, [the_change()])
    page = text(pages, f"/subjects/{commit}/")
    assert TITLE not in page and "Quilla" not in page
    assert pages.get(f"/subjects/{commit}/change/lines/?file=0").status_code == 404


def test_unverified_evidence_cannot_retitle_a_commit_or_replace_its_diff(portal, rounded):
    commit = rounded.attest(portal)
    forged = portal.api("auditor").get(f"logs/{the_change().digest}/").content.replace(b"Round VAT", b"Harmless")
    cited = {"change": {"digest": {"sha256": sha256(forged)}}, "sourceCommits": ["a" * 40]}
    portal.take(forged, Producer().sign(portal.statement([a_run()], commit, custom=cited)))
    page = text(portal.pages("auditor"), f"/subjects/{commit}/")
    assert TITLE in page and "Harmless" not in page
    other = portal.commit(custom=cited)
    assert "that of another commit" in text(portal.pages("auditor"), f"/subjects/{other}/")


def test_a_range_is_shown_whole_but_the_lines_are_the_commits_own(portal, rounded):
    rounded.attest(portal)
    rounded.write("more.py", "MORE = 1\n")
    commit = rounded.save("Add more")
    rounded.attest(portal, "--from-range", "HEAD~2..HEAD")
    rounded.attest(portal)
    assert "3 files" in text(portal.pages("auditor"), f"/subjects/{commit}/")
    assert [file["path"] for file in portal.api("auditor").get(f"subjects/{commit}/lines/").json()["files"]] == [
        "more.py"
    ]


def test_a_long_diff_comes_in_parts_with_its_secrets_hidden(portal, shop, monkeypatch):
    monkeypatch.setattr(diff, "LINES_AT_ONCE", 3)
    monkeypatch.setattr(views, "LARGEST_IN_PAGE", 0)
    token = made_up(next(iter(RARER.values())), 1)
    shop.type("a.txt", f"one\ntwo\u202e\n<b>\nkey {token}\nfive\n")
    commit, pages = shop.save(), portal.pages("auditor")
    shop.attest(portal, "--no-mask-secrets")
    assert "Loading the diff" in text(pages, f"/subjects/{commit}/")
    first = text(pages, f"/subjects/{commit}/change/")
    assert all(part in first for part in ("U+202E", "&lt;b&gt;", "2 lines left")) and "five" not in first
    rest = text(pages, f"/subjects/{commit}/change/lines/?file=0&start=3")
    assert "five" in rest and "two" not in rest and token not in rest
    reveal = html.unescape(re.search(r'class="secret" hx-post="([^"]+)"', rest)[1])
    assert token in pages.post(reveal).content.decode()


def test_reindex_mends_a_caption_that_audit_finds_changed(portal, rounded):
    commit = rounded.attest(portal)
    Caption.objects.update(sealed=b"edited")
    assert len(portal.command("audit", status=1)["problems"]) == 2
    portal.command("reindex")
    assert Subject.objects.get(value=commit).shown_title == TITLE


def test_from_a_line_to_its_event_and_back(portal, rounded, server, visit):
    for _ in range(50):
        rounded.read("vat.py")
    late = rounded.write("poetry.lock", "a pinned package\nanother pinned package\n")
    rounded.git("add", "--all")
    rounded.git("commit", "--amend", "--no-edit")
    portal.gate(rounded.attest(portal, reviewer=""))
    portal.member("reviewer")
    visitor = visit(server, "reviewer")
    page = visitor.page
    page.set_viewport_size({"width": 1280, "height": 800})
    visitor.open("/reviews/1/")
    expect(page.locator("#summary")).to_contain_text("Round the VAT to whole cents.")
    expect(page.locator("#summary")).to_contain_text("passed pytest -q after 1 failed run")
    current = page.locator("#session .row[aria-current]")

    page.locator(".diff").get_by_text("def test_cents").click()
    expect(current).to_have_attribute("data-event", str(rounded.testing))
    expect(current).to_be_in_viewport()
    expect(page.locator("#behind")).to_contain_text("Now add a test for it.")
    left, right = (page.locator(selector).bounding_box() for selector in (".diff", "#session"))
    assert left["x"] + left["width"] < right["x"] and right["height"] > 650

    page.locator(f'#session [data-event="{rounded.rounding}"] .wrote').click()
    expect(page.locator(".run[aria-current]")).to_contain_text("round(exact, 2)")
    expect(page.locator("#behind")).to_contain_text("Round the VAT")
    assert visitor.accessibility_problems() == []

    page.get_by_label("Search this log").fill("pinned")
    page.locator(f'#session [data-event="{late}"] .wrote').click()
    expect(page.locator(".run[aria-current]")).to_contain_text("another pinned package")

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.set_viewport_size({"width": 1280, "height": 800})
    visitor.open("/sessions/")
    assert page.locator(".table").evaluate("table => table.scrollWidth <= table.clientWidth")
