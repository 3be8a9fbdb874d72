"""`apeportal history`, against git's own answers."""

import contextlib
import os
import random
from pathlib import Path

import pytest
from django.db import connection

from apeportal.db.locks import writing
from apeportal.db.threads import connected_pool
from evidence.collector import history
from evidence.formats.statements import HISTORY, Resource
from evidence.records.keys import revoke_key, trust_key
from evidence.records.models import Statement
from evidence.releases import graph
from evidence.releases.audit import differences
from evidence.releases.models import Commit
from evidence.releases.whereabouts import whereabouts
from tests.reviews.operations.test_index_audit import rows_written
from tests.shipping import ORDERS, Clone, Pipeline


@pytest.fixture
def ci(portal):
    return Pipeline(portal)


@pytest.fixture
def clone(tmp_path):
    return Clone.new(tmp_path / "orders")


def grow(clone, chance, count):
    """Adds commits, merges of up to three parents, new roots, and tags of both kinds, some of which move or go."""
    heads = dict(line.split() for line in clone.git("branch", "--format=%(refname:short) %(objectname)").splitlines())
    made = clone.git("rev-list", "--all").split()
    script = []
    for mark in range(1, count + 1):
        branch = chance.choice(["main", "main", "main", "fix", "next", f"topic-{chance.randrange(6)}"])
        parents = [heads[branch]] if branch in heads else chance.sample(made, bool(made) and chance.random() < 0.8)
        if parents and chance.random() < 0.3:
            parents += chance.sample([*heads.values(), *made], min(len(made), chance.choice([1, 1, 2])))
        message = f"{chance.random()}"
        script += [f"commit refs/heads/{branch}", f"mark :{mark}", "committer D <d@example.com> 1700000000 +0000"]
        script += [f"data {len(message)}", message]
        script += [f"{'merge' if at else 'from'} {parent}" for at, parent in enumerate(dict.fromkeys(parents))]
        heads[branch] = f":{mark}"
        made.append(f":{mark}")
    clone.git("fast-import", "--quiet", stdin="\n".join(script) + "\n")
    commits = clone.git("rev-list", "--all").split()
    for _ in range(count // 8):
        kind = chance.choice([[], ["--message", "A release"]])
        clone.git("tag", "--force", *kind, f"v{chance.randrange(25)}", chance.choice(commits))
    clone.git("tag", "--delete", chance.choice(clone.git("tag").split()))


def assert_equals_git(portal, clone, repository=ORDERS, branch="main", commits=None):
    commits = commits or clone.git("rev-list", "--all").split()
    merged = set(clone.git("rev-list", branch).split())
    found = whereabouts(portal.workspace, dict.fromkeys(commits, repository))
    expected = {commit: (clone.git("tag", "--contains", commit).split(), commit in merged, []) for commit in commits}
    assert {commit: (one.releases, one.merged, one.gaps) for commit, one in found.items()} == expected


@pytest.mark.parametrize("seed", range(3))
def test_answers_equal_gits_as_a_generated_history_grows(portal, ci, clone, monkeypatch, seed):
    monkeypatch.setattr(graph, "MILESTONE", 7)
    monkeypatch.setattr(graph, "READ_AHEAD", 5)
    monkeypatch.setattr(history, "ENTRIES_PER_PART", [1000, 20, 7][seed])
    monkeypatch.setattr(history, "MOST_READ_BACK", 2)
    chance = random.Random(seed)
    for count in (30, 20, 12, 20):
        grow(clone, chance, count)
        assert ci.history(clone)["commits"] == count
    assert_equals_git(portal, clone)
    assert portal.command("audit")["problems"] == []

    other = portal.another_workspace()
    trust_key(other.operator, "ci", ci.key.public.pem.encode())
    files = sorted(ci.registry.rglob("*.json"))
    chance.shuffle(files)
    for file in files:
        other.take(file.read_bytes())
    assert_equals_git(other, clone)


@pytest.mark.skipif(not os.environ.get("APEPORTAL_REAL_CLONE"), reason="APEPORTAL_REAL_CLONE names no git clone")
def test_answers_equal_gits_on_a_real_repository(portal, ci, monkeypatch):
    monkeypatch.setattr(history, "find_rewrites", lambda *given: [])  # git knows nothing of those
    clone = Clone(Path(os.environ["APEPORTAL_REAL_CLONE"]))
    sent = ci.history(clone)
    commits = clone.git("rev-list", "--tags", sent["head"]).split()
    assert_equals_git(portal, clone, branch=sent["head"], commits=commits)


def test_a_fresh_clone_sends_only_what_is_new(portal, ci, clone, tmp_path):
    first = clone.commit(tag="v1")
    ci.history(clone.copy(tmp_path / "one"))
    clone.commit(tag="v2")
    sent = ci.history(clone.copy(tmp_path / "two"))
    assert (sent["commits"], sent["tags"], sent["branch"]) == (1, 1, "main")
    assert ci.where(first).releases == ["v1", "v2"]
    assert [statement.claims.notes for statement in Statement.objects.all()] == [[], []]


def test_a_portal_says_what_it_has_and_asks_for_everything_after_a_loss(portal, ci, clone, server, monkeypatch):
    monkeypatch.setenv("APEPORTAL_TOKEN", portal.token("collector"))
    successor = Pipeline(portal, "successor")
    ci.registry = successor.registry = server
    first = clone.commit(tag="v1")
    assert ci.history(clone, imported=False)["commits"] == 1
    clone.commit(tag="v2")
    assert successor.history(clone, imported=False)["commits"] == 1

    revoke_key(portal.operator, "ci")
    lost = ci.where(first)
    assert lost.releases == ["v2"]
    assert "no longer counts" in lost.gaps[0]
    assert successor.history(clone, imported=False)["commits"] == 2
    assert (ci.where(first).releases, ci.where(first).gaps) == (["v1", "v2"], [])


def test_a_shallow_clone_gives_unknown_until_a_full_one_follows(ci, clone, tmp_path):
    old = clone.commit()
    clone.commit()
    last = clone.commit(tag="v1")
    ci.attest(old)
    ci.history(clone.copy(tmp_path / "shallow", "--depth=1"))
    assert (ci.where(old).merged, ci.where(last).merged) == (None, True)
    assert "shallow" in ci.where(old).gaps[0]
    ci.history(clone)
    assert (ci.where(old).merged, ci.where(old).releases, ci.where(old).gaps) == (True, ["v1"], [])


def test_a_lost_statement_that_only_added_a_tag_is_a_gap(portal, ci, clone):
    commit = clone.commit()
    ci.history(clone)
    clone.git("tag", "v1")
    lost = ci.history(clone, imported=False)["evidence"]
    ci.history(clone, imported=False)
    next(ci.registry.rglob(f"*{lost}*")).unlink()
    portal.command("import", ci.registry)
    assert "has not arrived" in ci.where(commit).gaps[0]
    ci.history(clone)
    assert (ci.where(commit).releases, ci.where(commit).gaps) == (["v1"], [])


def test_a_commit_is_unmerged_only_while_a_branch_has_it(ci, clone, tmp_path):
    ci.deploy("production", clone.commit())
    clone.git("switch", "--create", "topic")
    first, never_sent = clone.commit(), "a" * 40
    clone.commit()
    clone.git("switch", "main")
    ci.history(clone.copy(tmp_path / "one"))
    assert (ci.where(first).merged, ci.where(first).unknown_environments, ci.where(first).gaps) == (False, [], [])
    clone.git("branch", "--delete", "--force", "topic")
    ci.history(clone.copy(tmp_path / "two"))
    for found in (ci.where(first), ci.where(never_sent)):
        assert (found.merged, found.unknown_environments) == (None, ["production"])
        assert "on no branch" in found.gaps[0]


@pytest.mark.parametrize("is_sent_before", [True, False])
def test_the_clone_that_squashed_or_rebased_a_deleted_branch_still_ties_it(ci, clone, is_sent_before):
    clone.commit("shared", "a\nb\nc\n")
    originals = []
    for branch, file, content in (("squashed", "shared", "A\nb\nc\n"), ("rebased", "own", "x\n"), ("idle", "z", "z\n")):
        clone.git("switch", "--create", branch, "main")
        originals.append(clone.commit(file, content))
        clone.commit()
    clone.git("switch", "main")
    clone.commit("shared", "a\nb\nC\n")
    if is_sent_before:
        ci.history(clone)
    clone.git("rebase", "main", "rebased")
    clone.git("switch", "--force-create", "main")
    clone.git("merge", "--squash", "squashed")
    clone.git("commit", "--message=Add the topic")
    clone.git("branch", "--delete", "--force", "squashed", "rebased", "idle")
    ci.history(clone)
    assert [ci.where(commit).merged for commit in originals] == [True, True, False]


def test_a_clone_that_is_behind_or_has_no_tags_takes_nothing_back(ci, clone, tmp_path):
    for _ in range(5):
        first = clone.commit()
    behind = clone.copy(tmp_path / "behind", "--no-tags")
    second = clone.commit(tag="v1")
    ci.history(clone)
    assert ci.history(behind)["commits"] < 5
    assert (ci.where(second).merged, ci.where(first).releases) == (True, ["v1"])
    clone.git("tag", "--delete", "v1")
    ci.history(behind)
    assert ci.where(first).releases == []


@pytest.mark.parametrize(
    "how", ["pick", "pick -x", "reworded", "rebase", "conflict", "squash", "squash with its own message"]
)
def test_a_rewritten_commit_is_in_the_releases_of_its_copy(ci, clone, how):
    clone.commit("shared", "one\n", tag="v1")
    clone.git("switch", "--create", "topic")
    original = clone.commit("shared", "two\n")
    left_behind = clone.commit()
    clone.git("switch", "main")
    clone.commit(*(("shared", "three\n") if how == "conflict" else ()))
    ci.history(clone)
    assert ci.where(original).merged is False
    if how.startswith("pick"):
        clone.git("cherry-pick", *how.split()[1:], original)
    elif how == "reworded":
        clone.git("cherry-pick", original)
        clone.git("commit", "--amend", "--message=Backport")
        clone.git("reflog", "expire", "--expire=now", "--all")
    elif how == "conflict":
        clone.git("cherry-pick", "--strategy-option=theirs", original)
    elif how == "rebase":
        clone.git("rebase", "main", left_behind)
        clone.git("switch", "--force-create", "main")
    else:
        clone.git("merge", "--squash", "topic")
        clone.git("commit", "--no-edit" if how == "squash" else "--message=Add the topic")
    clone.git("tag", "v2")
    ci.history(clone)
    assert (ci.where(original).merged, ci.where(original).releases) == (True, ["v2"])
    assert ci.where(left_behind).merged is how.startswith(("rebase", "squash"))


def test_a_squash_is_found_though_its_branch_has_gone_on(ci, clone, tmp_path):
    clone.commit()
    clone.git("switch", "--create", "topic")
    commits = [clone.commit(), clone.commit(), clone.commit()]
    clone.git("switch", "main")
    clone.git("merge", "--squash", "topic~")
    clone.git("commit", "--message=Add the topic")
    ci.history(clone.copy(tmp_path / "fresh"))
    assert [ci.where(commit).merged for commit in commits] == [True, True, False]


def test_a_squash_that_resolved_a_conflict_is_found_by_most_of_its_lines(ci, clone):
    clone.commit("shared", "one\n")
    clone.git("switch", "--create", "rival")
    rival = clone.commit("own", "a\nx\ny\nz\n")
    clone.git("switch", "--create", "topic", "main")
    squashed = [clone.commit("shared", "two\n"), clone.commit("own", "a\nb\nc\n")]
    later = clone.commit()
    clone.git("switch", "main")
    clone.commit("shared", "three\n")
    clone.git("merge", "--squash", "--strategy-option=ours", "topic~")
    clone.commit("shared", "two and three\n", tag="v1")
    ci.history(clone)
    assert [ci.where(commit).releases for commit in (*squashed, later, rival)] == [["v1"], ["v1"], [], []]


def test_evidence_for_a_squash_ties_it_to_commits_that_no_clone_has(portal, ci, clone):
    gone, squash = "a" * 40, clone.commit(tag="v1")
    ci.history(clone)
    ci.attest(squash, custom={"sourceCommits": [gone, "not a commit"]})
    assert (ci.where(gone).merged, ci.where(gone).releases) == (True, ["v1"])
    revoke_key(portal.operator, "collector")
    assert ci.where(gone).releases == []


def test_only_a_key_trusted_for_processes_in_that_repository_counts(portal, clone):
    commit = clone.commit(tag="v1")
    stranger = Pipeline(portal, "stranger", purposes=())
    for ci in (
        stranger,
        Pipeline(portal, "builder", purposes=["build"]),
        Pipeline(portal, "limited", limits=["git.example.com/shop/other"]),
    ):
        ci.history(clone)
        assert (ci.where(commit).merged, ci.where(commit).releases) == (None, [])
    trust_key(portal.operator, "stranger", stranger.key.public.pem.encode())
    assert stranger.where(commit).releases == ["v1"]
    assert whereabouts(portal.another_workspace().workspace, {commit: ORDERS})[commit].releases == []
    revoke_key(portal.operator, "stranger")
    assert (stranger.where(commit).merged, Commit.objects.count()) == (None, 0)


def test_a_clone_with_no_remote_is_named_by_its_first_commit(portal, ci, clone, tmp_path):
    commit = clone.commit(tag="v1")
    clone.commit()
    for one in (clone.copy(tmp_path / "shallow one", "--depth=1"), clone):
        with contextlib.chdir(one.folder):
            assert ci.run("history")["repository"] == f"unnamed/{commit[:12]}"
    assert whereabouts(portal.workspace, {commit: ""})[commit].releases == ["v1"]


def test_bad_input_is_refused_with_its_cause(ci, clone):
    assert "no branch 'main'" in ci.history(clone, status=2)["error"]
    clone.git("switch", "--detach", clone.commit())
    assert "--branch" in ci.history(clone, status=2)["error"]
    assert "no branch 'trunk'" in ci.history(clone, "--branch", "trunk", status=2)["error"]
    assert ci.history(clone, "--branch", "main")["commits"] == 1


def test_a_malformed_history_is_noted_and_a_cycle_ends(portal, ci):
    a, b = "a" * 40, "b" * 40
    said = {"repository": ORDERS, "time": "2026-01-01T00:00:00Z", "head": a, "tags": {"v1": {"commit": b}}}
    subject = [Resource(ORDERS, {"sha256": "0" * 64})]
    for wrong in (
        {"commits": ["HEAD"]},
        {"tags": {"v\0": None}},
        {"repository": "\ud800"},
        {"time": "0001-01-01T00:00Z"},
    ):
        ci.sign(HISTORY, subject, said | wrong)
        assert "does not count" in Statement.objects.latest("pk").claims.notes[0]
    assert Commit.objects.count() == 0
    ci.sign(HISTORY, subject, said | {"commits": [f"{a} {b}", f"{b} {a}"]})
    assert ci.where(a).releases == ["v1"]


def test_an_audit_writes_no_row_and_waits_for_no_writer(portal, ci, clone):
    first = clone.commit(tag="v1")
    ci.history(clone)
    ci.deploy("production", first)
    before = rows_written()
    assert (list(differences(portal.workspace)), rows_written()) == ([], before)
    with connected_pool(1) as pool, writing(portal.workspace):
        portal.workspace.tick()
        assert pool.submit(list, differences(portal.workspace)).result(timeout=60) == []
    second = clone.commit(tag="v2")
    ci.history(clone)
    assert (ci.where(second).releases, list(differences(portal.workspace))) == (["v2"], [])


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE releases_reach SET bounds = '{2,3}'",
        "DELETE FROM releases_tag",
        "UPDATE releases_commit SET parents = '{}'",
        "DELETE FROM releases_deployment",
    ],
)
def test_audit_finds_an_edited_index_and_reindex_mends_it(portal, ci, clone, damage):
    first = clone.commit()
    clone.commit(tag="v1")
    ci.history(clone)
    ci.deploy("production", clone.head)
    connection.cursor().execute(damage)
    assert "differ from their evidence" in portal.command("audit", status=1)["problems"][0]
    portal.command("reindex")
    assert portal.command("audit")["problems"] == []
    assert (ci.where(first).releases, ci.where(first).environments) == (["v1"], ["production"])
