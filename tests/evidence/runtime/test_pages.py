from evidence.records.models import Log
from evidence.runtime.models import Adapter, Allowance
from tests.evidence.runtime.runtime import Runtime, event

HOSTILE = "<b>bold</b>"


def test_a_running_execution_pages_through_its_events_as_text(portal):
    runtime, pages = Runtime(portal), portal.pages("auditor")
    execution = runtime.start(agent={"name": HOSTILE})
    for batch in (range(1, 71), range(71, 151)):
        runtime.send(execution, [event(number, tool=f"tool{number};", items=HOSTILE) for number in batch])
    path = f"/w/default/executions/{execution}/"
    newest, older = pages.get(path).text, pages.get(path + "?skip=100").text
    assert [f"tool{number};" in newest for number in (150, 51, 50)] == [True, True, False]
    assert [f"tool{number};" in older for number in (51, 50, 1)] == [False, True, True]
    assert HOSTILE not in newest and "&lt;b&gt;bold" in newest
    assert pages.get(path + "live/?seen=151").status_code == 204
    assert portal.pages("collector").get(path).status_code == 403


def test_late_events_show_unless_the_log_is_restricted(portal):
    runtime, pages = Runtime(portal), portal.pages("auditor")
    execution = runtime.report()
    runtime.send(execution.pk, event(2, tool="straggler"))
    path = f"/w/default/executions/{execution.pk}/"
    assert "straggler" in pages.get(path).text
    assert "1 more event arrived" in pages.get(f"/w/default/sessions/{execution.log.digest}/execution/").text
    Log.objects.update(restricted=True)
    assert "straggler" not in pages.get(path).text


def test_the_list_filters(portal, django_assert_max_num_queries):
    runtime, pages = Runtime(portal), portal.pages("auditor")
    runtime.report(external_id="order-sound")
    runtime.report(event(5), external_id="order-gappy", status="failed")
    for query in ("q=order-gappy", "status=failed", "findings=1"):
        with django_assert_max_num_queries(6):
            text = pages.get(f"/w/default/executions/?{query}").text
        assert "sequence-gap" in text and "order-sound" not in text


def test_an_admin_manages_reporters_and_adapters(portal):
    portal.member("collector")
    pages, path = portal.pages("admin"), "/w/default/runtimes/"
    assert pages.get(path).text.count('<option value="" selected>Choose…') == 2
    adapter = {"act": "add", "add-reporter": "collector", "add-name": "refunds", "add-timeout": 60}
    assert "https://" in pages.post(path, adapter | {"add-url": "ftp://example.com"}).text
    pages.post(path, adapter | {"add-url": "https://runtime.example.com/replay"})
    pages.post(path, {"act": "allow", "allow-reporter": "collector", "allow-repository": "*"})
    assert Allowance.objects.count() == Adapter.objects.filter(removed_at=None).count() == 1
    pages.post(path, {"act": "disallow", "reporter": "collector", "repository": "*"})
    pages.post(path, {"act": "remove", "name": "refunds"})
    assert Allowance.objects.count() == Adapter.objects.filter(removed_at=None).count() == 0
    assert portal.pages("auditor").get(path).status_code == 403
