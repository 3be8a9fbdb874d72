"""The shipped CI jobs: linted, and run for queues, forks, merges and releases."""

import os
import re
import subprocess

import pytest
import yaml

from evidence.records.models import Statement
from tests.fakes import serving
from tests.issuer import serving_issuer
from tests.programs import program
from tests.runners import JOBS, REPOSITORY, Runner, merge_request, pull_request

EXAMPLES = JOBS.parents[2] / "examples/gate"
PULL = "pull_request_target"


@pytest.fixture
def runner(laptop, portal, server, monkeypatch):
    laptop.git("init", "-q", "--bare", "-b", "main", remote := laptop.folder / "remote")
    laptop.git("config", f"url.{remote}.insteadOf", laptop.git("config", "remote.origin.url"))
    token = portal.token("collector")
    with monkeypatch.context() as shell:
        shell.setenv("APEPORTAL_TOKEN", token)
        laptop.run("hook", "install", "claude", "--to", server)
    laptop.base = laptop.commit({"README.md": "Orders"})
    laptop.git("push", "origin", "main")
    return Runner(laptop.folder, remote, portal.producer.key.pem.decode(), server, server, token)


def agent_commit(laptop, name):
    laptop.edit(name, f"{name} = 1", session=name)
    return laptop.commit({name: f"{name} = 1"}, f"Add {name}")


def signed(commit):
    """The claims of each process statement about the commit."""
    return [statement.claims for statement in Statement.objects.filter(kind="process", about__subject__value=commit)]


def forge_api(answers):
    def answer(request):
        assert request.headers["Authorization"] == "Bearer forge-token"
        found = answers.get(request.target)
        return (404, {}) if found is None else (200, *found) if isinstance(found, tuple) else (200, found)

    return serving(answer)


def test_the_workflows_pass_actionlint_and_gitlabs_scripts_shellcheck():
    shellcheck = program("shellcheck")
    workflows = [*JOBS.glob("github*.yml"), EXAMPLES / "github.yml"]
    done = subprocess.run(
        [program("actionlint"), "-shellcheck", shellcheck, *workflows], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")
    for path in (JOBS / "gitlab.yml", EXAMPLES / "gitlab.yml"):
        jobs = yaml.safe_load(path.read_text()).values()
        script = "\n".join(line for job in jobs for part in ("before_script", "script") for line in job.get(part, []))
        done = subprocess.run([shellcheck, "--shell=sh", "-"], input=script, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("path", [JOBS / "gitlab.yml", EXAMPLES / "gitlab.yml"])
def test_on_gitlab_the_projects_own_jobs_run_in_the_pipeline_that_decides(path):
    def is_made(**variables):
        for rule in yaml.safe_load(path.read_text())["workflow"]["rules"]:
            condition = re.sub(r"\$(\w+)", lambda name: repr(variables.get(name[1])), rule.get("if", "True"))
            if eval(condition.replace("&&", "and")):
                return rule.get("when") != "never"
        return False

    push = {"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_BRANCH": "vat"}
    assert is_made(CI_PIPELINE_SOURCE="merge_request_event")
    assert not is_made(**push, CI_OPEN_MERGE_REQUESTS="shop/orders!7")
    assert is_made(**push, CI_OPEN_MERGE_REQUESTS="shop/orders!7", CI_COMMIT_REF_PROTECTED="true")
    assert is_made(**push)
    assert is_made(CI_PIPELINE_SOURCE="schedule", CI_COMMIT_BRANCH="vat", CI_OPEN_MERGE_REQUESTS="shop/orders!7")


def test_a_merge_queue_asks_about_each_pull_request_in_it_without_the_key(portal, laptop, runner):
    first = agent_commit(laptop, "vat.py")
    laptop.git("push", "origin", "HEAD:refs/pull/1/head")
    runner.github("attest", PULL, pull_request(laptop.base, first))
    second = laptop.git("commit-tree", "HEAD^{tree}", "-p", laptop.base, "-m", "Second")
    portal.commit(commit=second, result="FAILED")
    branches = {}
    parent = laptop.base
    for number in (1, 2):
        branch = f"refs/heads/gh-readonly-queue/main/pr-{number}-{parent}"
        parent = branches[branch] = laptop.git("commit-tree", "HEAD^{tree}", "-p", parent, "-m", f"Squash {number}")
    laptop.git("push", "origin", f"{second}:refs/pull/2/head", *(f"{one}:{name}" for name, one in branches.items()))
    (ahead, ahead_commit), (behind, behind_commit) = branches.items()

    def in_queue(job, branch, **options):
        event = {"merge_group": {"head_ref": branch, "base_sha": laptop.base}}
        return runner.github(job, "merge_group", event, commit=branches[branch], **options)

    assert in_queue("attest", ahead) is None
    assert in_queue("gate", ahead).split() == ["pass"]
    assert re.findall(r"(?m)^\w+$", in_queue("gate", behind, status=1)) == ["pass", "block"]
    runner.variables["PORTAL"] = runner.variables["APEPORTAL_URL"]
    assert in_queue("gate", ahead, file=EXAMPLES / "github.yml").split() == [first[:10], "pass", "pass"]
    assert signed(ahead_commit) == signed(behind_commit) == []


def test_a_new_base_branch_brings_its_commits_into_the_verdict(laptop, runner, portal):
    below = laptop.commit({"hand.py": "1"})
    head = agent_commit(laptop, "vat.py")
    laptop.git("push", "origin", "HEAD:refs/pull/1/head")
    runner.github("attest", PULL, pull_request(below, head))
    assert portal.gate(head, REPOSITORY) == ("pass", [])
    edit = pull_request(laptop.base, head) | {"action": "edited"}
    for path in (JOBS / "github.yml", EXAMPLES / "github.yml"):
        assert edit["action"] in yaml.safe_load(path.read_text())[True][PULL]["types"]
    assert "did not succeed" in runner.github("gate", PULL, edit, needs={"attest": {"result": "failure"}}, status=1)
    runner.github("attest", PULL, edit)
    assert portal.gate(head, REPOSITORY) == ("escalate", ["no-session"])


def test_a_forks_bindings_are_signed_or_the_job_says_why_not(laptop, runner):
    laptop.git("init", "-q", "--bare", fork := laptop.folder / "fork.git")
    head = agent_commit(laptop, "vat.py")
    laptop.git("push", fork, "HEAD:refs/heads/vat")
    laptop.git("--git-dir", runner.remote, "fetch", "-q", fork, "vat:refs/pull/1/head")

    unreadable = pull_request(laptop.base, head, fork=laptop.folder / "private")
    assert "APEPORTAL_FORK_TOKEN" in runner.github("attest", PULL, unreadable, status=1)
    assert signed(head) == []
    runner.github("attest", PULL, pull_request(laptop.base, head, fork=fork))
    # On GitLab, in a pipeline for merged results.
    temporary = laptop.git("commit-tree", "HEAD^{tree}", "-p", laptop.base, "-p", head, "-m", "Merge")
    laptop.git("push", "--no-verify", "origin", f"{temporary}:refs/merge-requests/7/merge")
    source = {
        "CI_MERGE_REQUEST_SOURCE_PROJECT_URL": str(fork.with_suffix("")),
        "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": head,
    }
    runner.gitlab("apeportal-attest", **merge_request(laptop.base, temporary, **source))
    requests = {claims.predicate["custom"]["pullRequest"]: len(claims.logs) for claims in signed(head)}
    assert requests == {f"{REPOSITORY}/pull/1": 1, f"{REPOSITORY}/-/merge_requests/7": 1}
    assert signed(temporary) == []


def test_a_rebase_on_github_is_signed_commit_by_commit_with_its_approvers_and_can_be_released(portal, laptop, runner):
    portal.commit(commit=laptop.base)
    own = [agent_commit(laptop, name) for name in ("vat.py", "tax.py")]
    laptop.git("push", "origin", "HEAD:refs/pull/1/head")
    # The forge runs no hook and copies no note.
    forge = ("-c", f"core.hooksPath={os.devnull}", "-c", "notes.rewrite.rebase=false")
    theirs = laptop.git("commit-tree", f"{laptop.base}^{{tree}}", "-p", laptop.base, "-m", "Theirs")
    portal.commit(commit=theirs)
    laptop.git(*forge, "rebase", "-q", theirs)
    earlier, merged = laptop.git("rev-parse", "HEAD^", "HEAD").split()
    laptop.git("push", "--no-verify", "origin", "main")

    def review(login, state="APPROVED", commit=own[1], association="MEMBER"):
        return {"user": {"login": login}, "state": state, "commit_id": commit, "author_association": association}

    pulls = "/repos/shop/orders/pulls/1"
    first_page = [
        review("rae"),
        review("undone"),
        review("stale", commit=own[0]),
        review("passer-by", association="NONE"),
    ]
    answers = {
        pulls: {"merged": True, "merge_commit_sha": merged, "head": {"sha": own[1]}},
        f"{pulls}/reviews?per_page=100": (first_page, {"Link": f'<{pulls}/reviews?page=2>; rel="next"'}),
        f"{pulls}/reviews?page=2": [review("rae", "COMMENTED"), review("undone", "CHANGES_REQUESTED"), review("sam")],
    }
    with forge_api(answers) as host:
        runner.github("attest", PULL, pull_request(laptop.base, own[1], merged_as=merged), api=f"http://{host}")
    for commit, sessions in [(earlier, 1), (merged, 2)]:
        [claims] = signed(commit)
        assert claims.predicate["reviewers"] == ["@dev-gh <dev@example.com>", "@rae", "@sam"]
        assert len(claims.logs) == sessions
    assert len(signed(theirs)) == 1

    inputs = {"environment": "production", "subject": merged}
    event = {"repository": {"default_branch": "main"}}
    printed = runner.github("sign", "push", event, file=JOBS / "github-releases.yml", commit=merged, inputs=inputs)
    assert f"{merged[:10]} runs in production" in printed
    assert portal.command("gate", merged, "--release", "--repository", REPOSITORY)["verdict"] == "pass"


def test_a_forks_squash_and_merge_commit_on_gitlab_both_cite_its_session(laptop, runner):
    laptop.git("init", "-q", "--bare", fork := laptop.folder / "fork.git")
    head = agent_commit(laptop, "vat.py")
    laptop.git("push", fork, "HEAD:refs/heads/vat")
    squash = laptop.git("commit-tree", "HEAD^{tree}", "-p", laptop.base, "-m", "VAT")
    message = "Merge branch 'vat'\n\nSee merge request shop/orders!7"
    merge = laptop.git("commit-tree", "HEAD^{tree}", "-p", laptop.base, "-p", squash, "-m", message)
    laptop.git("push", "--no-verify", "origin", "HEAD:refs/merge-requests/7/head", f"{merge}:refs/heads/main")
    request = {"state": "merged", "merge_commit_sha": merge, "source_project_id": 2, "target_project_id": 1}
    answers = {
        "/projects/1/merge_requests/7": request | {"author": {"username": "dev"}},
        "/projects/1/merge_requests/7/approvals": {
            "approved_by": [{"user": {"username": name}} for name in ("dev", "rae")]
        },
        "/projects/2": {"http_url_to_repo": str(fork)},
    }
    push = {"CI_COMMIT_SHA": merge, "CI_COMMIT_BEFORE_SHA": laptop.base, "CI_PROJECT_ID": "1"}
    with forge_api(answers) as host, pytest.MonkeyPatch.context() as shell:
        runner.gitlab("apeportal-merged", **push, CI_API_V4_URL=f"http://{host}", APEPORTAL_FORGE_TOKEN="forge-token")
        # Anyone can write another merge request's number in a commit's message.
        shell.setenv("APEPORTAL_FORGE_TOKEN", "forge-token")
        assert laptop.run("ci", "approvers", "gitlab", f"http://{host}/projects/1", 7, head)["approvers"] == []
    for commit in (squash, merge):
        [claims] = signed(commit)
        assert (len(claims.logs), claims.predicate["reviewers"]) == (1, ["@rae", "dev@example.com"])
    assert f"with main at {merge[:10]}" in runner.gitlab("apeportal-history", **push)
    assert "runs in staging" in runner.gitlab(".apeportal-deployed", **push, ENVIRONMENT="staging", SUBJECT=merge)


def test_the_jobs_need_no_secret_once_their_own_instructions_are_followed(portal, laptop, runner):
    def trust_as_told(file, name):
        words = re.search(r"apeportal (trust identity .*?[^\\])\n", file.read_text(), re.DOTALL)[1]
        words = re.sub(r"--issuer \S+", f"--issuer {issuer.url}", re.sub(r"[#\\]", "", words))
        return portal.command(*words.replace("NAME", name).replace("URL", REPOSITORY).split())

    portal.command("trust", "revoke", "collector")
    head = agent_commit(laptop, "vat.py")
    laptop.git("push", "origin", "HEAD:refs/pull/1/head")
    event = pull_request(laptop.base, head)
    with serving_issuer() as issuer:
        runner.forget_secrets(issuer)
        trust_as_told(JOBS / "github.yml", "github")
        runner.github("attest", PULL, event)
        assert runner.github("gate", PULL, event).split() == ["pass"]
        trust_as_told(JOBS / "github-releases.yml", "releases")
        pushed, inputs = {"repository": {"default_branch": "main"}}, {"environment": "staging", "subject": head}
        runner.github("sign", "push", pushed, file=JOBS / "github-releases.yml", inputs=inputs)
        assert [statement.verified for statement in Statement.objects.all()] == [True] * 3

        portal.command("trust", "revoke", "github")
        assert portal.gate(head, REPOSITORY)[0] == "block"
        trust_as_told(JOBS / "gitlab.yml", "gitlab")
        runner.gitlab("apeportal-attest", **merge_request(laptop.base, head))
        assert runner.gitlab("apeportal-gate", **merge_request(laptop.base, head)).split() == ["pass"]


def test_the_key_meets_no_unpinned_package(laptop, runner):
    runner.variables["APEPORTAL_PACKAGE"] = "git+file:///nowhere@main#subdirectory=packages/collector"
    base = laptop.base
    assert "full commit id" in runner.github("attest", PULL, pull_request(base, base), status=1)
    assert "full commit id" in runner.gitlab("apeportal-attest", status=1, **merge_request(base, base))
