"""An upload may leave out what the same uploader has sent before, and gains nothing else by it."""

import pytest

from evidence.collector.outbox import Outbox, deliver, open_destination
from evidence.collector.state import State
from evidence.formats.values import sha256
from evidence.records import api, tickets, uploads
from evidence.records.logs import body
from evidence.records.models import Log
from evidence.registries.protocol import LOGS
from tests.snapshots import Growing
from tests.stored_logs import pieces


def put(client, data, ticket="", start=0):
    headers = {"Prefix-Ticket": ticket} if ticket else {}
    return client.put(f"logs/{sha256(data)}/", data[start:], "application/octet-stream", headers=headers)


def stored():
    return [body(log) for log in Log.objects.filter(state="present").order_by("size")]


@pytest.mark.parametrize("is_limited", [False, True])
def test_a_ticket_stands_for_the_bytes_that_its_holder_sent(portal, is_limited):
    first, second, third = Growing().turns(3)
    collector = portal.api(portal.limited("laptop", "collector", "auditor") if is_limited else "collector")
    ticket = put(collector, first).json()["ticket"]
    answer = put(collector, second, ticket, len(first))
    assert (answer.status_code, put(collector, second, ticket, len(first)).status_code) == (201, 200)
    assert put(collector, third, answer.json()["ticket"], len(second)).status_code == 201
    assert stored() == [first, second, third]
    assert b"".join(pieces()) == third


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("change", [{"restricted": True}, {"state": "erased"}])
def test_a_ticket_ends_when_its_log_may_no_longer_be_read(portal, monkeypatch, change, late):
    first, second = Growing().turns(2)
    collector = portal.api("collector")
    ticket = put(collector, first).json()["ticket"]
    prepare = tickets.prepare_completed
    monkeypatch.setattr(tickets, "prepare_completed", lambda *given: Log.objects.update(**change) and prepare(*given))
    if not late:
        Log.objects.update(**change)
    assert put(collector, second, ticket, len(first)).status_code == 409
    assert Log.objects.count() == 1


def test_every_wrong_ticket_gets_the_same_answer(portal):
    first, second = Growing().turns(2)
    collector, stranger = portal.api("collector"), portal.api("stranger", "collector")
    ticket = put(collector, first).json()["ticket"]
    elsewhere = put(portal.another_workspace().api("elsewhere", "collector"), first).json()["ticket"]
    digest, _, mark = ticket.partition(".")
    wrong = [digest, f"{digest}.{'0' * 64}", f"{'0' * 64}.{mark}", elsewhere, ".", "é.é"]
    answers = [put(collector, second, each, len(first)) for each in wrong]
    answers += [put(stranger, second, ticket, len(first)), put(collector, second, ticket, len(first) + 1)]
    assert {(answer.status_code, answer.json()["detail"]) for answer in answers} == {(409, tickets.SEND_IT_WHOLE)}
    assert not Log.objects.filter(digest=sha256(second)).exists()


def test_a_collector_sends_each_byte_once_over_many_runs(portal, server, tmp_path, monkeypatch):
    snapshots = Growing().turns(7)
    state, sent = State(str(tmp_path / "collector")), []
    state.put("credentials", server, ["", portal.token("collector")])
    for receive in (uploads.receive_log, uploads.receive_rest_of_log):
        monkeypatch.setattr(api, receive.__name__, lambda *given, to=receive: sent.append(given[1]) or to(*given))
    for data in snapshots[:5]:
        Outbox(state).put(server, LOGS, data)
    assert Outbox(state).send() == []
    for data in snapshots[4:6]:
        assert deliver(open_destination(state, server), LOGS, data)
    assert b"".join(sent) == snapshots[5]
    Log.objects.update(restricted=True)
    assert deliver(open_destination(state, server), LOGS, snapshots[6])
    assert (sent[-1], stored()) == (snapshots[6], snapshots)
