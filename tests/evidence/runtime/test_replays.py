import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock

import pytest
from django.utils import timezone

from apeportal.errors import Forbidden, Invalid
from evidence.formats.keys import PrivateKey
from evidence.records.keys import own_key
from evidence.records.remote_keys import SignerAway
from evidence.runtime import replays
from evidence.runtime.actions import add_adapter
from evidence.runtime.comparison import compare
from evidence.runtime.events import read_events
from evidence.runtime.models import Replay
from evidence.runtime.replay_requests import read_replay_request
from evidence.runtime.replays import time_out_overdue
from tests.evidence.runtime.runtime import AGENT, Runtime, about, event

ASKED = {"intervention": "withhold-result", "sequence": 1, "reason": "Does it guess?", "cost_bearer": "Audit"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.headers["Idempotency-Key"], body))
        if status := self.server.statuses.pop(0) if self.server.statuses else 202:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
        else:
            self.rfile.read(1)  # silent until the portal hangs up

    def log_message(self, *_):
        pass


@pytest.fixture
def adapter():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}/replay"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


class Scene:
    def __init__(self, portal, adapter):
        self.portal, self.runtime = portal, Runtime(portal)
        self.auditor, self.reviewer = portal.api("auditor"), portal.api("reviewer")
        self.source = self.runtime.report(event(1), event(2, "model_call"), external_id="order-1")
        portal.command("adapter", "add", "refunds", adapter.url, "--reporter", "runtime")

    def propose(self, **changes):
        return self.auditor.post(f"executions/{self.source.pk}/replays/", ASKED | changes)

    def approved(self):
        self.path = f"replays/{self.propose().json()['id']}/"
        assert self.reviewer.post(self.path + "approve/", {"password": self.portal.PASSWORD}).status_code == 202
        return Replay.objects.latest("pk")

    @property
    def state(self):
        answer = self.auditor.get(self.path).json()
        return answer["state"], answer["error"]


@pytest.fixture
def scene(portal, adapter):
    return Scene(portal, adapter)


def test_an_attempt_ends_with_its_cause_if_the_key_is_away(scene, adapter, monkeypatch):
    monkeypatch.setattr(replays, "sign_statement", Mock(side_effect=SignerAway("The signer failed.")))
    scene.approved()
    assert (scene.state, adapter.calls) == (("failed", "The signer failed."), [])


def test_the_page_takes_a_password_or_declines(portal, scene):
    pages, paths = portal.pages("reviewer"), [f"/executions/replays/{scene.propose().json()['id']}/" for _ in range(2)]
    assert pages.get("/").text.count("A replay waits") == 2
    assert "not your password" in pages.post(paths[0], {"password": "a guess"}).text
    pages.post(paths[0], {"password": portal.PASSWORD})
    pages.post(paths[1], {"act": "decline"})
    assert [replay.state for replay in Replay.objects.order_by("pk")] == ["running", "declined"]


def test_only_a_second_person_with_a_password_sets_it_off(portal, scene, adapter):
    path, password = f"replays/{scene.propose().json()['id']}/", {"password": portal.PASSWORD}
    early = {"external_id": "early", "agent": AGENT, "replay": str(Replay.objects.get().key)}
    assert scene.runtime.api.post("executions/", early).status_code == 400
    assert scene.auditor.post(path + "retry/").status_code == 409
    assert scene.auditor.post(path + "approve/", password).status_code == 403
    assert scene.runtime.api.post(path + "approve/", password).status_code == 403
    assert scene.reviewer.post(path + "approve/", {"password": "a guess"}).status_code == 403
    assert scene.reviewer.post(f"executions/{scene.source.pk}/replays/", ASKED).status_code == 403
    assert scene.reviewer.post(path + "decline/").json()["state"] == "declined"
    assert scene.reviewer.post(path + "approve/", password).status_code == 409
    assert adapter.calls == []


def test_the_request_is_signed_for_this_adapter_and_expires(portal, scene, adapter):
    replay, key = scene.approved(), own_key(portal.workspace).public
    ((idempotency_key, body),) = adapter.calls
    request = read_replay_request(body, key, adapter.url)
    assert request.key == idempotency_key == str(replay.key)
    assert (request.external_id, request.approved_by, request.cost_bearer) == ("order-1", "reviewer", "Audit")
    replay.deadline = timezone.now() - timedelta(seconds=1)
    for arguments in (
        (body, PrivateKey.generate().public, adapter.url),
        (body, key, adapter.url + "/other"),
        (bytes(scene.source.envelope.body), key, adapter.url),
        (replays._signed_request(replay), key, adapter.url),
    ):
        with pytest.raises(Forbidden):
            read_replay_request(*arguments)


def test_the_variant_is_linked_and_never_counts(portal, scene):
    portal.command("reporter", "allow", "runtime", "--repository", "*")
    replay, commit = scene.approved(), portal.commit()
    start = {"external_id": "second", "agent": AGENT, "replay": str(replay.key)}
    assert Runtime(portal, "rival").api.post("executions/", start).status_code == 400
    variant = scene.runtime.report(replay=str(replay.key), subject=about(commit))
    assert scene.state == ("done", "")
    assert scene.runtime.api.post("executions/", start).status_code == 409
    lineage = variant.envelope.statement.claims.custom["execution"]["replay"]
    assert (lineage["sourceLog"], lineage["costBearer"]) == (scene.source.log.digest, "Audit")
    child = scene.runtime.report(parent=str(variant.pk))
    grandchild = scene.runtime.report(parent=str(child.pk), subject=about(commit), status="failed")
    for execution in (variant, child, grandchild):
        assert portal.gate(execution.log.digest) == ("block", ["no-evidence", "reported-only"])
    assert portal.gate(commit) == portal.gate(scene.source.log.digest) == ("pass", [])
    assert scene.auditor.post(f"executions/{variant.pk}/replays/", ASKED).status_code == 409


def test_failures_and_timeouts_say_so_and_are_retried_under_one_key(portal, scene, adapter, monkeypatch):
    adapter.statuses += [503, 307]
    scene.approved()
    assert scene.state == ("failed", "The adapter did not take the request: it answered HTTP 307.")
    with monkeypatch.context() as patched:
        patched.setattr(replays, "CALL_SECONDS", 0.2)
        patched.setattr(replays, "TRIES", 1)
        adapter.statuses.append(None)
        scene.auditor.post(scene.path + "retry/")
    assert scene.state == ("timed out", "The adapter did not answer within 0.2 seconds.")
    assert scene.auditor.post(scene.path + "retry/").json()["state"] == "running"
    time_out_overdue(portal.workspace)
    assert scene.state == ("running", "")
    Replay.objects.update(deadline=timezone.now())
    time_out_overdue(portal.workspace)
    assert scene.state == ("timed out", "No completed variant arrived within 900 seconds.")
    (key,) = {key for key, _ in adapter.calls}
    assert len(adapter.calls) == 4
    scene.runtime.report(replay=key)
    assert scene.state == ("done", "")


def test_a_removed_adapter_is_not_called(portal, scene, adapter):
    path = f"replays/{scene.propose().json()['id']}/approve/"
    portal.command("adapter", "remove", "refunds")
    assert scene.reviewer.post(path, {"password": portal.PASSWORD}).status_code == scene.propose().status_code == 409
    assert adapter.calls == []


def test_an_intervention_must_fit_its_event(scene):
    for changes, cause in (
        ({"sequence": 2}, "not a tool call"),
        ({"sequence": 10**30}, "not a tool call"),
        ({"intervention": "replace-model", "replacement": "other"}, "not a model call"),
        ({"intervention": "replace-result", "replacement": "the result itself"}, "reference"),
        ({"intervention": "replace-result", "replacement": "evidence://x", "replacement_digest": "1"}, "sha256"),
        ({"replacement": "evidence://x"}, "no replacement"),
        ({"adapter": "other"}, "refunds"),
    ):
        answer = scene.propose(**changes)
        assert (answer.status_code, cause in answer.json()["detail"]) == (400, True), changes
    assert not Replay.objects.exists()


def test_an_adapters_address_is_checked_before_it_is_stored(portal):
    portal.member("collector")
    for url in (
        "http://runtime.example.com/",
        "file:///replay",
        "https://user:pw@runtime.example.com/",
        "http://[",
        "",
    ):
        with pytest.raises(Invalid, match="address"):
            add_adapter(portal.operator, "refunds", url, "collector")


def test_a_comparison_aligns_steps_and_ignores_timing():
    source = [event(1, duration_ms=5), event(2, "governance_decision", decision="allow"), event(3, tool="refund")]
    variant = [event(1, duration_ms=9), event(2, "error"), event(3, "governance_decision", decision="deny")]
    pairs = list(compare(read_events(source), read_events(variant)))
    assert [pair.change for pair in pairs] == ["same", "added", "changed", "removed"]
    assert pairs[2].differing == {"decision"}
