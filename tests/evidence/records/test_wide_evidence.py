"""Statements with many subjects that cite many logs."""

from evidence.formats.values import sha256
from evidence.records import selectors
from reviews.demo.producer import Producer
from reviews.gate import tasks, verdicts
from reviews.gate.models import Verdict
from tests.portal import a_run


def commit(number):
    return f"{number + 1:040x}"


def wide(portal, subjects, logs, **predicate):
    cited = [{"uri": f"{number}.json", "digest": {"sha256": sha256(b"%d" % number)}} for number in range(logs)]
    statement = portal.statement([a_run()], commit(0), sessionsLogs=cited, **predicate)
    return statement | {"subject": [{"name": "c", "digest": {"gitCommit": commit(n)}} for n in range(subjects)]}


def test_the_gate_loads_nothing_that_unverified_evidence_cites(portal, monkeypatch):
    assert portal.api("collector").post("evidence/", Producer().sign(wide(portal, 300, 300))).status_code == 201
    loaded, citations = [], selectors._citations
    monkeypatch.setattr(selectors, "_citations", lambda workspace, ids: loaded.extend(ids) or citations(workspace, ids))
    tasks.judge_changed(portal.workspace)
    assert Verdict.objects.filter(rules=["no-evidence"]).count() == 300
    assert loaded == []


def test_the_subjects_of_a_very_wide_statement_are_judged_when_asked_for(portal, monkeypatch):
    monkeypatch.setattr(verdicts, "MOST_PAIRS", 50)
    portal.take(portal.producer.sign(wide(portal, 10, 10)))
    other = portal.commit()
    tasks.judge_changed(portal.workspace)
    assert Verdict.objects.get().subject.value == other
    assert portal.gate(commit(7)) == ("block", ["log-missing"] * 10)


def test_many_subjects_with_many_components_are_refused(portal):
    statement = wide(portal, 1000, 1, tools=[{"name": f"tool{number}"} for number in range(1000)])
    answer = portal.api("collector").post("evidence/", portal.producer.sign(statement))
    assert (answer.status_code, "subjects times its components" in answer.text) == (413, True)
