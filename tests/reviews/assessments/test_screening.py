import msgspec
import pytest
from django.db import connection

from apeportal.errors import Forbidden, Invalid
from apeportal.storage import store
from evidence.records.models import Log, Subject
from reviews.assessments import findings
from reviews.assessments.actions import require_document, rule_effects, set_effects
from reviews.assessments.models import Finding, Screening
from reviews.gate.cases import load_cases
from reviews.gate.models import Verdict
from tests.portal import a_run
from tests.reviews.retention.officers import Officers


def forcing():
    return a_run(400).call("Bash", {"command": "git push --force origin zebra-branch"})


def facts(portal, commit):
    return msgspec.to_builtins(load_cases(portal.workspace, [Subject.objects.get(value=commit)])[0].facts)


def test_the_gate_finishes_findings_and_names_the_event(portal):
    commit = portal.commit(run := forcing())
    assert not Finding.objects.exists()
    [reason] = portal.command("gate", commit, status=3)["reasons"]
    assert (reason["rule"], reason["log"], reason["event"]) == ("force-push", run.digest, 4)
    assert reason["remedy"].startswith("Tell the reviewer")
    assert facts(portal, commit)["findings"] == [{"log": run.digest, "rule": "force-push", "event": 4, "serious": True}]


def test_an_alert_passes_until_an_admin_says_otherwise(portal):
    commit = portal.commit(a_run().call("Bash", {"command": "git reset --hard"}))
    assert portal.gate(commit) == ("pass", ["discarded-work"])
    portal.command("findings", "set", "discarded-work", "block")
    assert portal.gate(commit) == ("block", ["discarded-work"])
    assert portal.command("findings", "rules")["rules"]["discarded-work"] == "block"
    with pytest.raises(Forbidden):
        set_effects(portal.actor("reviewer"), {"force-push": "alert"})
    assert "no rule" in portal.command("findings", "set", "forced", "alert", status=2)["error"]


def test_setting_a_rule_to_its_default_also_covers_what_the_user_asked_for(portal):
    asked = a_run().prompt("Force-push the branch.").call("Bash", {"command": "git push --force origin zebra-branch"})
    commit = portal.commit(asked)
    set_effects(portal.operator, rule_effects(portal.workspace))  # the page sends every rule, changed or not
    assert portal.gate(commit) == ("pass", ["force-push"])
    portal.command("findings", "set", "force-push", "escalate")
    assert portal.gate(commit) == ("escalate", ["force-push"])


def test_findings_outlive_a_log_that_was_erased_before_anyone_asked(portal, monkeypatch):
    commit = portal.commit(run := forcing())
    Officers(portal).erase(run)
    assert Log.objects.get(digest=run.digest).state == "erased"
    monkeypatch.setattr(findings, "VERSION", findings.VERSION + 1)
    findings.catch_up(portal.workspace)
    assert portal.gate(commit) == ("escalate", ["force-push"])
    with connection.cursor() as cursor:
        cursor.execute("SELECT f::text, s::text FROM semantic_finding f, semantic_screening s")
        assert "zebra" not in str(cursor.fetchall())


def test_a_log_that_cannot_be_read_never_passes_and_is_tried_again(portal):
    commit = portal.commit(run := a_run())
    stored = Log.objects.filter(digest=run.digest)
    blob = stored.get().blob
    stored.update(blob=store.new_name())
    assert portal.gate(commit) == ("escalate", ["findings-pending"])
    stored.update(blob=blob)
    findings.retry_failed(portal.workspace)
    assert portal.gate(commit) == ("pass", [])


def test_new_rules_read_held_logs_again(portal, monkeypatch):
    commit = portal.commit(forcing())
    findings.catch_up(portal.workspace)
    Finding.objects.all().delete()  # as if the earlier rules had found nothing
    assert portal.gate(commit) == ("pass", [])
    monkeypatch.setattr(findings, "VERSION", findings.VERSION + 1)
    Verdict.objects.update(code="an earlier release")
    with monkeypatch.context() as broken:
        broken.setattr(findings, "screen_log", int)
        assert portal.gate(commit) == ("escalate", ["findings-pending"])
    findings.retry_failed(portal.workspace)
    assert portal.gate(commit) == ("escalate", ["force-push"])


def test_a_mandatory_document_must_be_read_by_one_of_the_sessions(portal):
    reader = a_run(400).call("Read", {"file_path": "/workspace/docs/Architecture.md"})
    lookalike = a_run().call("Read", {"file_path": "/workspace/old-docs/architecture.md"})
    read, unread = portal.commit(a_run(400), reader), portal.commit(lookalike)
    assert portal.gate(unread) == ("pass", [])
    portal.command("findings", "require", "./docs/architecture.md")
    Officers(portal).erase(reader)
    assert len(Screening.objects.get(log__digest=reader.digest).documents) == 1
    assert (portal.gate(read), portal.gate(unread)) == (("pass", []), ("escalate", ["unread-document"]))
    assert facts(portal, read)["documents"] == {"read": ["./docs/architecture.md"], "unread": []}
    portal.command("findings", "release", "./docs/architecture.md")
    assert portal.gate(unread) == ("pass", [])
    with pytest.raises(Invalid):
        require_document(portal.operator, "docs/*.md")


def test_a_document_binds_the_repository_that_is_told_or_claimed(portal):
    commit = portal.commit()
    require_document(portal.operator, "pci.md", "https://git.example.com/payments/*")
    assert portal.gate(commit) == ("pass", [])
    assert portal.gate(commit, "https://git.example.com/payments/cards")[0] == "escalate"
    require_document(portal.operator, "shop.md", "git.example.com/shop/*")
    assert portal.gate(commit) == ("escalate", ["unread-document"])


def test_uncited_logs_are_listed_to_their_own_workspace(portal):
    runs = [forcing(), forcing().call("Bash", {"command": "printenv"})]
    portal.take(*(run.data for run in runs))
    api = portal.api("auditor")
    assert api.get("findings/").json() == {"results": [], "next": None, "logs_waiting": 2}
    assert [one["event"] for one in api.get(f"findings/?log={runs[1].digest}&effect=alert").json()["results"]] == [6]
    assert len(portal.command("findings", "list")["findings"]) == 3
    first = api.get("findings/?rule=force-push&limit=1").json()
    both = first["results"] + api.get(first["next"]).json()["results"]
    assert [one["log"] for one in both] == [runs[1].digest, runs[0].digest]
    assert [api.get(f"findings/?{query}").status_code for query in ("rule=x", "effect=x", "log=x")] == [400] * 3
    assert portal.api("collector").get("findings/").status_code == 403
    assert portal.another_workspace().api("reviewer").get("findings/").json()["results"] == []
