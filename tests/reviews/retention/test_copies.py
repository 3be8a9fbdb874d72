"""Copies in registries: which are a log's own, when they count as gone, and what is remembered of their names."""

import re

import pytest

from evidence.records.models import Copy
from evidence.registries.protocol import Outcome
from reviews.retention.expiry import sweep_if_due
from reviews.retention.models import Deletion
from tests.portal import a_run
from tests.reviews.retention.officers import NAME, OLD, mentioning, predicate, state
from tests.reviews.retention.test_finality import dump
from tests.reviews.retention.test_keeping import rule


def connect(portal, files, *options):
    folder = portal.registry(files)
    portal.command("registry", "add", "ours", folder, *options)
    portal.command("registry", "sync")
    return folder


def citing(portal, run, uri):
    logs = [{"uri": uri, "digest": {"sha256": run.digest}}]
    return portal.producer.sign(portal.statement([run], "a" * 40, sessionsLogs=logs))


def outcomes(request):
    return {copy["place"]: copy["outcome"] for copy in predicate(request["receipt"])["logs"][0]["copies"]}


@pytest.mark.parametrize("has_arrived", [True, False])
def test_other_sessions_with_the_same_file_name_are_not_altered_copies(portal, officers, has_arrived):
    first, second, third = (a_run(OLD) for _ in range(3))
    portal.take(citing(portal, first, "events.jsonl"), *([first.data] if has_arrived else []))
    files = {"s0/events.jsonl": second.data, "events.jsonl": third.data, "s2/events.jsonl": b"garbled"}
    folder = connect(portal, files, "--erase")
    assert [log["digest"] for log in officers.erase(first)["logs"]] == [first.digest]
    assert [state(run) for run in (first, second, third)] == ["erased", "present", "present"]
    assert all((folder / path).exists() for path in files)


def test_a_log_that_may_be_another_session_is_listed_and_kept(portal, officers):
    missing, successor = a_run(OLD), a_run(OLD)
    connect(portal, {"events.jsonl": successor.data, "e.json": citing(portal, missing, "events.jsonl")}, "--erase")
    choices = {log["digest"]: log["choice"] for log in officers.erase(missing)["logs"]}
    assert choices == {missing.digest: "erase", successor.digest: "keep"}
    assert state(successor) == "present"


def test_copies_of_the_same_session_and_garbled_files_beside_the_evidence_go(portal, officers):
    portal.take((run := a_run(OLD)).data)
    altered = run.data.replace(b"Fixed.", b"Fixed!")
    files = {"s0/events.jsonl": altered, "events.jsonl": b"garbled", "e.json": citing(portal, run, "events.jsonl")}
    folder = connect(portal, files, "--erase")
    officers.erase(run)
    assert (state(altered), list(folder.rglob("events.jsonl"))) == ("erased", [])


@pytest.mark.parametrize("path", ["session.json", "logs/session.json"])
def test_a_bare_mount_point_is_no_proof_that_a_copy_is_gone(portal, officers, path):
    run = a_run(OLD)
    folder = connect(portal, {path: run.data}, "--erase", "--write")
    share = folder.rename(folder.with_name("unmounted"))
    folder.mkdir()
    number = officers.erase(run)["id"]
    portal.command("registry", "sync")  # which publishes the deletion record there
    portal.command("registry", "sync")
    officers.first.post(f"erasures/{number}/retry/")
    assert (officers.read(number)["state"], outcomes(officers.read(number))["ours"]) == ("incomplete", "refused")

    folder.rename(folder.with_name("mount point"))
    share.rename(folder)
    for _ in range(2):  # the second time, the folder is empty because the portal emptied it
        officers.first.post(f"erasures/{number}/retry/")
        assert (officers.read(number)["state"], outcomes(officers.read(number))["ours"]) == ("done", "gone")
    assert not (folder / path).exists()


def test_a_copy_that_someone_else_removed_is_gone(portal, officers):
    run = a_run(OLD)
    folder = connect(portal, {"one.json": run.data, "other.json": a_run().data}, "--erase")
    (folder / "one.json").unlink()
    assert outcomes(officers.erase(run))["ours"] == "gone"


def test_importing_an_erased_log_again_stores_no_file_name(portal, officers):
    portal.take((run := mentioning()).data)
    officers.erase(mentions=[NAME])
    files = {f"{NAME}/{NAME}.json": run.data, "other.json": a_run().data}
    folder = portal.registry(files, "laptop")
    for source in (folder / NAME / f"{NAME}.json", folder / NAME, folder):
        assert portal.command("import", source)["logs"]["known"] == 1
    connected = connect(portal, files)
    rows = list(Copy.objects.order_by("pk").values())
    assert portal.command("registry", "sync")["logs"] == {"new": 0, "known": 2}
    assert list(Copy.objects.order_by("pk").values()) == rows

    portal.command("registry", "remove", "ours")
    portal.command("registry", "add", "ours", connected, "--erase")
    portal.command("registry", "sync", "--full")
    assert [path.name for path in connected.rglob("*.json")] == ["other.json"]
    assert b"Quaxm" not in dump()


def copies_in_letter(officers):
    letter = officers.first.get(f"erasures/{officers.erase(mentions=[NAME])['id']}/letter/").text
    return int(re.search(r"because of their age: (\d+)", letter)[1])


def test_a_rule_can_remove_registry_copies_and_the_letter_counts_those_that_stay(portal, officers):
    removed, left, on_hold = (a_run(OLD) for _ in range(3))
    portal.commit(removed), portal.commit(on_hold), portal.commit(left, processType="code-review")
    folder = connect(portal, {run.path: run.data for run in (removed, left, on_hold)}, "--erase")
    portal.command("import", laptop := portal.registry({removed.path: removed.data}, "laptop"))
    officers.hold(logs=[on_hold.digest])
    rule(portal, 7, "--process-type", "code-review")
    preview = rule(portal, 6, "--remove-copies")
    assert (preview["logs"], preview["copies"]) == (2, 1)

    share = folder.rename(folder.with_name("unmounted"))
    assert portal.command("retention", "sweep") == {"expired": 2}
    assert copies_in_letter(officers) == 3
    share.rename(folder)
    sweep_if_due(portal.workspace)
    assert [(folder / run.path).exists() for run in (removed, left, on_hold)] == [False, True, True]
    assert (laptop / removed.path).exists()
    record = Deletion.objects.get(log__digest=removed.digest).record.digest
    assert outcomes({"receipt": record}) == {"(portal)": "gone", "ours": "gone", "(imported once)": Outcome.NOT_OURS}
    assert copies_in_letter(officers) == 2
    officers.erase(left)
    assert ((folder / left.path).exists(), copies_in_letter(officers)) == (False, 1)
