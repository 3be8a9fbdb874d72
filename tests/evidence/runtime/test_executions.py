import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import hypothesis
import pytest
from django.conf import settings
from django.db import connection
from django.utils import timezone
from hypothesis import strategies as st

from apeportal.db.locks import writing
from apeportal.storage import store
from evidence.formats.matching import Finder
from evidence.formats.values import sha256
from evidence.records.models import Log
from evidence.runtime import executions
from evidence.runtime.models import Delivery, Execution
from reviews.retention.deletion import destroy_logs
from reviews.retention.erasure.executions import erase_events, unlogged_texts
from tests.damage import damaged_json
from tests.evidence.runtime.runtime import AGENT, Runtime, about, event


@pytest.fixture
def runtime(portal):
    return Runtime(portal)


def stored_files():
    return [path for path in (settings.HOME / "logs").glob("??/*") if path.is_file()]


def database_text():
    with connection.cursor() as cursor:
        rows = []
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT t::text FROM {table} t")
            rows += cursor.fetchall()
    return str(rows)


def at_once(act, times=6):
    def run(number):
        try:
            return act(number)
        finally:
            connection.close()

    with ThreadPoolExecutor(times) as pool:
        return list(pool.map(run, range(times)))


def test_completion_seals_all_seven_types_into_a_log_with_verified_evidence(portal, runtime):
    execution = runtime.start(correlation_id="request-7")
    reference = {"uri": "evidence://payments/checks/9f2a", "digest": {"sha256": "ab" * 32}}
    call = event(2, tool_version="3.1") | {"causation_id": 1, "correlation_id": "request-7", "references": [reference]}
    assert runtime.send(execution, event(1, "model_call", model="opus", prompt_tokens=9)).status_code == 201
    batch = [call, event(3, "governance_decision", decision="allow"), event(4, "evaluation"), event(5, "error")]
    assert runtime.send(execution, {"events": batch}).json() == {"accepted": 4, "sequence": 5, "late": False}
    sealed = runtime.complete(execution).json()

    auditor = portal.api("auditor")
    log = json.loads(auditor.get(f"logs/{sealed['log']}/").content)
    assert [row["reported"]["type"] for row in log["timeline"]] == [
        "execution_started",
        "model_call",
        "tool_call",
        "governance_decision",
        "evaluation",
        "error",
        "execution_completed",
    ]
    assert log["timeline"][2]["reported"] == call
    assert log["tokens"] == 9
    (evidence,) = auditor.get(f"subjects/{sealed['log']}/").json()["evidence"]
    assert (evidence["digest"], evidence["kind"], evidence["verified"]) == (sealed["evidence"], "process", True)
    claims = Execution.objects.get().envelope.statement.claims
    assert (claims.owner, claims.custom["execution"]["reportedBy"], claims.result) == (
        "runtime",
        "runtime",
        "COMPLETED",
    )
    for selector in (["--tool", "payment.check"], ["--model", "opus"], ["--agent", "refund-agent"]):
        assert [result["logs"] for result in portal.command("impact", *selector)["results"]] == [[sealed["log"]]]
    assert len(stored_files()) == 1


def test_waiting_events_are_in_neither_store_in_the_clear(runtime):
    runtime.send(runtime.start(), event(1, customer="Marmalade"), key="Marmalade")
    assert len(stored_files()) == 2
    assert not any(b"Marmalade" in path.read_bytes() for path in stored_files())
    assert "Marmalade" not in database_text()
    assert b"Marmalade".hex() not in database_text()


def test_retries_get_the_first_answer_and_other_bodies_conflict(runtime):
    start = {"external_id": "order-1", "agent": AGENT}
    first, again = runtime.api.post("executions/", start), runtime.api.post("executions/", start)
    execution = first.json()["id"]
    assert (first.status_code, again.status_code, again.json()["id"]) == (201, 200, execution)
    assert runtime.api.post("executions/", start | {"agent": {"name": "other"}}).status_code == 409
    assert runtime.send(execution, event(1, a=1, b=2), "k").status_code == 201
    assert runtime.send(execution, event(1, b=2, a=1), "k").status_code == 200
    assert runtime.send(execution, event(2), "k").status_code == 409
    sealed = runtime.complete(execution).json()
    assert runtime.complete(execution).json() == sealed
    assert runtime.complete(execution, "failed").status_code == 409
    assert runtime.complete(execution, subject=about("a" * 40)).status_code == 409
    retried = runtime.send(execution, event(1, a=1, b=2), "k")
    assert (retried.status_code, retried.json()["late"]) == (200, False)


def test_sequences_only_move_forward_and_a_batch_is_all_or_nothing(runtime):
    execution = runtime.start()
    assert runtime.send(execution, event(5)).status_code == 201
    for body in (event(5), event(4), [event(6), event(8), event(7)]):
        assert runtime.send(execution, body).status_code == 409
    assert runtime.send(execution, [event(6), event(7, prompt="x")]).status_code == 422
    assert runtime.send(execution, event(6)).status_code == 201
    assert Execution.objects.get().events == 3


def test_concurrent_retries_store_each_thing_once(portal):
    actor = portal.actor("collector")
    started = at_once(lambda _: executions.start(actor, {"external_id": "one", "agent": AGENT}))
    assert sum(new for _, new in started) == 1
    execution = Execution.objects.get().pk
    assert sum(new for _, new in at_once(lambda _: executions.append(actor, execution, event(1), "k"))) == 1
    sealed = at_once(lambda _: executions.complete(actor, execution, {"status": "succeeded"}))
    assert len({(row.envelope_id, row.log_id) for row in sealed}) == 1
    assert sealed[0].log.events == 3


def test_starting_and_appending_do_not_wait_for_the_workspace_lock(portal):
    actor = portal.actor("collector")

    def report(_):
        connection.cursor().execute("SET lock_timeout = '5s'")
        execution, _ = executions.start(actor, {"external_id": "one", "agent": AGENT})
        return executions.append(actor, execution.pk, event(1))[1]

    with writing(portal.workspace):
        assert at_once(report, times=1) == [True]


def test_a_late_event_is_kept_and_rewrites_nothing(portal, runtime):
    execution = runtime.report(event(1, "governance_decision", decision="deny"))
    before = runtime.complete(execution.pk).json()
    late = runtime.send(execution.pk, event(9))
    assert (late.status_code, late.json()["late"]) == (201, True)
    assert runtime.complete(execution.pk).json() == before | {"late_events": 1, "last_sequence": 9}
    assert [event["sequence"] for event in json.loads(Delivery.objects.get(late=True).read())] == [9]


def test_bad_events_are_refused_with_the_cause(runtime):
    execution = runtime.start()
    for body, cause in [
        (event(1) | {"type": "thought"}, "$.type"),
        (event(1) | {"sequence": "1"}, "$.sequence"),
        (event(1) | {"sequence": 2**70}, "$.sequence"),
        (event(1) | {"occurred_at": "yesterday"}, "ISO 8601"),
        (event(1) | {"attributes": {}}, "attributes.tool"),
        (event(1) | {"atributes": {}}, "atributes"),
        (event(1, "execution_completed"), "completes the execution"),
        ([event(n) for n in range(1001)], "1000"),
        ([], "length"),
        ('"text"', "object"),
    ]:
        answer = runtime.send(execution, body)
        assert (answer.status_code, cause in answer.json()["detail"]) == (400, True), cause


def test_content_is_refused_in_every_call_and_nothing_is_stored(runtime):
    execution, leak = runtime.start(), {"attributes": {"trace": [{"System-Prompt": "Marmalade"}]}}
    for answer in (
        runtime.api.post("executions/", {"external_id": "x", "agent": AGENT} | leak),
        runtime.send(execution, event(1, "model_call") | leak),
        runtime.complete(execution, **leak),
    ):
        assert answer.status_code == 422
        assert "attributes.trace[0].System-Prompt" in answer.json()["detail"]
        assert b"Marmalade" not in answer.content
    assert len(stored_files()) == Delivery.objects.count() == 1


def test_no_field_carries_prose_into_the_database(runtime):
    prose, execution = "Ann Lee wrote that her Marmalade never came.", runtime.start()
    for fields in ({"external_id": prose}, {"agent": {"name": prose}}, {"subject": about("a" * 40) | {"uri": prose}}):
        assert runtime.api.post("executions/", {"external_id": "x", "agent": AGENT} | fields).status_code == 422
    for name in ("tool", "tool_version", "mcp_server", "model"):
        assert runtime.send(execution, event(1, **{name: prose})).status_code == 422
        assert runtime.send(execution, event(1, **{name: "Marmalade" * 30})).status_code == 400
    explained = [event(1, "error", message=prose), event(2, "governance_decision", decision="deny", reason=prose)]
    assert runtime.send(execution, explained).status_code == 201
    runtime.complete(execution)
    stored = database_text()
    assert not any(trace in stored for trace in ("Marmalade", b"Marmalade".hex(), sha256(prose.encode())[:16]))


def test_only_the_reporter_adds_to_an_execution(portal, runtime):
    execution, rival = runtime.start(), Runtime(portal, "rival")
    assert rival.send(execution, event(1)).status_code == rival.complete(execution).status_code == 403
    assert rival.api.get(f"executions/{execution}/").status_code == 404
    assert rival.api.post("executions/", {"external_id": "x", "agent": AGENT, "parent": execution}).status_code == 400
    assert Runtime(portal.another_workspace(), "outsider").send(execution, event(1)).status_code == 404
    assert portal.api("auditor").post("executions/", {"external_id": "x", "agent": AGENT}).status_code == 403


def test_a_full_execution_takes_only_its_completion(runtime, monkeypatch):
    monkeypatch.setattr(executions, "MOST_EVENTS", 2)
    execution = runtime.start()
    assert [runtime.send(execution, event(n)).status_code for n in (1, 2)] == [201, 413]
    assert runtime.complete(execution).status_code == 200


def test_a_silent_execution_is_flagged_and_in_the_end_sealed(portal, runtime):
    execution = runtime.start()
    Execution.objects.update(heard_at=timezone.now() - timedelta(hours=2))
    executions.finish_leftovers(portal.workspace)
    state = runtime.api.get(f"executions/{execution}/").json()
    assert (state["status"], [finding["rule"] for finding in state["findings"]]) == ("running", ["never-completed"])
    Execution.objects.update(heard_at=timezone.now() - timedelta(days=8))
    executions.finish_leftovers(portal.workspace)
    claims = Execution.objects.get().envelope.statement.claims
    assert (claims.result, claims.custom["execution"]["findings"][0]["rule"]) == ("ABANDONED", "never-completed")
    assert runtime.complete(execution).status_code == 409


def test_a_sealing_cut_short_is_finished_later(portal, runtime, monkeypatch):
    execution = runtime.start()
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(executions, "store_issued", lambda *_: 1 / 0)
        runtime.complete(execution)
    assert runtime.send(execution, event(1)).json()["late"]
    executions.finish_leftovers(portal.workspace)
    assert Execution.objects.get().log.events == 2


def mentioning(term):
    texts = unlogged_texts(Execution.objects.all())
    return list(Execution.objects.filter(pk__in=[pk for pk, _, text in texts if Finder([term]).counts(text)]))


def test_erasure_finds_unsealed_and_late_events(portal, runtime):
    running, named, sealed, other = (
        runtime.start(),
        runtime.start(external_id="jürgen-1", subject={"uri": "ticket/jürgen", "digest": {"sha256": "a" * 64}}),
        runtime.report(),
        runtime.start(),
    )
    runtime.send(running, event(1, customer="Jürgen"))
    runtime.send(sealed.pk, event(2, customer="JÜRGEN"))
    runtime.send(other, event(1))
    found = mentioning("jürgen")
    assert {str(execution.pk) for execution in found} == {running, named, str(sealed.pk)}
    assert erase_events(portal.operator, found) == 4
    assert mentioning("jürgen") == []
    assert "jürgen" not in database_text()
    assert len(stored_files()) == 3
    assert runtime.send(running, event(2)).status_code == runtime.complete(running).status_code == 410


def test_late_events_go_with_their_log(portal, runtime):
    execution = runtime.report(external_id="order-of-marmalade")
    runtime.send(execution.pk, event(2))
    with portal.operator.acting():
        destroy_logs(portal.operator, [execution.log], Log.State.ERASED, execution.started_at)
    assert not Delivery.objects.exclude(key=None, blob="").exists()
    assert "marmalade" not in database_text()
    assert runtime.send(execution.pk, event(3)).status_code == 410


def test_lost_events_hold_up_the_seal_for_a_day_and_then_are_a_finding(portal, runtime):
    execution = runtime.start()
    for number in (1, 2, 3):
        runtime.send(execution, event(number))
    store.delete(Delivery.objects.get(last_sequence=2).blob)
    assert runtime.complete(execution).status_code == 503
    assert mentioning("nobody") == []
    long_ago = timezone.now() - timedelta(days=2)
    Execution.objects.update(started_at=long_ago, completed_at=long_ago)
    executions.finish_leftovers(portal.workspace)
    findings = runtime.complete(execution).json()["findings"]
    assert {finding["rule"] for finding in findings} == {"events-lost", "sequence-gap"}


def test_whatever_is_accepted_can_be_sealed_and_shown(portal, runtime):
    pages, execution, numbers = portal.pages("auditor"), runtime.start(), itertools.count()
    scalars = st.text(max_size=8) | st.sampled_from(["\x00", "mcp__", None, True, -1, 10**30, 1e300, [], {"a": [1]}])
    names = st.sampled_from(["tool", "model", "tool_version", "mcp_server", "total_tokens", "decision", "code", ""])
    kinds = st.sampled_from(["model_call", "tool_call", "governance_decision", "evaluation", "error"])

    @hypothesis.settings(max_examples=30)
    @hypothesis.given(kinds, st.dictionaries(names, scalars))
    def send(kind, attributes):
        assert runtime.send(execution, event(next(numbers), kind, **attributes)).status_code in (201, 400, 422)

    send()
    assert pages.get(f"/w/default/executions/{execution}/").status_code == 200
    assert pages.get(f"/w/default/sessions/{runtime.complete(execution).json()['log']}/timeline/").status_code == 200


def test_a_damaged_body_is_taken_or_refused_with_its_cause(portal, runtime):
    reference = {"uri": "evidence://a", "digest": {"sha256": "ab"}}
    common = {"actor": {"type": "tool"}, "occurred_at": "2026-03-01", "causation_id": 1, "references": [reference]}
    start = common | {"external_id": "one", "agent": AGENT, "harness": AGENT, "subject": about("a" * 40)}
    appended = {"events": [event(1) | common, event(2, "error", message="Late.")]}
    completion = common | {"status": "failed", "sequence": 3, "subject": about("b" * 40)}

    @hypothesis.settings(max_examples=25)
    @hypothesis.given(*map(damaged_json, (start, appended, completion)))
    def send(first, second, third):
        bodies = first, second, third
        own = f"executions/{runtime.start()}/"
        for path, body in zip(("executions/", own + "events/", own + "complete/"), bodies, strict=True):
            answer = runtime.api.post(path, body)
            assert answer.status_code in (200, 201) or (answer.status_code < 500 and answer.json()["detail"])

    send()


def test_very_many_names_still_fit_the_evidence(runtime):
    calls = [event(number, tool=f"tool-{number}") for number in range(1, 1001)]
    execution = runtime.report(*calls)
    assert len(execution.envelope.statement.claims.predicate["tools"]) == 500
    assert len(execution.log.components) > 1000


def test_the_schema_describes_an_event(portal):
    call = portal.api("auditor").get("schema/").json()["paths"]["/api/v1/executions/{id}/events/"]["post"]
    one, batch = call["requestBody"]["content"]["application/json"]["schema"]["oneOf"]
    assert set(one["required"]) == {"sequence", "type", "actor", "occurred_at"}
    assert batch["properties"]["events"]["items"] == one
