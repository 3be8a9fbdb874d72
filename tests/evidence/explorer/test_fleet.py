import secrets
from datetime import timedelta

from django.utils import timezone

from evidence.explorer.fleet import commits_without_session, developers
from evidence.formats.values import timestamp
from evidence.records.models import Log
from tests.log_samples import lines
from tests.portal import a_run


def hook_log(owner, days_ago, harness="claude-code", version="2.1.358", collector="0.1.0", session=None, events=1):
    facts = {"ts": timestamp(timezone.now() - timedelta(days=days_ago)), "harness": harness, "owner": owner}
    facts |= {"harness_version": version, "collector_version": collector}
    start = {"session_id": session or secrets.token_hex(8), "hook_event_name": "SessionStart", "apeportal": facts}
    return lines(*(start | {"source": "startup", "number": number} for number in range(events)))


def a_fleet(portal):
    portal.take(
        hook_log("ada@example.com", 5, version="2.1.300", collector="0.0.9"),
        hook_log("ada@example.com", 2, session="twice"),
        hook_log("ada@example.com", 2, session="twice", events=2),
        hook_log("Ada@Example.com", 3, "codex", "0.177.4"),
        hook_log("bo@example.com", 20, version="2.0.1", collector="<b>words</b>"),
        hook_log("cy@example.com", 12, "gemini-cli", ""),
        hook_log("left@example.com", 100),
        hook_log("ahead@example.com", -400),
    )
    for owner, days_ago in [("@bo-gh <bo@example.com>", 2), ("cy@example.com", 12), ("di@example.com", 1)]:
        portal.commit(a_run(days_ago), owner=owner)
    portal.commit(owner="@dependabot[bot] <1+dependabot[bot]@users.noreply.github.com>")
    portal.another_workspace().take(hook_log("stranger@example.com", 1))


def test_it_shows_who_records_with_what_and_who_has_gone_quiet(portal):
    a_fleet(portal)
    found = {
        one.name: (one.activity, one.sessions, one.harnesses, one.collector) for one in developers(portal.workspace)
    }
    assert found == {
        "ada@example.com": ("recording", 3, [("claude-code", "2.1.358"), ("codex", "0.177.4")], "0.1.0"),
        "bo@example.com": ("quiet, still committing", 0, [("claude-code", "2.0.1")], ""),
        "cy@example.com": ("quiet", 0, [("gemini-cli", "")], "0.1.0"),
        "di@example.com": ("no session", 0, [], ""),
    }
    pages = portal.pages("auditor")

    def names(query):
        return [person.name[:2] for person in pages.get(f"/w/default/fleet/?{query}").context["page"].rows]

    assert names("") == ["bo", "cy", "di", "ad"]
    assert names("sort=-session") == ["ad", "cy", "bo", "di"]
    assert (names("state=quiet"), names("q=Codex+0.177"), names("q=collector+0.1.0")) == (["cy"], ["ad"], ["cy", "ad"])
    assert pages.get("/fleet/?state=asleep").status_code == 400
    assert portal.pages("reviewer").get("/fleet/").status_code == 403

    Log.objects.filter(owner="cy@example.com", format="gemini-hooks").update(restricted=True)
    assert "gemini-cli" not in pages.get("/fleet/").text


def test_an_agents_commit_is_listed_until_all_its_logs_are_there(portal):
    def attest(commit, runs, **predicate):
        portal.take(portal.producer.sign(portal.statement(runs, commit, **predicate)))

    cloud, awaited, mixed = (digit * 40 for digit in "123")
    portal.commit()
    attest("4" * 40, [a_run()], sessionsLogs=[], processType="no-agent-session")
    attest("5" * 40, [a_run(days_ago=40)], sessionsLogs=[])
    attest(cloud, [a_run()], sessionsLogs=[], custom={"commitsWithoutLogs": [cloud]})
    attest(awaited, [late := a_run()])
    portal.commit(commit=mixed, custom={"commitsWithoutLogs": ["6" * 40]})

    def listed():
        return {subject.value: subject.is_awaited for subject in commits_without_session(portal.workspace)}

    assert listed() == {cloud: False, awaited: True, mixed: False}
    page = portal.pages("admin").get(f"/fleet/commits/?q={awaited[:8]}").text
    assert ("log has not arrived" in page, cloud in page) == (True, False)
    portal.take(late.data)
    portal.commit(commit=cloud)
    assert listed() == {mixed: False}
