import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest
from allauth.account.models import EmailAddress
from django.utils import timezone

from apeportal.errors import Conflict, Forbidden, Invalid
from apeportal.notices.models import Channel, Notice
from evidence.formats.dsse import parse_envelope
from evidence.formats.values import sha256
from evidence.impact.advisories import add_advisories, decide_label
from evidence.impact.incidents import close_incident, open_incident
from evidence.impact.models import Incident
from evidence.impact.reporting import note_report, reporting_deadlines
from evidence.impact.saved_searches import rerun, rerun_all, save_search
from evidence.impact.search.query import Query
from evidence.impact.triage import triage, triage_list
from evidence.records.models import Log
from reviews.retention.holds import kept_by
from tests.evidence.impact.scenes import SEND, forged, osv, used
from tests.portal import a_run
from tests.reviews.retention.officers import Officers
from tests.reviews.retention.test_finality import dump

POSTMARK = Query("mcp_server", "postmark", ">=1.0.16")
BLOCKED, ESCALATED, PASSED = ("block", ["incident"]), ("escalate", ["incident"]), ("pass", [])


def opened(portal, query=POSTMARK, aware_at=None):
    auditor = portal.actor("auditor")
    return open_incident(auditor, save_search(auditor, query), "Postmark", aware_at or timezone.now())


def mark(portal, incident, state, *commits):
    matches = rerun(incident.search).matches.filter(subject__value__in=commits)
    return triage(portal.actor("auditor"), incident, matches, state, "Looked at it.")


def approve(portal, commit):
    reviewer = portal.api("reviewer")
    review = reviewer.get(f"gate/{commit}/").json()["review"]
    basis = reviewer.get(f"reviews/{review}/").json()["basis"]
    decision = {"decision": "approve", "reason": "Fine.", "basis": basis, "password": portal.PASSWORD}
    assert reviewer.post(f"reviews/{review}/sign-off/", decision).status_code == 201


def test_a_saved_search_notifies_with_the_difference_and_stops_nothing(portal):
    Channel.objects.create(workspace=portal.workspace, address=b"")
    add_advisories(portal.operator, osv())
    first = used(portal, "1.0.16")
    saved = save_search(portal.actor("reviewer"), Query("advisory", "MAL-2025-1"))
    used(portal, "1.0.0")
    rerun_all(portal.workspace)
    assert (saved.possible, saved.differences.count(), Notice.objects.count()) == (1, 0, 0)
    second = used(portal, "1.0.17")
    rerun_all(portal.workspace)
    assert f"{second}: no hit -> possible" in Notice.objects.get().body
    decide_label(portal.operator, "npm:postmark-mcp", "postmark", True)
    add_advisories(portal.operator, osv(events=[{"introduced": "1.0.17"}], modified="2026-01-01T00:00:00Z"))
    rerun_all(portal.workspace)
    changes = {change["subject"]: change["after"] for change in saved.differences.last().examples}
    assert changes == {first: None, second: "affected"}
    assert portal.gate(second) == PASSED
    assert "went from" in portal.pages("reviewer").get(saved.get_absolute_url()).text


def test_triage_holds_under_every_digest_of_a_subject(portal):
    run, commit, second = a_run(tool=SEND), "c" * 40, sha256(b"tree")
    statement = portal.statement([run], commit)
    statement["subject"][0]["digest"]["sha256"] = second
    portal.take(run.data, portal.producer.sign(statement))
    incident = opened(portal)
    for state, verdict in (("investigating", ESCALATED), ("compromised", BLOCKED), ("cleared", PASSED)):
        mark(portal, incident, state, commit)
        assert portal.gate(commit) == portal.gate(second) == verdict


def test_an_incident_stops_hits_until_triage_clears_them(portal):
    affected, possible, clean = used(portal, "1.0.16"), used(portal, ""), used(portal, "1.0.15")
    assert portal.gate(affected) == PASSED
    incident = opened(portal)
    late = used(portal, "1.0.18")
    assert [portal.gate(commit) for commit in (affected, possible, clean, late)] == [
        BLOCKED,
        ESCALATED,
        PASSED,
        BLOCKED,
    ]
    mark(portal, incident, "compromised", possible)
    assert portal.gate(possible) == BLOCKED
    assert mark(portal, incident, "cleared", affected, possible) == 2
    assert [portal.gate(commit) for commit in (affected, possible, late)] == [PASSED, PASSED, BLOCKED]
    with pytest.raises(Conflict, match="waiting: 1"):
        close_incident(portal.actor("auditor"), incident, "Done.")
    mark(portal, incident, "remediated", late)
    close_incident(portal.actor("auditor"), incident, "Done.")
    assert portal.gate(used(portal, "1.0.16")) == PASSED


def test_an_earlier_approval_does_not_survive_an_incident(portal):
    approve(portal, commit := used(portal, "", reviewers=None))
    assert portal.gate(commit)[0] == "pass"
    incident = opened(portal)
    assert portal.gate(commit)[0] == "escalate"
    mark(portal, incident, "cleared", commit)
    assert portal.gate(commit)[0] == "pass"
    pages, address = portal.pages("auditor"), f"/incidents/{incident.pk}/export/"
    (row,) = csv.DictReader(io.StringIO(pages.post(address, {"format": "csv"}).getvalue().decode("utf-8-sig")))
    assert (row["Sign-offs"], row["Triage"]) == ("approve by reviewer", "cleared")
    (hit,) = json.loads(pages.post(address, {"format": "json"}).getvalue())["results"]
    assert ([s["reviewer"] for s in hit["sign_offs"]], hit["triage"]["state"]) == (["reviewer"], "cleared")


def test_a_clearance_does_not_reach_later_evidence(portal):
    commit = used(portal, "")
    incident = opened(portal)
    mark(portal, incident, "cleared", commit)
    seen = incident.search.matches.get().pk
    used(portal, "1.0.16", commit=commit)
    assert portal.gate(commit) == BLOCKED
    rerun(incident.search)
    assert triage_list(incident).get().triage == "untriaged"
    for choice in ({"match": seen}, {"all": seen}):
        answer = portal.pages("auditor").post(
            incident.get_absolute_url(), choice | {"state": "cleared", "note": "x"}, follow=True
        )
        assert "have changed since" in answer.text
    assert portal.gate(commit) == BLOCKED


def test_unverified_evidence_neither_opens_nor_closes_the_gate(portal):
    clean, doubtful = portal.commit(), used(portal, "", run=(run := a_run(tool=SEND)))
    opened(portal)
    forged(portal, [a_run(tool=SEND)], clean, tools=[{"name": SEND, "version": "1.0.16"}])
    forged(portal, [run], doubtful, tools=[{"name": SEND, "version": "1.0.0"}])
    assert (portal.gate(clean), portal.gate(doubtful)) == (PASSED, ESCALATED)


def test_a_subagent_that_no_evidence_cites_escalates_its_parents_commit(portal):
    commit, incident = portal.commit(parent := a_run()), opened(portal)
    child = a_run(tool=SEND, parent=(middle := a_run(parent=parent)))
    portal.take(child.data)
    assert portal.gate(commit) == PASSED
    portal.take(middle.data)
    assert portal.gate(commit) == ESCALATED
    forged(portal, [child])
    assert portal.gate(commit) == ESCALATED
    approve(portal, commit)
    assert portal.gate(commit)[0] == "pass"
    portal.take((second := a_run(tool=SEND, parent=parent)).data)
    assert portal.gate(commit) == ESCALATED
    mark(portal, incident, "compromised", commit)
    assert portal.gate(commit) == BLOCKED
    portal.commit(child, second)  # that they are another commit's too clears nothing
    assert portal.gate(commit) == BLOCKED


def test_unverified_evidence_does_not_tie_a_subagent_to_a_commit_at_the_gate(portal):
    commit = portal.commit()
    opened(portal)
    forged(portal, [parent := a_run()], commit)
    portal.take(a_run(tool=SEND, parent=parent).data)
    assert portal.gate(commit) == PASSED


def test_a_changed_advisory_or_label_changes_verdicts_at_once(portal):
    commit = used(portal, "1.0.16")
    add_advisories(portal.operator, osv())
    opened(portal, Query("advisory", "MAL-2025-1"))
    assert portal.gate(commit) == ESCALATED
    decide_label(portal.operator, "npm:postmark-mcp", "postmark", True)
    assert portal.gate(commit) == BLOCKED
    withdrawal, api = osv(withdrawn="2026-01-01T00:00:00Z", modified="2026-01-01T00:00:00Z"), portal.api("auditor")
    assert [api.post("advisories/", data).status_code for data in (withdrawal, osv("a", id="X-1"))] == [403, 201]
    assert portal.gate(commit) == BLOCKED
    add_advisories(portal.actor("auditor"), withdrawal)
    assert portal.gate(commit) == PASSED


def test_an_open_incident_holds_whole_sessions(portal):
    def held():
        return {
            log.digest for log, keeper in kept_by(portal.workspace, list(Log.objects.all())).items() if keeper == "hold"
        }

    hit, beside, stray = a_run(400, SEND), a_run(400), a_run(400, SEND)
    commit = portal.commit(hit, beside)
    portal.commit(a_run(400))
    assert held() == set()
    incident = opened(portal)
    child, sibling, snapshot = a_run(400, parent=stray), a_run(400, parent=beside), hit.digest
    portal.take(stray.data, child.data, sibling.data, hit.reply("Anything else?").data)
    mark(portal, incident, "cleared", commit)
    assert held() == {snapshot, *(run.digest for run in (hit, beside, stray, child, sibling))}
    close_incident(portal.actor("auditor"), incident, "Done.")
    assert held() == set()


def test_a_token_can_stop_a_commit_but_never_clear_one(portal):
    commit, api = used(portal, ""), portal.api("auditor")
    search = api.post("saved-searches/", {"query": POSTMARK.parameters}).json()["id"]
    opening = {"search": search, "title": "Postmark", "aware_at": "2026-01-01T00:00:00Z"}
    assert portal.api("reviewer").post("incidents/", opening).status_code == 403
    assert [api.post("incidents/", opening).status_code for _ in range(2)] == [201, 409]
    path = f"incidents/{Incident.objects.get().pk}/"
    states = ("cleared", "compromised", "investigating")
    answers = [api.post(f"{path}triage/", {"subjects": [commit], "state": state, "note": "x"}) for state in states]
    assert [answer.status_code for answer in answers] == [403, 200, 403]
    assert api.post(f"{path}triage/", {"subjects": ["0" * 40], "state": "compromised"}).status_code == 400
    assert api.get(path).json()["triage"] == {"compromised": 1}
    assert portal.another_workspace().api("stranger", "auditor").get(path).status_code == 404
    with pytest.raises(Forbidden):
        close_incident(portal.operator, Incident.objects.get(), "Done.")


def test_clocks_run_from_awareness(portal):
    with pytest.raises(Invalid, match="future"):
        opened(portal, aware_at=timezone.now() + timedelta(hours=2))
    incident = opened(portal, aware_at=datetime(2026, 1, 28, 2, tzinfo=UTC))
    note_report(portal.actor("auditor"), incident, "gdpr", "reported")
    assert {clock.duty: (f"{clock.due_at:%m-%d %H}", clock.state) for clock in reporting_deadlines(incident)} == {
        "cra-warning": ("01-29 02", "overdue"),
        "ai-act-widespread": ("01-30 02", "overdue"),
        "cra-notification": ("01-31 02", "overdue"),
        "gdpr": ("01-31 02", "reported"),
        "ai-act-death": ("02-07 02", "overdue"),
        "ai-act": ("02-12 02", "overdue"),
        "cra-final": ("02-28 02", "overdue"),
    }
    portal.pages("auditor").post(incident.get_absolute_url(), {"aware_at": "2026-01-27T23:00"})
    assert f"{reporting_deadlines(Incident.objects.get())[0].due_at:%m-%d %H}" == "01-28 23"


def test_it_lists_the_kinds_of_secrets_and_personal_data_and_keeps_none(portal):
    token = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    run = a_run(tool=SEND).call("Read", {"file_path": ".env"}, f"TOKEN={token}").reply("Sent to jo.ek@gmail.com.")
    used(portal, "1.0.16", run=run)
    used(portal, "1.0.0", run=a_run(tool=SEND).call("Read", {}, f"TOKEN={token[:-1]}9"))
    pages = portal.pages("auditor")
    page = pages.post(
        f"/incidents/new/?{POSTMARK.encoded}", {"title": "x", "aware_at": "2026-01-01T02:00"}, follow=True
    )
    result = Incident.objects.get().secrets_job.result
    (kind,) = result["kinds"]
    assert (kind["distinct"], kind["examples"], result["read"]) == (1, [[run.digest, 5]], 1)
    assert [(seen["kind"], seen["examples"]) for seen in result["personal_data"]] == [
        ("E-mail address", [[run.digest, 6]])
    ]
    assert kind["kind"] in page.text and "jo.ek" not in page.text + json.dumps(result)
    assert token not in page.text + json.dumps(result)


def test_a_frozen_result_is_signed_and_stays_as_it_was(portal):
    commit, api = used(portal, "1.0.16"), portal.api("auditor")
    frozen = api.post(f"saved-searches/{save_search(portal.operator, POSTMARK).pk}/freeze/").json()
    used(portal, "1.0.17")
    result, envelope = (
        api.get(path).content for path in (f"frozen-results/{frozen['id']}/", f"evidence/{frozen['evidence']}/")
    )
    statement = json.loads(parse_envelope(envelope).payload)
    assert [entry["subject"] for entry in json.loads(result)["results"]] == [commit]
    assert statement["subject"][0]["digest"] == {"sha256": sha256(result)}
    assert statement["predicate"]["counts"] == {"affected": 1, "possible": 0}
    assert [entry["verified"] for entry in api.get(f"subjects/{sha256(result)}/").json()["evidence"]] == [True]


@pytest.mark.parametrize("owner", ["An Auditor <Auditor@example.com>", "mailto:private@example.org"])
def test_nobody_clears_their_own_process(portal, owner):
    EmailAddress.objects.create(user=portal.member("auditor").user, email="private@example.org")
    commit = used(portal, "1.0.16", owner=owner)
    incident = opened(portal)
    with pytest.raises(Forbidden, match="someone else"):
        mark(portal, incident, "cleared", commit)
    assert triage(portal.actor("compliance"), incident, incident.search.matches.all(), "cleared", "Looked.") == 1


def test_an_incident_on_a_key_blocks_what_it_signed(portal):
    commit = portal.commit()
    opened(portal, Query("signer", "collector"))
    assert portal.gate(commit) == BLOCKED


def test_unverified_evidence_does_not_bring_a_commit_into_an_incidents_scope(portal):
    commit = used(portal, "1.0.16", run=a_run(100, SEND))
    opened(portal, Query.read({"tool": SEND, "from": f"{timezone.now() - timedelta(days=5):%Y-%m-%d}"}))
    forged(portal, [a_run()], commit)
    assert portal.gate(commit) == PASSED


def test_triage_notes_are_kept_from_reviewers_and_can_be_erased(portal):
    used(portal, "1.0.16")
    incident, auditor, reviewer = opened(portal), portal.pages("auditor"), portal.pages("reviewer")
    address, name = incident.get_absolute_url(), "Quaxmueller"
    for state, note in (("investigating", "Looking."), ("compromised", f"{name} did it."), ("cleared", f"Not {name}.")):
        triage(portal.actor("auditor"), incident, incident.search.matches.all(), state, note)
    close_incident(portal.actor("auditor"), incident, f"{name} was not involved.")

    def seen_by(role, pages):
        export = pages.post(f"/incidents/{incident.pk}/export/", {"format": "csv"}).getvalue().decode()
        api = [portal.api(role).get(path).text for path in ("incidents/", f"incidents/{incident.pk}/")]
        return [text.count(name) for text in (pages.get(address, follow=True).text, export, *api)]

    assert (seen_by("auditor", auditor), seen_by("reviewer", reviewer)) == ([4, 1, 1, 1], [0] * 4)
    assert name.encode() not in dump()
    assert Officers(portal).erase(mentions=[name])["state"] == "done"
    assert seen_by("auditor", auditor) == [0] * 4
    assert "Looking." in auditor.get(address, follow=True).text
