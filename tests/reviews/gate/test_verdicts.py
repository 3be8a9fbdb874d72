from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from apeportal.db.locks import writing
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.records.keys import revoke_key, trust_key
from evidence.records.models import Subject
from reviews.demo.producer import alignment_statement, process_statement
from reviews.gate import tasks
from reviews.gate.actions import ask
from reviews.gate.evaluation import judge_groups
from reviews.gate.models import Review, Verdict
from reviews.gate.tasks import judge_changed
from reviews.gate.verdicts import store, verdicts_at_hand
from tests.portal import a_run
from tests.reviews.desk_support import REPOSITORY, Reviewer, always, use_policy

CASES = [
    ({}, "pass", []),
    ({"result": "APPROVED"}, "pass", []),
    *(({"result": result}, "block", ["bad-result"]) for result in ("FAILED", "CANCELLED", "REJECTED")),
    ({"sessionsLogs": None}, "block", ["no-log"]),
    ({"sessionsLogs": [{"digest": {"sha256": "0" * 64}}]}, "block", ["log-missing"]),
    ({"sessionsLogs": [{"digest": {"sha256": "0" * 65}}]}, "block", ["log-unverifiable"]),
    ({"processType": "code-review", "result": "APPROVED"}, "block", ["no-development-evidence"]),
    ({"reviewers": [" "]}, "escalate", ["no-reviewer"]),
    ({"reviewers": None, "result": "FAILED"}, "block", ["bad-result", "no-reviewer"]),
    ({"result": "MAYBE"}, "escalate", ["unknown-result"]),
    ({"result": None}, "escalate", ["unknown-result"]),
    ({"processType": "promotion"}, "escalate", ["unknown-process-type"]),
]


def test_what_a_statement_says_decides(portal):
    for predicate, verdict, rules in CASES:
        assert portal.gate(portal.commit(**predicate)) == (verdict, rules), predicate


@pytest.mark.parametrize("subject", ["f" * 40, "fffffff", "main"])
def test_an_unknown_subject_blocks(portal, subject):
    answer = portal.api("collector").get(f"gate/{subject}/")
    assert (answer.status_code, answer.json()["verdict"]) == (200, "block")


def test_alignment_on_a_log_reaches_its_commit_however_late(portal):
    commit = portal.commit(run := a_run())
    assert portal.gate(commit) == ("pass", [])
    portal.take(portal.producer.sign(alignment_statement(run, "It left the task.")))
    assert portal.command("gate", commit, status=3)["reasons"][0]["rule"] == "misaligned"


def test_unverified_evidence_is_ignored_unless_it_is_adverse_and_its_key_revoked(portal):
    commit, key = portal.commit(run := a_run()), PrivateKey.generate()
    portal.take(dsse.sign(portal.statement([run, a_run()], commit, result="FAILED"), key))
    assert portal.gate(commit) == ("pass", [])
    trust_key(portal.operator, "second", key.public.pem.encode())
    assert portal.gate(commit) == ("block", ["bad-result", "log-missing"])
    revoke_key(portal.operator, "second")
    assert portal.gate(commit) == ("escalate", ["revoked-adverse"])


def test_a_support_case_escalates_until_its_log_is_held(portal):
    run = a_run()
    portal.take(
        portal.producer.sign(process_statement(run.resource, [run], processType="support-process", sessionsLogs=None))
    )
    assert portal.gate(run.digest) == ("escalate", ["log-withheld"])
    portal.take(run.data)
    assert portal.gate(run.digest) == ("pass", [])


def test_only_recent_work_opens_a_review_unasked(portal):
    old, recent = (portal.commit(a_run(days), reviewers=None) for days in (30, 1))
    judge_changed(portal.workspace)
    assert [review.subject.value for review in Review.objects.all()] == [recent]
    portal.gate(old)
    assert Review.objects.filter(state="open").count() == 2


def test_asking_again_reads_the_stored_verdict_and_writes_nothing(portal, django_assert_num_queries):
    commit = portal.commit(reviewers=None)
    for repository in ("", REPOSITORY):
        first = ask(portal.operator, commit, repository)
        with django_assert_num_queries(0):  # its one prepared statement goes past the ORM
            assert ask(portal.operator, commit, repository) == first


def test_a_review_that_opened_unasked_closes_if_the_repository_needs_none(portal):
    use_policy(portal, always(repositories=["git.example.com/bank/*"]))
    commit = portal.commit()
    judge_changed(portal.workspace)
    assert Review.objects.get().state == "open"
    assert portal.gate(commit, REPOSITORY) == ("pass", [])
    portal.commit(commit=commit)
    judge_changed(portal.workspace)
    assert Review.objects.get().state == "closed"


def test_a_new_policy_reaches_every_subject_and_reopens_no_old_review(portal, monkeypatch):
    monkeypatch.setattr(tasks, "BATCH", 2)
    commits = [portal.commit(a_run(30), reviewers=None) for _ in range(5)]
    Reviewer(portal).decide(commits[0])
    Review.objects.update(opened_at=timezone.now() - timedelta(days=30))
    judge_changed(portal.workspace)
    use_policy(portal, always())
    judge_changed(portal.workspace)
    assert Verdict.objects.filter(current=True, outcome="escalate", policy_version=1).count() == 5
    assert Review.objects.get().state == "closed"


@pytest.mark.parametrize("change", ["evidence", "policy"])
def test_what_changes_between_judging_and_storing_is_judged_again(portal, change):
    commits = [portal.commit(), portal.commit()]
    subjects = [Subject.objects.get(value=commit) for commit in commits]
    groups = judge_groups(portal.workspace, subjects, "")
    assert [group[0].verdict.outcome for group in groups] == ["pass", "pass"]
    if change == "evidence":
        portal.commit(commit=commits[0], result="FAILED")
    else:
        use_policy(portal, always(effect="block", when=f'subject == "{commits[0]}"'))
    with writing(portal.workspace):
        stored = store(portal.workspace, groups)
    assert [stored[subject.pk].outcome for subject in subjects] == ["block", "pass"]
    assert not Verdict.objects.filter(subject=subjects[0], outcome="pass").exists()


def test_a_list_neither_reads_logs_nor_waits_for_the_write_lock(portal):
    portal.gate(screened := portal.commit())
    portal.commit()
    use_policy(portal, always())

    def listed():
        try:
            return verdicts_at_hand(portal.workspace, list(Subject.objects.all()))
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool, writing(portal.workspace):
        found = pool.submit(listed).result(timeout=60)
    (verdict,) = found.values()
    assert (verdict.subject.value, verdict.outcome) == (screened, "escalate")
