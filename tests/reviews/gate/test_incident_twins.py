from django.utils import timezone

from evidence.impact.incidents import open_incident
from evidence.impact.saved_searches import save_search
from evidence.impact.search.query import Query
from tests.portal import a_run


def test_an_incident_stops_a_subject_under_each_of_its_digests(portal):
    both = portal.statement([run := a_run()], commit := "a" * 40)
    both["subject"][0]["digest"]["sha256"] = other = "b" * 64
    portal.take(run.data, portal.producer.sign(both))
    portal.commit(a_run(tool="Poisoned"), commit=commit)
    assert portal.gate(other) == ("pass", [])
    auditor = portal.actor("auditor")
    open_incident(auditor, save_search(auditor, Query.read({"tool": "Poisoned"})), "Poison", timezone.now())
    assert portal.gate(other) == portal.gate(commit) == ("block", ["incident"])
