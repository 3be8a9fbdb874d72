"""What a commit's diff decides: which findings count against it, and whether an approval carries to it."""

import pytest

from evidence.records.keys import revoke_key
from evidence.records.models import Log, Statement
from reviews.gate.actions import ask
from reviews.gate.models import ContentMatch, SignOff
from tests.portal import OWNER, a_run
from tests.reviews.branches import DEPLOY, DEPLOYING, PIPELINE, TWINS
from tests.reviews.desk_support import REPOSITORY, Reviewer, always, use_policy
from tests.reviews.retention.officers import Officers

PASS = ("pass", [])
EDITED = ("escalate", ["edited-ci"])
WEAKENED = ("escalate", ["weakened-tests"])
UNREVIEWED = ("escalate", ["no-reviewer"])
LOGGED = TWINS.replace("    b()\n", "    b()\n    log()\n", 1)


def approve(project, commit, decision="approve", name="reviewer"):
    Reviewer(project.portal, name).decide(commit, decision, REPOSITORY)


def test_a_finding_about_content_counts_only_for_a_change_that_holds_it(project):
    tests, skip = "def test_vat():\n    assert vat(100) == 19\n", "@pytest.mark.skip(reason='flaky')\n"
    project.commit({"tests/test_vat.py": tests})
    old = "def test_vat():"
    project.run.call("Edit", {"file_path": "/workspace/tests/test_vat.py", "old_string": old, "new_string": skip + old})
    project.commit(project.write("vat.py", "RATE = 19\n"))
    elsewhere = project.attest(reviewed=False)
    assert project.gate(elsewhere) == UNREVIEWED
    approve(project, elsewhere)
    project.commit({"tests/test_vat.py": tests.replace("100", "100.0")})
    assert project.gate(project.attest()) == PASS
    for files in (
        {"tests/test_moved.py": skip + tests},
        {"tests/test_vat.py": '@pytest.mark.skip(\n    reason="flaky",\n)\n' + tests},
        {"big.txt": "0123456789\n" * 110_000},
    ):
        project.commit(files)
        assert project.gate(project.attest()) == WEAKENED
    assert project.gate(project.portal.commit(project.run)) == WEAKENED


def test_an_edit_of_ci_is_settled_only_for_the_file_as_it_was_approved(project):
    project.commit(project.edit_ci())
    approve(project, project.attest())
    project.commit({"Jenkinsfile": DEPLOYING + "// A later edit by hand, which holds none of the agent's.\n"})
    assert project.gate(project.attest()) == PASS
    project.git("reset", "-q", "--hard", "HEAD~")
    project.move_main({"Jenkinsfile": "// Builds orders.\n" + PIPELINE})
    project.git("rebase", "-q", "main")
    assert project.gate(project.attest()) == PASS
    by_hand = "// Builds orders.\n" + DEPLOYING.replace(DEPLOY, DEPLOY + "    sh 'make backdoor'\n")
    project.commit({"Jenkinsfile": by_hand}, "Change", "--amend")
    assert project.gate(project.attest()) == EDITED


@pytest.mark.parametrize("main_moves", [False, True])
def test_the_approved_lines_in_another_place_are_another_pipeline(project, main_moves):
    job = "  steps:\n  - checkout\n  - setup\n  - run\n"
    second = job.replace("run", "scan") if main_moves else job  # with like bodies, no context tells them apart
    jobs, lax = (
        f"lint:\n{job}  # 1\n  # 2\n  # 3\nsecurity:\n{second}  # 1\n  # 2\n  # 3\n",
        "  allow_failure: true\n  # 1\n",
    )
    project.move_main({".gitlab-ci.yml": jobs})
    project.git("rebase", "-q", "main")
    project.commit(project.write(".gitlab-ci.yml", jobs.replace("  # 1\n", lax, 1)))
    approve(project, project.attest())
    if main_moves:
        project.move_main({".gitlab-ci.yml": (jobs := "# Orders\n" + jobs)})
    project.git("reset", "-q", "--hard", "main")
    project.commit({".gitlab-ci.yml": lax.join(jobs.rsplit("  # 1\n", 1))})
    assert project.gate(project.attest()) == EDITED


def test_withholding_the_diff_does_not_pass_an_altered_pipeline(project):
    project.commit(project.edit_ci())
    approve(project, project.attest())
    project.commit({"big.txt": "0123456789\n" * 110_000})
    assert project.gate(project.attest()) == PASS  # it is cut, but lists every file
    project.git("reset", "-q", "--hard", "main")
    project.commit({"Jenkinsfile": DEPLOYING + "sh 'make backdoor'\n"})
    (log := project.laptop.folder / "session.json").write_bytes(project.run.data)
    commit = project.laptop.attest(log, "--owner", OWNER, "--reviewer", "peer@example.com")["commit"]
    files = (path for path in project.laptop.store.rglob("*") if path.is_file())
    project.taken |= {path for path in files if b"backdoor" in path.read_bytes()}
    project.deliver()
    assert project.gate(commit) == EDITED
    assert project.gate(project.portal.commit(project.run)) == EDITED


def test_a_rejection_follows_the_change_though_its_key_is_revoked_or_other_evidence_cites_none(project):
    project.commit(project.write("money.py", LOGGED))
    approve(project, project.attest(reviewed=False), "reject")
    project.git("commit", "-q", "--amend", "-m", "Reworded")
    again = project.attest(run=(run := a_run()))
    project.portal.take(project.portal.producer.sign(project.portal.statement([run], again)))
    assert project.gate(again) == ("escalate", ["change-rejected"])

    revoke_key(project.portal.operator, "ci")
    project.laptop.key.write_bytes(project.portal.producer.key.pem)
    project.git("commit", "-q", "--amend", "-m", "Reworded again")
    assert project.gate(project.attest()) == ("escalate", ["session-rejected", "change-rejected"])


def test_deleting_the_log_and_the_change_keeps_what_the_change_was_seen_to_hold(project):
    project.run = a_run(400)
    project.edit_ci()
    project.commit(project.write("vat.py", "RATE = 19\n"))
    commit = project.attest()
    assert not ContentMatch.objects.exists()
    officers = Officers(project.portal)
    assert officers.erase(*Log.objects.all(), floor_ground="Not a high-risk system.")["state"] == "done"
    project.portal.command("reindex")
    assert project.gate(commit) == PASS


def test_audit_finds_a_match_that_was_edited_and_reindex_mends_it(project):
    project.commit(project.edit_ci())
    commit = project.attest()
    assert project.gate(commit) == EDITED
    ContentMatch.objects.update(is_held=False)
    assert any("stored verdict" in problem for problem in project.portal.command("audit", status=1)["problems"])
    project.portal.command("reindex")
    assert project.gate(commit) == EDITED


def test_an_approval_carries_to_a_rebase_as_derived_and_falls_with_the_original(project):
    project.commit(project.write("money.py", LOGGED))
    approve(project, original := project.attest(reviewed=False))
    project.move_main({"README": "Orders and refunds\n"})
    project.git("rebase", "-q", "main")
    answer = ask(project.portal.operator, rebased := project.attest(reviewed=False), REPOSITORY)
    assert (answer["verdict"], answer["approvers"], SignOff.objects.count()) == ("pass", [], 1)
    assert [(d["kind"], d["rule"], d["subject"]) for d in answer["derived"]] == [("change", "no-reviewer", original)]
    assert project.portal.gate(rebased, "git.example.com/shop/fork") == UNREVIEWED

    use_policy(project.portal, always(reviewers=2))
    assert project.gate(rebased) == ("escalate", ["always"])
    approve(project, original)
    assert project.gate(rebased) == ("escalate", ["always"])
    approve(project, original, name="second")
    assert project.gate(rebased) == PASS

    reviewer = Reviewer(project.portal)
    assert reviewer.reopen(original).status_code == 200
    assert project.gate(rebased)[0] == "escalate"
    approve(project, original, "reject")
    assert {"session-rejected", "change-rejected"} <= set(project.gate(rebased)[1])


def test_an_approval_does_not_carry_to_another_session(project):
    project.commit(project.write("money.py", LOGGED))
    approve(project, project.attest(reviewed=False))
    project.git("commit", "-q", "--amend", "-m", "Reworded")
    assert project.gate(project.attest(reviewed=False, run=a_run())) == UNREVIEWED


def test_a_squash_of_approved_commits_passes_and_one_with_an_unapproved_commit_does_not(project):
    commits = []
    for number in range(3):
        project.commit(project.write("vat.py", f"RATE = {number}\n"))
        commits.append(project.attest(reviewed=False))
    for commit in commits[::2]:
        approve(project, commit)
    project.git("checkout", "-q", "main")
    project.git("merge", "-q", "--squash", "work")
    project.git("commit", "-qm", "Set the rate")
    squash = project.attest(reviewed=False)
    assert project.gate(squash) == UNREVIEWED
    approve(project, commits[1])
    assert project.gate(squash) == PASS


def test_a_persons_commit_with_no_session_is_approved_once_too(project):
    def attest():
        commit = project.laptop.attest("--no-agent", "--owner", "dev@example.com")["commit"]
        project.deliver()
        return commit

    project.commit({"money.py": LOGGED})
    original = attest()
    project.move_main({"README": "Orders and refunds\n"})
    project.git("rebase", "-q", "main")
    assert project.gate(rebased := attest())[0] == "escalate"
    approve(project, original)
    assert project.gate(rebased) == PASS
    Reviewer(project.portal).reopen(original)
    assert project.gate(rebased)[0] == "escalate"


@pytest.mark.parametrize("is_honest", [True, False])
def test_where_main_changed_the_same_file_an_approval_carries_only_if_the_replay_gives_the_tree(project, is_honest):
    project.commit(project.write("money.py", LOGGED))
    approve(project, project.attest(reviewed=False))
    project.move_main({"money.py": "import audit\n" + TWINS})
    project.git("rebase", "-q", "main")
    if not is_honest:  # the same line, in the other function
        project.commit(
            {"money.py": "import audit\n" + "    b()\n    log()\n".join(TWINS.rsplit("    b()\n", 1))},
            "Change",
            "--amend",
        )
    assert project.gate(project.attest(reviewed=False)) == (PASS if is_honest else UNREVIEWED)
    statements = Statement.objects.count()
    project.attest(reviewed=False)
    assert Statement.objects.count() == statements


def test_commits_that_were_approved_one_by_one_are_squashed_onto_a_main_that_has_moved(project):
    for content in (LOGGED, LOGGED + "# End\n"):
        project.commit(project.write("money.py", content))
        approve(project, project.attest(reviewed=False))
    project.move_main({"money.py": "import audit\n" + TWINS})
    project.git("checkout", "-q", "main")
    project.git("merge", "-q", "--squash", "work")
    project.git("commit", "-qm", "Log payments")
    assert project.gate(project.attest("--from-range", "main~1..work", reviewed=False)) == PASS
