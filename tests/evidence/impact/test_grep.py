from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from apeportal.core import budget
from apeportal.jobs import runner
from apeportal.jobs.models import Job, JobFile
from apeportal.storage import store
from apeportal.storage.cipher import Damaged
from evidence.impact.text_search import forget_old_searches
from evidence.records import text_search
from evidence.records.models import Log
from tests.portal import a_run


@pytest.mark.parametrize("worth_processes", [1, 1000])
def test_grep_finds_text_and_says_what_it_could_not_search(portal, monkeypatch, worth_processes):
    monkeypatch.setattr(text_search, "WORTH_PROCESSES", worth_processes)
    runs = [
        a_run(days).prompt(name) for days, name in enumerate(["Jürgen", "JU\u0308RGEN", "Jurgen", "jürgen", "jürgen"])
    ]
    portal.commit(*runs)
    portal.another_workspace().commit(a_run().prompt("Jürgen"))
    Log.objects.filter(digest=runs[3].digest).update(restricted=True)
    store.delete(Log.objects.get(digest=runs[4].digest).blob)
    answer = portal.command("grep", "jÜrgen")
    assert set(answer["logs"]) == {runs[0].digest, runs[1].digest}
    assert answer["coverage"] == {
        "searched": 3,
        "not_searched": {"damaged": 1, "restricted": 1, "deleted": 0, "missing": 0},
    }
    since = (timezone.now() - timedelta(hours=12)).isoformat()
    assert portal.command("grep", "jürgen", "--from", since, "--repository", "shop/*")["logs"] == [runs[0].digest]
    assert portal.command("grep", "jürgen", "--repository", "bank/*")["logs"] == []
    assert "1,000" in portal.command("grep", " ", status=2)["error"]
    with pytest.raises(Damaged):
        list(text_search.scan(portal.operator, ["x"], Log.objects.all()))


def test_grep_misses_nothing_when_a_helper_is_stopped(portal, monkeypatch):
    portal.commit(run := a_run().prompt("Ask Jürgen"), a_run())
    monkeypatch.setattr(text_search, "WORTH_PROCESSES", 1)
    monkeypatch.setattr(budget, "run_each", lambda function, calls: [budget.Interrupted("Stopped.") for _ in calls])
    answer = portal.command("grep", "jürgen")
    assert answer["logs"] == [run.digest]
    assert (answer["coverage"]["searched"], answer["coverage"]["not_searched"]["damaged"]) == (2, 0)


def test_grep_takes_a_text_that_starts_with_a_hyphen(portal):
    portal.commit(run := a_run().prompt("rm -rf /home gave -42 and -----BEGIN PRIVATE KEY-----"))
    for text in ("-rf /home", "-42", "-----BEGIN PRIVATE KEY-----"):
        assert portal.command("grep", text, "--repository", "shop/*")["logs"] == [run.digest]
    assert "--form" in portal.command("grep", "home", "--form=a day", status=2)["error"]


def test_a_log_whose_commit_names_no_repository_is_in_every_one(portal):
    statement = portal.statement([run := a_run()], "c" * 40)
    del statement["subject"][0]["uri"]
    portal.take(run.data, portal.producer.sign(statement))
    portal.commit()
    assert portal.command("grep", "rounding", "--repository", "bank/*")["logs"] == [run.digest]


def test_a_search_is_its_authors_alone_and_its_term_is_in_no_table(portal):
    portal.commit(run := a_run().prompt("Write to quokka@example.org"), a_run())
    api = portal.api("auditor")
    path = f"text-searches/{api.post('text-searches/', {'text': 'QUOKKA@'}).json()['id']}/"
    answer = api.get(path).json()
    assert (answer["state"], answer["logs"], answer["coverage"]["searched"]) == ("done", [run.digest], 2)
    assert portal.api("reviewer").get(path).status_code == 404
    assert JobFile.objects.get().logs == [run.digest]
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT count(*) FROM {table} t WHERE t::text ILIKE '%quokka%'")
            assert cursor.fetchone() == (0,), table
    Job.objects.update(created_at=timezone.now() - timedelta(days=8))
    forget_old_searches(portal.workspace)
    assert (api.get(path).status_code, JobFile.objects.count()) == (404, 0)


def test_excerpts_are_text_and_mask_secrets(portal):
    token = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    portal.commit(run := a_run().call("Bash", {"command": f"<b>curl</b> Evil.Example -u {token}"}))
    pages = portal.pages("auditor")
    address = pages.post("/impact/text/", {"text": "evil.example"}).url
    assert run.digest in pages.get(address).text
    excerpt = pages.get(f"{address}{run.digest}/").text
    assert "&lt;b&gt;curl&lt;/b&gt; <mark>Evil.Example</mark>" in excerpt
    assert ("?event=4" in excerpt, token in excerpt) == (True, False)
    Log.objects.update(restricted=True)
    assert pages.get(f"{address}{run.digest}/").status_code == 403


def test_waiting_for_a_search_ends_when_it_does(portal, monkeypatch):
    portal.commit(run := a_run())
    api = portal.api("auditor")
    monkeypatch.setattr(runner, "_send", lambda job_id: None)
    path = f"text-searches/{api.post('text-searches/', {'text': 'rounding'}).json()['id']}/"
    assert api.get(path).json()["state"] == "waiting"
    assert api.get(f"{path}?wait=6").status_code == 400
    monkeypatch.setattr(runner.time, "sleep", lambda seconds: runner.run_job(Job.objects.get().pk))
    assert api.get(f"{path}?wait=5").json()["logs"] == [run.digest]
