"""Names that outlive a log are blanked, unless a verdict or a hold needs them."""

import pytest

from evidence.records.models import Component, Log
from evidence.sync.models import Drift
from tests.portal import a_run
from tests.reviews.desk_support import ready, use_policy
from tests.reviews.retention.officers import OLD, mentioning, state

LOGIN = "jquax"


def named_components():
    return Component.objects.filter(key__contains=LOGIN).count()


@pytest.mark.parametrize(
    ("when", "verdict", "stays"),
    [
        (f'components.exists(c, c.key.contains("{LOGIN}"))', "block", True),
        (f'!components.exists(c, c.key.contains("{LOGIN}"))', "pass", True),
        ('components.exists(c, c.key == "webfetch")', "pass", False),
    ],
)
def test_a_component_name_stays_if_a_verdict_rests_on_it(portal, officers, when, verdict, stays):
    rule = {"name": "servers", "when": when, "effect": "block", "message": "No"}
    use_policy(portal, rule)
    commit = portal.commit(run := mentioning(tool=f"mcp:{LOGIN}-notes/read"))
    assert portal.gate(commit)[0] == verdict
    done = officers.erase(mentions=[LOGIN])
    use_policy(portal, rule | {"remedy": "This makes the gate judge again."})
    assert (state(run), portal.gate(commit)[0]) == ("erased", verdict)
    assert done["survey"]["staying"].get("Component names still in use", 0) == named_components()
    assert bool(named_components()) == stays


def test_a_subagent_stays_one_when_its_parents_id_is_blanked(portal, officers):
    use_policy(portal, rule := ready("subagent-receipts"))
    child = a_run(OLD)
    child.log["parentSessionId"] = f"case-{LOGIN}"
    before = portal.gate(commit := portal.commit(child))
    officers.erase(mentions=[LOGIN])
    use_policy(portal, rule | {"remedy": "This makes the gate judge again."})
    assert portal.gate(commit) == before == ("block", ["subagent-receipts"])
    assert Log.objects.get(digest=child.digest).parent_id == "[erased]"


def test_a_hold_keeps_the_names_of_a_log_that_has_already_gone(portal, officers):
    run = mentioning(tool=f"mcp:{LOGIN}-notes/read")
    run.log["sessionId"] = LOGIN
    portal.take(run.data)
    officers.erase(run)
    hold = officers.hold(logs=[run.digest])
    officers.erase(mentions=[LOGIN])
    assert named_components() and Log.objects.get().claimed_id == LOGIN
    officers.release(hold)
    officers.erase(mentions=[LOGIN])
    assert (named_components(), Log.objects.get(digest=run.digest).claimed_id) == (0, "")


def test_file_names_go_with_their_log_or_are_listed_as_staying(portal, officers):
    run, path = mentioning(text=LOGIN), f"{LOGIN}/session.json"
    folder = portal.registry({path: run.data, f"{LOGIN}/other.json": a_run().data})
    portal.command("registry", "add", "ours", folder, "--erase")
    portal.command("registry", "sync")
    (folder / path).unlink()
    portal.command("registry", "sync")
    assert Drift.objects.get().path == path
    assert officers.erase(mentions=[LOGIN])["survey"]["staying"]["Owner labels, file names and source addresses"] == 1
    assert not Drift.objects.exists()


def test_a_session_stays_one_and_audits_clean_when_its_id_is_blanked(portal, officers):
    run = mentioning()
    run.log["sessionId"] = f"case-{LOGIN}"
    portal.take(run.data, run.reply("More.").data, a_run(OLD, parent=run).data)
    officers.erase(mentions=[LOGIN])
    assert set(Log.objects.values_list("claimed_id", flat=True)) == {"", Log.objects.latest("pk").claimed_id}
    assert Log.objects.values("session").distinct().count() == 1
    assert portal.command("audit")["problems"] == []
