import functools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import standardwebhooks
from django.db import connection, transaction
from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from apeportal.trail.models import Entry
from evidence.records.models import Log
from reviews.assessments.findings import screen
from reviews.assessments.models import Finding
from reviews.siem import tasks
from reviews.siem.models import Webhook
from reviews.siem.ocsf import OCSF_VERSION
from tests.fakes import serving
from tests.furnished import SAID, TITLE, furnish
from tests.portal import a_run
from tests.programs import free_port

SECRET_COMMAND = "git push --force origin main # rhubarb"


@functools.cache
def validator(class_uid):
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(OCSF_VERSION))
    profiles = ["security_control"]
    return Draft202012Validator(schema.get_class_schema(schema.lookup_class_name_from_uid(class_uid), profiles))


def read_feed(api, cursor="", limit=1000):
    events, address = [], f"events/?cursor={cursor}&limit={limit}"
    while address:
        page = api.get(address).json()
        events += page["results"]
        address = page["next"]
    return events, page["cursor"]


def uids(events):
    return [event["metadata"]["uid"] for event in events]


def of_class(events, class_uid):
    return [event for event in events if event["class_uid"] == class_uid]


def forcing():
    return a_run().call("Bash", {"command": SECRET_COMMAND}, "done")


def approve(portal, commit):
    reviewer = portal.api("reviewer")
    review = reviewer.get(f"gate/{commit}/").json()["review"]
    basis = reviewer.get(f"reviews/{review}/").json()["basis"]
    signed = {"decision": "approve", "reason": "It is fine.", "basis": basis, "password": portal.PASSWORD}
    assert reviewer.post(f"reviews/{review}/sign-off/", signed).status_code == 201


def test_every_kind_of_event_is_valid_ocsf_with_no_log_text(portal):
    furnish(portal)
    approve(portal, commit := portal.commit(run := forcing()))
    events, _ = read_feed(portal.api("auditor"))
    for event in events:
        validator(event["class_uid"]).validate(event)
    assert not [text for text in (SAID, TITLE, "rhubarb", "vat.py") if text in json.dumps(events)]

    about_commit = [event for event in of_class(events, 2003) if event["finding_info"]["uid"] == commit]
    assert (about_commit[0]["activity_name"], about_commit[0]["compliance"]["status"]) == ("Create", "Warning")
    later = {(event["metadata"].get("event_code"), event["compliance"]["status"]) for event in about_commit[1:]}
    assert later == {("review.sign-off", "Pass"), (None, "Pass")}
    [finding] = of_class(events, 2004)
    assert (finding["is_alert"], finding["resources"][0]["uid"]) == (True, run.digest)
    assert [(event["status"], event["finding_info_list"][0]["title"]) for event in of_class(events, 2005)] == [
        ("New", "Another tool")
    ]
    chained = [event["unmapped"]["hash"] for event in events if "sequence" in event["metadata"]]
    assert chained == list(Entry.objects.order_by("sequence").values_list("hash", flat=True))


def test_a_cursor_gives_each_event_once_whatever_the_page_size(portal):
    api = portal.api("auditor")
    portal.gate(portal.commit(forcing()))
    before, cursor = read_feed(api, limit=2)
    assert read_feed(api, cursor) == ([], cursor)
    portal.gate(portal.commit(forcing()))
    after, _ = read_feed(api, cursor, limit=3)
    assert (len(of_class(after, 2004)), sorted(uids(before + after))) == (1, sorted(uids(read_feed(api)[0])))


def test_a_finding_is_one_event_however_many_snapshots_repeat_it(portal):
    run = forcing()
    portal.gate(portal.commit(run))
    portal.gate(portal.commit(run.reply("And more.")))
    assert (Finding.objects.count(), len(of_class(read_feed(portal.api("auditor"))[0], 2004))) == (2, 1)


def test_a_finding_that_commits_after_a_later_one_is_not_passed_over(portal):
    api = portal.api("auditor")
    portal.take(forcing().data)
    portal.take(forcing().data)
    slow, quick = Log.objects.order_by("pk").values_list("pk", flat=True)
    written, may_commit = threading.Event(), threading.Event()

    def screen_slowly():
        with transaction.atomic():
            screen(portal.workspace, [slow])
            written.set()
            may_commit.wait(60)
        connection.close()

    with ThreadPoolExecutor(1) as pool:
        screening = pool.submit(screen_slowly)
        assert written.wait(60)
        screen(portal.workspace, [quick])
        first, cursor = read_feed(api)
        may_commit.set()
        screening.result()
    assert len(of_class(first + read_feed(api, cursor)[0], 2004)) == 2


def test_the_feed_is_one_workspaces_and_for_those_who_may_read_the_trail(portal):
    other = portal.another_workspace()
    portal.gate(commit := portal.commit(forcing()))
    _, cursor = read_feed(portal.api("auditor"))
    stranger = other.api("stranger", "auditor")
    events, _ = read_feed(stranger)
    assert commit not in json.dumps(events) and not of_class(events, 2004)
    assert [stranger.get(f"events/?cursor={one}").status_code for one in (cursor, "1.2", "٣.0.0.")] == [409, 400, 400]
    assert [portal.api(role).get("events/").status_code for role in ("reviewer", "collector")] == [403, 403]


class Receiver:
    def __init__(self):
        self.secret, self.script, self.events, self.headers = "", [], [], []

    def __call__(self, request):
        events = standardwebhooks.Webhook(self.secret).verify(request.body, dict(request.headers))
        self.headers.append(request.headers)
        status = self.script.pop(0) if self.script else 204
        if status == "stall":
            threading.Event().wait(1)
            return 500, b""
        self.events += events if status == 204 else []
        return status, b"", {"Location": "/elsewhere"}


@pytest.fixture
def receiver():
    with serving(receiver := Receiver()) as host:
        receiver.url = f"http://{host}/collect?token=hush"
        yield receiver


def test_a_webhook_gets_new_events_signed(portal, receiver, monkeypatch):
    portal.gate(portal.commit(forcing()))
    monkeypatch.setenv("APEPORTAL_WEBHOOK_AUTH", "Bearer dummy")
    monkeypatch.setattr(tasks, "EVENTS_IN_A_BATCH", 2)
    api = portal.api("auditor")
    _, cursor = read_feed(api)
    receiver.secret = portal.command("webhook", "add", "siem", receiver.url)["secret"]
    portal.gate(portal.commit(forcing()))
    tasks.deliver(portal.workspace)
    tasks.deliver(portal.workspace)
    assert sorted(uids(receiver.events)) == sorted(uids(read_feed(api, cursor)[0]))
    assert (len(of_class(receiver.events, 2004)), receiver.headers[0]["Authorization"]) == (1, "Bearer dummy")
    shown = portal.pages("admin").get("/siem/").text + json.dumps([receiver.events, portal.command("webhook", "list")])
    assert not [text for text in ("hush", "dummy", receiver.secret) if text in shown]


@pytest.mark.parametrize(("failure", "cause"), [(503, "answered 503"), (307, "answered 307"), ("stall", "no answer")])
def test_a_failing_webhook_loses_nothing_and_shows_on_today(portal, receiver, monkeypatch, failure, cause):
    admin = portal.pages("admin")
    added = admin.post("/siem/", {"name": "siem", "url": receiver.url, "from_start": "on"}, follow=True)
    receiver.secret, receiver.script = added.context["secret"]["webhook"], [failure]
    with monkeypatch.context() as impatient:
        impatient.setattr(tasks, "TIMEOUT", 0.3 if failure == "stall" else 60)
        tasks.deliver(portal.workspace)
        tasks.deliver(portal.workspace)
    assert (receiver.events, cause in admin.get("/").text) == ([], True)
    admin.post(f"/siem/{Webhook.objects.get().pk}/")
    tasks.deliver(portal.workspace)
    assert [event["metadata"]["sequence"] for event in receiver.events] == list(range(1, Entry.objects.count() + 1))
    assert cause not in admin.get("/").text


def test_a_webhook_that_is_unreachable_or_in_the_clear_says_so(portal):
    assert "https://" in portal.command("webhook", "add", "a", "http://siem.example.com/", status=2)["error"]
    portal.command("webhook", "add", "a", f"http://127.0.0.1:{free_port()}/")
    tasks.deliver(portal.workspace)
    assert "could not be reached" in portal.command("webhook", "list")["webhooks"][0]["error"]
    portal.command("webhook", "remove", "a")
    assert portal.command("webhook", "list")["webhooks"] == []
