"""A verdict stands only under the code that made it."""

from apeportal.core import source
from reviews.gate.models import Sweep, Verdict
from reviews.gate.tasks import judge_changed
from reviews.gate.verdicts import verdict_of


def as_an_earlier_release_judged():
    Verdict.objects.update(outcome="pass", reasons=[], rules=[], code="an earlier release")


def test_a_pass_of_other_code_is_worked_out_again(portal):
    commit = portal.commit(reviewers=None)
    portal.gate(commit)
    as_an_earlier_release_judged()
    assert portal.gate(commit) == ("escalate", ["no-reviewer"])
    as_an_earlier_release_judged()
    assert verdict_of(portal.workspace, Verdict.objects.first().subject).outcome == "escalate"


def test_after_an_upgrade_the_sweep_judges_again_before_anyone_asks(portal):
    portal.commit(reviewers=None)
    judge_changed(portal.workspace)
    as_an_earlier_release_judged()
    Sweep.objects.update(code="an earlier release")
    judge_changed(portal.workspace)
    assert Verdict.objects.get(current=True).outcome == "escalate"


def test_any_change_to_the_source_is_a_new_version(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "ROOT", tmp_path)
    (rule := tmp_path / "package/deep/rule.py").parent.mkdir(parents=True)
    rule.write_text("LIMIT = 2")
    before = source.source_digest("package")
    rule.with_suffix(".pyc").write_text("compiled")
    assert source.source_digest("package") == before
    rule.write_text("LIMIT = 1")
    assert source.source_digest("package") != before
