from apeportal.trail.chain import chain_problems
from apeportal.trail.models import Entry
from evidence.formats.values import sha256
from reviews.demo.producer import alignment_statement
from tests.portal import Api, a_run

COMMIT = "a" * 40


def test_bytes_come_back_as_they_were_sent(portal):
    run, collector, auditor = a_run(), portal.api("collector"), portal.api("auditor")
    envelope = b" " + portal.producer.sign(portal.statement([run], COMMIT)) + b"\r\n"
    assert [collector.put(f"logs/{run.digest.upper()}/", run.data).status_code for _ in range(2)] == [201, 200]
    assert [collector.post("evidence/", envelope).status_code for _ in range(2)] == [201, 200]
    assert auditor.get(f"evidence/{sha256(envelope)}/").content == envelope
    assert auditor.get(f"logs/{run.digest}/").content == run.data
    assert Entry.objects.filter(action="log.read", actor="auditor", target=run.digest).count() == 1
    assert list(chain_problems(portal.workspace)) == []


def test_a_subject_lists_the_evidence_about_it_and_its_logs(portal):
    run, absent = a_run(), a_run()
    portal.take(
        run.data, *map(portal.producer.sign, [portal.statement([run, absent], COMMIT), alignment_statement(run)])
    )
    answer = portal.api("auditor").get(f"subjects/{COMMIT}/").json()
    assert [(e["kind"], e["verified"]) for e in answer["evidence"]] == [("process", True), ("alignment", True)]
    assert answer["logs"] == [{"digest": run.digest, "state": "present"}, {"digest": absent.digest, "state": "missing"}]


def test_refusals(portal):
    portal.commit(run := a_run())
    collector, log = portal.api("collector"), f"logs/{run.digest}/"
    assert Api().get(log).status_code == 401
    assert Api(headers={"Authorization": "Bearer nonsense"}).get(log).status_code == 401
    assert collector.get(log).status_code == 403
    assert portal.api("auditor").put(log, run.data).status_code == 403
    assert portal.another_workspace().api("outsider", "auditor").get(log).status_code == 404
    assert collector.put(log, b"other bytes").status_code == 400
    assert collector.post("evidence/", b"{}").json() == {"detail": "It is not a DSSE envelope."}
    assert portal.api("auditor").get("logs/%00/").status_code == 400


def test_the_schema_describes_the_calls(portal):
    assert "/api/v1/logs/{digest}/" in Api().get("schema/").json()["paths"]
