import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from django.db.models import F
from django.urls import reverse
from django.utils import timezone
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from apeportal.errors import Refusal
from apeportal.storage import store
from evidence.records.logs import body
from evidence.records.models import Envelope, Log, Session
from evidence.runtime.models import Delivery, Execution
from evidence.runtime.telemetry import intake, sealing
from evidence.runtime.telemetry.requests import LARGEST_REQUEST, split
from tests.damage import damaged_json
from tests.made_up_tokens import COMMON, made_up
from tests.reviews.retention.officers import ADDRESS, Officers

TRACES = "otlp/v1/traces"
PROTOBUF = "application/x-protobuf"


def span(number, tool="lookup", session="chat-1", trace=1, said="ok"):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.id": f"call-{number}",
        "gen_ai.tool.call.result": said,
    } | ({"session.id": session} if session else {})
    nanoseconds = int(timezone.now().replace(hour=0, minute=0, second=0, microsecond=0).timestamp() + number) * 10**9
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "name": f"execute_tool {tool}",
        "startTimeUnixNano": str(nanoseconds),
        "endTimeUnixNano": str(nanoseconds + 10**6),
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
    }


def export(*spans):
    return json.dumps({"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans}]}]}).encode()


class Exporter:
    def __init__(self, portal):
        self.portal, self.api = portal, portal.api("agent", "collector")

    def send(self, *spans):
        answer = self.api.post(TRACES, export(*spans))
        assert (answer.status_code, answer.json()) == (200, {})

    def wait(self, seconds=20):
        """Lets that much time pass, and the scheduler run."""
        earlier = timedelta(seconds=seconds)
        Execution.objects.update(**{name: F(name) - earlier for name in ("started_at", "heard_at", "checked_at")})
        Delivery.objects.update(received_at=F("received_at") - earlier)
        sealing.seal_due(self.portal.workspace)

    def found(self, tool):
        return [log for hit in self.portal.command("impact", "--tool", tool)["results"] for log in hit["logs"]]


@pytest.fixture
def exporter(portal):
    return Exporter(portal)


def calls():
    return list(Log.objects.order_by("pk").values_list("tool_calls", flat=True))


def test_secrets_are_masked_before_they_are_stored(exporter):
    token = made_up(COMMON["GitHub"])
    spans = [span(1, said=f"out\n{token}"), span(2, said=json.dumps(json.dumps({"password": "k3ep0ut99"})))]
    for sent in (*spans, spans[0]):
        exporter.send(sent)
    exporter.wait()
    stored = body(Log.objects.get()).decode()
    assert token not in stored and "k3ep0ut99" not in stored
    assert (stored.count("SECRET~github-token~"), stored.count("SECRET~password~"), calls()) == (1, 1, [2])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("db.password", {"stringValue": "k3ep0ut99"}),
        ("http.request.header.x-api-key", {"arrayValue": {"values": [{"stringValue": "k3ep0ut99"}]}}),
        ("gen_ai.tool.call.result", {"stringValue": json.dumps({"out": "- name: DB_PASSWORD\n  value: k3ep0ut99"})}),
    ],
)
def test_a_secret_is_masked_by_its_attribute_s_key_or_inside_json(key, value):
    [part] = split(export(span(1) | {"attributes": [{"key": key, "value": value}]}), "traces", True, "today", b"key")
    assert b"k3ep0ut99" not in part.line and part.line.count(b"SECRET~password~") == 1


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_the_real_sdk_needs_only_an_endpoint_and_a_token(portal, server, exporter, monkeypatch, compression):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{server}/api/v1/otlp")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{portal.token('agent')}")
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(compression=compression)))
    tracer = provider.get_tracer("shop")
    for tool in ("lookup", "refund"):
        # Each span is a request of its own, and only the root, which comes last, names the session.
        turn = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "chat-1"}
        with tracer.start_as_current_span("invoke_agent shop", attributes=turn):
            called = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
            tracer.start_span(f"execute_tool {tool}", attributes=called).end()
    exporter.wait()
    log = Log.objects.get()
    assert (log.format, log.claimed_id, log.tool_calls, log.owner) == ("otlp", "chat-1", 2, "agent")
    assert exporter.found("refund") == [log.digest]
    assert not Envelope.objects.exists() and not Delivery.objects.exists()
    assert portal.command("audit")["problems"] == []


def test_a_log_says_that_it_is_unsigned_telemetry(portal, exporter):
    exporter.send(span(1))
    auditor, execution = portal.pages("auditor"), Execution.objects.get()
    assert "once they are sealed" in auditor.get(execution.get_absolute_url()).text
    exporter.wait()
    log = Log.objects.get()
    assert auditor.get(execution.get_absolute_url()).url.endswith(log.get_absolute_url())
    assert "Nobody signed it" in auditor.get(reverse("log-execution", args=[log.digest])).text
    assert not auditor.get("/executions/").context["page"].rows
    assert exporter.api.post(f"executions/{execution.pk}/complete/", {"status": "succeeded"}).status_code == 404


def test_a_session_is_sealed_soon_for_a_new_component_and_otherwise_when_quiet(exporter):
    exporter.send(span(1))
    exporter.wait(5)
    assert calls() == []
    exporter.wait(15)
    for number in (2, 3):
        exporter.send(span(number))
        exporter.wait()
    assert calls() == [1]
    exporter.send(span(4, "refund"))
    exporter.wait()
    assert (calls(), len(exporter.found("refund"))) == ([1, 4], 1)
    exporter.send(span(5))
    exporter.wait(60)
    exporter.wait(70)
    assert (calls(), Session.objects.count()) == ([1, 4, 5], 1)
    first, second, third = map(body, Log.objects.order_by("pk"))
    assert third.startswith(second) and second.startswith(first)


def test_a_session_that_is_never_quiet_is_sealed_too(exporter):
    for number in range(1, 20):
        exporter.send(span(number))
        exporter.wait(55)
    assert calls() == [1, 18]


def test_one_request_can_hold_several_sessions_and_a_retry_adds_nothing(exporter):
    spans = span(1), span(2, session="chat-2", trace=2), span(3, session="", trace=2), span(4, session="", trace=3)
    exporter.send(*spans)
    exporter.send(*spans)
    exporter.wait()
    exporter.send(*spans)
    exporter.wait(200)
    assert (sorted(calls()), Session.objects.count()) == ([1, 1, 2], 3)
    assert not Execution.objects.filter(log=None).exists()


def test_spans_sealed_before_their_root_names_the_session_join_it(portal, exporter):
    exporter.send(span(1))
    exporter.send(span(2, session="", trace=2))
    exporter.wait()
    assert Session.objects.count() == 2
    exporter.send(span(3, trace=2))
    exporter.wait(200)
    exporter.send(span(4, session="", trace=2))
    exporter.wait(200)
    assert (calls(), Session.objects.count()) == ([1, 1, 3, 4], 1)
    portal.command("reindex")
    assert (Session.objects.count(), portal.command("audit")["problems"]) == (1, [])


def test_a_long_session_goes_on_in_another_log(exporter, monkeypatch):
    monkeypatch.setattr(intake, "FULL", 3000)
    monkeypatch.setattr(sealing, "LARGEST_SNAPSHOT", 6000)
    for number in range(1, 13):
        exporter.send(span(number, said="x" * 1000))
    exporter.wait()
    assert (sum(calls()), len(calls()) > 1, Session.objects.count()) == (12, True, 1)


def test_reporters_and_workspaces_share_no_log(portal, exporter):
    exporter.send(span(1))
    portal.api("other", "collector").post(TRACES, export(span(2)))
    Exporter(elsewhere := portal.another_workspace()).send(span(3))
    exporter.wait()
    sealing.seal_due(elsewhere.workspace)
    logs = Log.objects.values_list("workspace__name", "owner", "tool_calls")
    assert sorted(logs) == [("default", "agent", 1), ("default", "other", 1), ("other", "agent", 1)]


def test_nothing_acknowledged_is_lost_while_others_send_and_seal(portal, server):
    headers = {"Authorization": f"Bearer {portal.token('agent', 'collector')}"}

    def send(sender):
        with httpx.Client(headers=headers, timeout=60) as client:
            for number in range(sender * 100, sender * 100 + 30, 3):
                spans = [span(number + n, session=f"chat-{(sender + n) % 3}", trace=number + n) for n in range(3)]
                client.post(f"{server}/api/v1/{TRACES}", content=export(*spans)).raise_for_status()

    with ThreadPoolExecutor(4) as pool:
        sending = [pool.submit(send, sender) for sender in range(1, 5)]
        while not all(one.done() for one in sending):
            sealing.seal_due(portal.workspace, at_once=True)
    assert [one.result() for one in sending] == [None] * 4
    sealing.seal_due(portal.workspace, at_once=True)
    assert list(Session.objects.values_list("tool_calls", flat=True)) == [40] * 3


def test_a_crash_while_sealing_loses_nothing(exporter, monkeypatch):
    exporter.send(span(1))
    with monkeypatch.context() as crashing, pytest.raises(ZeroDivisionError):
        crashing.setattr(sealing, "record", lambda *_, **__: 1 / 0)
        exporter.wait()
    exporter.send(span(2))
    exporter.wait()
    assert calls() == [2]


def test_a_lost_delivery_holds_up_only_its_session_and_only_for_a_day(exporter):
    exporter.send(span(1))
    store.delete(Delivery.objects.get().blob)
    exporter.send(span(2), span(3, session="chat-2", trace=2))
    with pytest.raises(Refusal, match="could not be sealed"):
        exporter.wait()
    exporter.wait(90_000)
    assert sorted(Log.objects.values_list("claimed_id", "unreadable_records")) == [("chat-1", 1), ("chat-2", 0)]


def test_what_was_erased_does_not_come_back_in_the_next_log(portal, exporter):
    officers = Officers(portal)
    exporter.send(span(1, said=ADDRESS))
    exporter.wait()
    exporter.send(span(2, session="chat-2", trace=2, said=ADDRESS))
    number = officers.propose(mentions=[ADDRESS])
    assert officers.approve(number, floor_ground="GDPR Art. 17")["state"] == "done"
    exporter.send(span(3), span(4, session="chat-2", trace=2))
    exporter.wait()
    kept = Log.objects.filter(state="present")
    assert [(log.tool_calls, ADDRESS.encode() in body(log)) for log in kept] == [(1, False)] * 2


def test_an_erasure_during_sealing_wins(portal, exporter, monkeypatch):
    exporter.send(span(1, said=ADDRESS))
    exporter.wait()
    exporter.send(span(2, "refund"))
    officers, store_snapshots = Officers(portal), sealing._store

    def erase_first(*arguments):
        officers.approve(officers.propose(mentions=[ADDRESS]), floor_ground="GDPR Art. 17")
        store_snapshots(*arguments)

    with monkeypatch.context() as racing:
        racing.setattr(sealing, "_store", erase_first)
        exporter.wait()
    exporter.wait()
    assert [ADDRESS.encode() in body(log) for log in Log.objects.filter(state="present")] == [False]


def test_any_hold_keeps_telemetry_until_its_session_is_known(portal, exporter):
    officers = Officers(portal)
    exporter.send(span(1))
    exporter.wait()
    officers.hold(logs=[Log.objects.get().digest])
    exporter.send(span(2, said=ADDRESS))
    number = officers.propose(mentions=[ADDRESS])
    assert [row["kept_by"] for row in officers.read(number)["executions"]] == ["hold"]


@pytest.mark.parametrize(
    ("data", "encoding", "status", "cause"),
    [
        (b"{", "", 400, "as JSON"),
        (b'{"resourceLogs": []}', "", 400, "/v1/logs"),
        (b'{"resourceSpans": [{"scope_spans": []}]}', "", 400, "`scopeSpans`"),
        (b'{"resourceSpans": [{"scopeSpans": [{"spans": [1]}]}]}', "", 400, "list of objects"),
        (b"{}", "br", 400, "gzip"),
        (gzip.compress(export(span(1)))[:-9], "gzip", 400, "not whole gzip"),
        (gzip.compress(b" " * (LARGEST_REQUEST + 1)), "gzip", 413, "20 MB"),
    ],
    ids=range(7),
)
def test_a_bad_request_is_refused_with_its_cause(exporter, data, encoding, status, cause):
    answer = exporter.api.post(TRACES, data, headers={"Content-Encoding": encoding})
    assert (answer.status_code, cause in answer.json()["message"], Execution.objects.count()) == (status, True, 0)


def test_protobuf_is_answered_in_protobuf(portal, exporter):
    empty = exporter.api.post(TRACES, b"\n\0", PROTOBUF)
    assert (empty.status_code, empty["Content-Type"], empty.content) == (200, PROTOBUF, b"")
    for api, status, cause in ((exporter.api, 400, "as protobuf"), (portal.api("auditor"), 403, "collector")):
        refused = api.post(TRACES, b"\xff\xff", PROTOBUF)
        assert (refused.status_code, refused["Content-Type"]) == (status, PROTOBUF)
        assert cause in Status.FromString(refused.content).message


def test_half_a_surrogate_pair_is_kept(exporter):
    exporter.send(span(1, session="chat\ud83d", said="cut \ud83d"))
    exporter.wait()
    assert (calls(), b"cut \\ud83d" in body(Log.objects.get())) == ([1], True)


@given(st.text(), st.integers(-(2**63), 2**63 - 1), st.floats(), st.booleans(), st.binary())
def test_protobuf_becomes_the_json_that_the_protocol_defines(words, whole, real, flag, data):
    request = ExportTraceServiceRequest()
    sent = request.resource_spans.add().scope_spans.add().spans.add(name=words, kind=2, end_time_unix_nano=2**63)
    values = {"string": words, "int": whole, "double": real, "bool": flag, "bytes": data}
    for kind, value in values.items():
        sent.attributes.add(key=kind, value={f"{kind}_value": value})
    sent.attributes.add(key="all").value.array_value.values.extend([one.value for one in sent.attributes[:5]])
    expected = MessageToDict(request, use_integers_for_enums=True)
    sent.trace_id = bytes(range(16))
    expected["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"] = bytes(range(16)).hex()
    [part] = split(request.SerializeToString(), "traces", False, "today", b"key")
    assert json.loads(part.line) == expected


@given(damaged_json(json.loads(export(span(1), span(2, session="")))))
def test_a_damaged_request_is_refused_or_split(data):
    try:
        parts = split(data, "traces", True, "today", b"key")
    except Refusal:
        return
    assert all(json.loads(part.line)["resourceSpans"] and part.line.count(b"\n") == 1 for part in parts)
