"""A form that was opened before somebody else's change does not undo it."""

from datetime import UTC, datetime

import pytest

from evidence.impact.models import Incident, Triage
from evidence.sync.models import Connection
from reviews.assessments.actions import add_policy, rule_effects
from reviews.assessments.models import Evaluator
from reviews.assessments.tasks import active_policies
from reviews.gate.policies import current_policy, save_rule
from reviews.reports.models import System
from reviews.retention.models import Erasure, Item
from tests.evidence.impact.scenes import used
from tests.evidence.impact.test_incidents import opened
from tests.forms import form_in, open_form
from tests.furnished import furnish

CHANGED = "after you opened"
RULE = {"name": "always", "when": "true", "effect": "escalate", "message": "It always fires."}


def two_tabs(portal, path, button, role="admin"):
    return open_form(portal.pages(role), path, button), open_form(portal.pages("colleague", role), path, button)


def save_after_theirs(portal, path, button, theirs, mine, role="admin"):
    """Returns my form as it comes back with the conflict."""
    my_form, their_form = two_tabs(portal, path, button, role)
    assert CHANGED not in their_form.send(theirs).text
    answer = my_form.send(mine)
    assert CHANGED in answer.text
    form = form_in(answer, button)
    assert {name: form.values[name] for name in mine} == {name: [value] for name, value in mine.items()}
    return form


def test_a_persons_removed_role_does_not_come_back(portal):
    path = f"/people/{portal.member('sam', 'admin', 'auditor').pk}/"
    form = save_after_theirs(portal, path, "Save", {"roles": ["auditor"]}, {"aliases": "sam-gh"})
    assert (portal.member("sam").roles, portal.member("sam").aliases) == (["auditor"], [])
    form.send()
    assert (portal.member("sam").roles, portal.member("sam").aliases) == (["auditor"], ["sam-gh"])


def test_ticking_another_role_in_an_old_tab_does_not_tick_the_removed_one(portal):
    mine, theirs = two_tabs(portal, f"/people/{portal.member('sam', 'admin', 'auditor').pk}/", "Save")
    theirs.send(roles=["auditor", "compliance"])
    form_in(mine.send(roles=["admin", "auditor", "reviewer"]), "Save").send()
    assert portal.member("sam").roles == ["auditor", "compliance", "reviewer"]


def test_findings_rules_keep_both_changes(portal):
    form = save_after_theirs(
        portal, "/findings/rules/", "Save effects", {"force-push": "block"}, {"unread-document": "alert"}
    )
    assert rule_effects(portal.workspace)["unread-document"] != "alert"
    form.send()
    effects = rule_effects(portal.workspace)
    assert (effects["force-push"], effects["unread-document"]) == ("block", "alert")


def test_a_rule_changed_in_the_same_field_is_replaced_only_once_that_is_seen(portal):
    save_rule(portal.operator, RULE)
    form = save_after_theirs(portal, "/policy/rules/always/", "Save", {"effect": "block"}, {"effect": "alert"})
    assert current_policy(portal.workspace)[1].rule("always").effect == "block"
    form.send()
    assert current_policy(portal.workspace)[1].rule("always").effect == "alert"


def test_another_rule_or_the_same_change_is_no_conflict(portal):
    save_rule(portal.operator, RULE)
    mine, theirs = two_tabs(portal, "/policy/rules/always/", "Save")
    save_rule(portal.operator, RULE | {"name": "another"})
    theirs.send(effect="block")
    assert "is saved" in mine.send(effect="block", remedy="Ask.").text


def test_policy_settings_keep_a_box_that_was_ticked_meanwhile(portal):
    form = save_after_theirs(portal, "/policy/settings/", "Save", {"require_passkeys": "on"}, {"high": "2"})
    form.send()
    _, policy = current_policy(portal.workspace)
    assert (policy.require_passkeys, policy.due_hours.high) == (True, 2)


def test_the_policy_file_notices_a_change_made_by_a_command(portal):
    form = open_form(portal.pages("admin"), "/policy/file/", "Save")
    save_rule(portal.operator, RULE)
    answer = form.send(text="rules: []")
    assert CHANGED in answer.text and form_in(answer, "Save").values["text"] == ["rules: []"]
    assert current_policy(portal.workspace)[1].rule("always")


def test_an_evaluator_that_was_set_meanwhile_stays(portal):
    button = "Save and send logs there"
    address = {"url": "http://localhost:9/v1"}
    save_after_theirs(portal, "/findings/evaluator/", button, address | {"model": "a"}, address | {"model": "b"})
    assert Evaluator.objects.get().model == "a"


def test_a_registry_is_not_told_to_erase_again(portal):
    portal.command("registry", "add", "shared", portal.registry({}), "--erase")
    form = save_after_theirs(portal, "/registries/shared/settings/", "Save", {"erases": []}, {"writes": "on"})
    form.send()
    assert Connection.objects.values_list("writes", "erases").get() == (True, False)


def test_a_system_keeps_its_new_overseers(portal):
    furnish(portal)
    theirs, mine = {"overseers": "anna\r\nbo"}, {"purpose": "Writes tests."}
    save_after_theirs(portal, "/systems/1/", "Save", theirs, mine, "compliance").send()
    assert System.objects.values_list("overseers", "purpose").get() == (["anna", "bo"], "Writes tests.")


def test_a_prose_policy_is_not_replaced_or_retired_unseen(portal):
    theirs, mine = ({"name": "on-task", "text": text} for text in ("Stay on the task.", "Stay near the task."))
    save_after_theirs(portal, "/findings/prose/", "Add", theirs, mine).send()
    assert [policy.text for policy in active_policies(portal.workspace)] == ["Stay near the task."]
    retire = open_form(portal.pages("admin"), "/findings/prose/", "Retire on-task")
    add_policy(portal.operator, "on-task", "Stay on the ticket.")
    assert CHANGED in retire.send().text and active_policies(portal.workspace)


@pytest.fixture
def incident(portal):
    used(portal, "1.0.16")
    return opened(portal).get_absolute_url()


def test_a_subject_marked_compromised_meanwhile_is_not_cleared(portal, incident):
    match = str(Incident.objects.get().search.matches.get().pk)
    theirs, mine = {"match": match, "state": "compromised"}, {"match": match, "state": "cleared", "note": "Harmless."}
    form = save_after_theirs(portal, incident, "Apply to the chosen", theirs, mine, "auditor")
    assert Triage.objects.get().state == "compromised"
    form.send()
    assert Triage.objects.get().state == "cleared"


def test_an_incidents_clocks_are_not_reset_from_an_old_page(portal, incident):
    theirs, mine = {"aware_at": "2026-01-01T08:00"}, {"aware_at": "2026-01-02T08:00"}
    save_after_theirs(portal, incident, "Correct the time", theirs, mine, "auditor")
    assert Incident.objects.get().aware_at == datetime(2026, 1, 1, 8, tzinfo=UTC)
    mine, theirs = two_tabs(portal, incident, "Mark reported", "auditor")
    theirs.send(outcome="reported")
    assert CHANGED in mine.send(outcome="not applicable").text
    assert [report["outcome"] for report in Incident.objects.get().reported.values()] == ["reported"]


def test_an_old_tab_does_not_undo_an_erasure_requests_choices(portal):
    _, log, _ = furnish(portal)
    officer, choice = portal.pages("furnisher"), f"log-{log}"
    old, new = (open_form(officer, "/erasures/1/", "Save choices") for _ in range(2))
    assert CHANGED not in new.send({choice: "keep", "kinds": "email"}).text
    assert CHANGED in old.send({"kinds": "email"}).text
    assert CHANGED in old.send({"only": "kinds", choice: "keep", "kinds": "phone"}, follow=False).text
    assert (Item.objects.get().choice, Erasure.objects.get().redacted_kinds) == ("keep", ["email"])
