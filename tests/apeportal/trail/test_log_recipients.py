"""Filtered by a log's digest, the trail shows everyone who received its text, and what became of it."""

import pytest

from apeportal.trail.chain import record
from evidence.explorer.task_names import tasks_of
from evidence.records.models import Log
from reviews.retention.models import Redaction
from tests.reviews.retention.officers import NAME, Officers, mentioning


def acts(portal, target):
    entries = portal.api("auditor").get("trail/", {"target": target}).json()["results"]
    return {(entry["actor"], entry["action"]) for entry in entries}


@pytest.mark.parametrize("spell", [str, str.upper, "sha256:{}".format, lambda digest: f" SHA256:{digest[:10]}"])
def test_every_route_to_a_log_and_its_erasure_show(portal, spell):
    portal.commit(run := mentioning(), other := mentioning(text="Nobody is named here."))
    portal.api("rita", "reviewer").get(f"logs/{run.digest}/")
    tasks_of(portal.actor("paul", "reviewer"), Log.objects.all())
    officers = Officers(portal)
    request = officers.propose(mentions=[NAME], kind="access")
    officers.first.post(f"erasures/{request}/export/")
    assert officers.second.get(f"erasures/{request}/export/").status_code == 200
    officers.first.post(f"erasures/{request}/withdraw/")
    exporter = portal.api("eva", "auditor")
    for name, with_logs in (("with", True), ("without", False)):
        report = exporter.post("reports/", {"from": "2020-01-01", "to": "2040-01-01", "with_logs": with_logs}).json()
        assert portal.api(name, "auditor").get(f"reports/{report['id']}/zip/").status_code == 200
    officers.erase(run)

    seen = acts(portal, spell(run.digest))
    assert seen >= {("rita", "log.read"), ("paul", "log.preview"), ("bo", "erasure.download"), ("with", "log.export")}
    assert "erasure.delete" in {action for _, action in seen}
    assert "without" not in {actor for actor, _ in seen}
    assert acts(portal, spell(other.digest)) == {("paul", "log.preview"), ("with", "log.export")}


def test_readers_of_a_redacted_copy_and_of_events_before_sealing_show(portal):
    portal.commit(run := mentioning())
    record(portal.actor("wanda", "reviewer"), "execution.read", "an execution")
    record(portal.actor("otto", "reviewer"), "execution.read", "another execution")
    record(portal.operator, "execution.seal", "an execution", log=run.digest)
    officers = Officers(portal)
    request = officers.propose(mentions=[NAME])
    officers.choose(request, choices={run.digest: "redact"})
    officers.approve(request)
    portal.api("rita", "reviewer").get(f"logs/{Redaction.objects.get().copy}/")
    readers = {actor for actor, action in acts(portal, run.digest) if action.endswith(".read")}
    assert readers == {"rita", "wanda"}
