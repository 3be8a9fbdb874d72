"""Which logs make one session."""

import importlib
import itertools
import json
import random
from datetime import timedelta

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from evidence.formats.values import sha256
from evidence.records import pipeline, prepared
from evidence.records.mismatches import check_logs
from evidence.records.models import Component, Log, Session, Subject
from evidence.records.sessions import whole_sessions
from reviews.demo.producer import Run
from tests import costly
from tests.log_samples import SAMPLES, claude_row, hook, lines, tool_use
from tests.portal import a_run

FIRST, SECOND = claude_row("user", "Fix the rounding."), claude_row("assistant", tool_use("Read"), "2")
ONE_RUN = {
    "snapshot": lines(FIRST),
    "transcript": lines(FIRST, SECOND),
    "hook log": lines(hook("UserPromptSubmit", prompt="Fix the rounding.")),
    "subagent": lines(claude_row("assistant", tool_use("Grep"), isSidechain=True, agentId="a1")),
    "fork": lines(FIRST | {"sessionId": "s2", "forkedFrom": {"sessionId": "s1"}}),
    "fork's subagent": lines(claude_row("user", "Look.", sessionId="s2", isSidechain=True, agentId="a2")),
}


def grouping():
    digests = {}
    for session, digest in Log.objects.values_list("session", "digest"):
        digests.setdefault(session, set()).add(digest)
    assert set(Session.objects.values_list("pk", flat=True)) == set(digests)
    return {frozenset(group) for group in digests.values()}


def as_groups(*groups):
    return {frozenset(map(sha256, group)) for group in groups}


def summaries():
    return sorted(Session.objects.values_list("log_count", "dated_at", "events", "tool_calls"))


def trajectory(session_id, started, note=""):
    steps = [{"source": "user", "message": "Go.", "timestamp": started}]
    return lines(SAMPLES["atif"][0] | {"session_id": session_id, "steps": steps, "notes": note})


@pytest.mark.parametrize("seed", range(4))
def test_a_runs_logs_are_one_session_in_whatever_order_they_arrive(portal, seed):
    stranger, generator = a_run().data, random.Random(seed)
    files = generator.sample([*ONE_RUN.values(), stranger], len(ONE_RUN) + 1)
    while files:
        count = generator.randint(1, 2)
        portal.take(*files[:count])
        del files[:count]
    assert grouping() == as_groups(ONE_RUN.values(), [stranger])
    session = Log.objects.get(digest=sha256(ONE_RUN["snapshot"])).session
    assert (session.log_count, session.events, session.tool_calls) == (6, 5, 2)


def test_a_log_that_was_only_cited_joins_its_session_when_it_arrives(portal):
    parent = a_run()
    child = a_run(parent=parent)
    portal.take(parent.data, portal.producer.sign(portal.statement([child], "c" * 40)))
    awaited = Log.objects.get(digest=child.digest)
    assert grouping() == as_groups([parent.data], [child.data])
    portal.take(child.data)
    assert grouping() == as_groups([parent.data, child.data])
    assert whole_sessions(portal.workspace, [awaited]).count() == 2  # from a row that names a session which is gone


def test_a_gemini_subagent_keeps_its_parent_when_it_is_read_again(portal):
    parent_id = "5f0c3f0e-7a11-4c57-9d0b-2f6f1d1c9e42"
    parent, child = (lines(SAMPLES["gemini-cli"][0] | {"sessionId": name}) for name in (parent_id, "helper"))
    portal.command("import", portal.registry({f"chats/{parent_id}/helper.json": child}))
    assert check_logs(portal.workspace, Log.objects.all()) == []
    portal.command("reindex")
    portal.take(parent)
    assert grouping() == as_groups([parent, child])


@pytest.mark.parametrize("uploaded", [True, False])
def test_a_log_that_is_too_costly_to_read_joins_its_session(portal, monkeypatch, uploaded):
    portal.take(ONE_RUN["snapshot"], stranger := a_run().data)
    monkeypatch.setattr(prepared, "read_facts", costly.costly_upload)
    monkeypatch.setattr(pipeline, "_examine_file", costly.costly_import)
    transcript = lines(FIRST, claude_row("user", "long " * 50_000 + costly.GROWS, "2"))
    if uploaded:
        portal.api("collector").put(f"logs/{sha256(transcript)}/", transcript)
    else:
        portal.take(transcript)
    assert Log.objects.get(digest=sha256(transcript)).over_budget == "parsing"
    assert grouping() == as_groups([ONE_RUN["snapshot"], transcript], [stranger])
    assert f"/sessions/{sha256(ONE_RUN['snapshot'])}/" in portal.pages("auditor").get("/sessions/").text


def test_sessions_do_not_cross_workspaces(portal):
    portal.take(ONE_RUN["snapshot"])
    portal.another_workspace().take(ONE_RUN["transcript"])
    assert grouping() == as_groups([ONE_RUN["snapshot"]], [ONE_RUN["transcript"]])


def test_a_placeholder_id_joins_only_trajectories_that_start_together(portal):
    generated, monday, tuesday = "5f0c3f0e-7a11-4c57-9d0b-2f6f1d1c9e42", "2026-03-02T09:00:00Z", "2026-03-03T09:00:00Z"
    groups = [
        [trajectory("SESSION", monday), trajectory("SESSION", monday, "again")],
        [trajectory("SESSION", tuesday)],
        [trajectory("SESSION", None)],
        [trajectory("SESSION", None, "another")],
        [trajectory(generated, monday), trajectory(generated, tuesday), lines(FIRST | {"sessionId": generated})],
    ]
    for file in itertools.chain(*groups):
        portal.take(file)
    assert grouping() == as_groups(*groups)


def test_the_upgrade_groups_stored_logs_as_an_import_does(portal):
    chain = [a_run()]
    for _ in range(5):
        chain.append(a_run(parent=chain[-1]))
    placeholders = [trajectory("SESSION", start, note) for start in ("2026-03-02T09:00:00Z", None) for note in "ab"]
    unnamed = [json.dumps({"timeline": [], "provider": {}, "note": note}).encode() for note in "ab"]
    portal.take(*ONE_RUN.values(), *(run.data for run in reversed(chain)), *placeholders, *unnamed)
    imported = grouping(), summaries()
    migration = MigrationExecutor(connection).loader.get_migration("records", "0002_sessions")
    (group_logs,) = [operation.code for operation in migration.operations if hasattr(operation, "code")]
    with connection.schema_editor() as editor:
        editor.execute("DELETE FROM records_session")
        group_logs(None, editor)
    assert (grouping(), summaries()) == imported
    portal.take(a_run().data)
    assert len(grouping()) == len(imported[0]) + 1


def test_the_upgrade_indexes_uncited_logs_as_an_import_does(portal):
    portal.commit(run := a_run())
    late = Run(run.end + timedelta(hours=1), parent=run).call("Later")
    portal.take(a_run(tool="Grep", parent=run).data)
    portal.commit(run.event("afterAgentResponse", seconds=7200, text="Done.").call("Edit"), late)
    indexed = Subject.objects.order_by("pk").values_list("uncited_components", flat=True)
    imported = list(indexed)
    names = [set(Component.objects.filter(pk__in=ids, kind="tool").values_list("name", flat=True)) for ids in imported]
    assert names == [{"Grep"}, {"Grep"}]
    Subject.objects.update(uncited_components=[])
    with connection.cursor() as cursor:
        cursor.execute(importlib.import_module("evidence.records.migrations.0005_uncited_components").FILL)
    assert list(indexed.all()) == imported
