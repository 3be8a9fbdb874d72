"""Reading goes on while another connection holds the write lock and the trail's lock."""

import contextlib

import psycopg
import pytest
from django.db import connection

from apeportal.db import locks
from apeportal.trail import chain
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Role
from reviews.gate import actions
from reviews.gate.models import DeferredQuestion, GateRequest, Review
from tests.furnished import furnish
from tests.portal import a_run
from tests.test_every_url import addresses

REPOSITORY = "git.example.com/shop/orders"


@pytest.fixture
def long_write(portal, monkeypatch):
    """Inside it, whoever would wait for a lock without end gets an error."""
    try_lock = locks.try_lock_until_commit
    for module in (locks, chain):
        monkeypatch.setattr(module, "try_lock_until_commit", lambda name, seconds: try_lock(name, min(seconds, 0.01)))

    @contextlib.contextmanager
    def holding():
        database = connection.settings_dict
        with psycopg.connect(host=database["HOST"], user="postgres", dbname=database["NAME"]) as writer:
            for name in ("workspace", "trail"):
                writer.execute(
                    "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"{name} {portal.workspace.pk}"]
                )
            writer.execute("UPDATE workspaces_workspace SET clock = clock + 1")
            connection.cursor().execute("SET lock_timeout = '1s'")
            yield

    return holding


def test_every_address_answers(portal, long_write):
    every = list(addresses(*furnish(portal)))
    pages, api = portal.pages("reader", *Role.values), portal.api("reader")
    pages.raise_request_exception = api.raise_request_exception = False
    portal.command("findings", "set", "discarded-work", "block")  # no stored verdict is fresh after this
    with long_write():
        answers = {address: (api if address.startswith("/api/") else pages).get(address) for address in every}
    assert [address for address, answer in answers.items() if answer.status_code >= 500] == []


def test_the_keys_page_does_not_wait_to_generate_the_portals_first_key(portal, long_write):
    pages = portal.pages("auditor")
    with long_write():
        assert "collector" in pages.get("/keys/").text
    assert "signs for the portal" in pages.get("/keys/").text


def test_the_gate_answers_at_once_and_opens_the_review_afterwards(portal, long_write):
    good = portal.commit(a_run(400))
    forced = portal.commit(a_run(400).call("Bash", {"command": "git push --force origin main"}))
    pages = portal.pages("auditor")
    with long_write():
        assert "force-push" in pages.get(f"/subjects/{forced}/").text
        assert portal.gate(good, REPOSITORY) == ("pass", [])
        assert portal.gate(forced, REPOSITORY) == ("escalate", ["force-push"])
        assert portal.gate("f" * 40, REPOSITORY) == ("block", ["no-evidence"])
    actions.record_deferred(portal.workspace)
    assert dict(GateRequest.objects.values_list("value", "outcome")) == {
        good: "pass",
        forced: "escalate",
        "f" * 40: "block",
    }
    assert Review.objects.values_list("subject__value", "repository").get() == (forced, REPOSITORY)
    assert not DeferredQuestion.objects.exists()


@pytest.mark.parametrize("afterwards", ["schedule", "next act"])
def test_who_read_a_log_meanwhile_joins_the_trail(portal, long_write, afterwards):
    portal.take((run := a_run()).data)
    api = portal.api("auditor")
    with long_write():
        assert api.get(f"logs/{run.digest}/").content == run.data
    if afterwards == "schedule":
        chain.chain_queued(portal.workspace)
    else:
        portal.commit()
    assert Entry.objects.values_list("actor", "target").get(action="log.read") == ("auditor", run.digest)
    assert list(chain.chain_problems(portal.workspace)) == []
