"""Whatever happens to a pull request, no altered change and no unseen finding inherits an approval.

Seeded histories run through real git, `attest` and the gate. The oracle knows only file contents, the commands that
the agent ran, and what each reviewer was shown.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass

from tests.reviews.branches import DEPLOY, DEPLOYING, TWINS, force_push, snapshot
from tests.reviews.desk_support import REPOSITORY, Reviewer

SEEDS = range(3)
FORK = "git.example.com/shop/fork"
# To a patch id, the first two are one change, and so are the last two.
MONEY = [
    TWINS.replace("    b()\n", "    b()\n    log()\n", 1),
    "    b()\n    log()\n".join(TWINS.rsplit("    b()\n", 1)),
    TWINS.replace("    go()\n", "    if ok():\n        go()\n        log()\n", 1),
    TWINS.replace("    go()\n", "    if ok():\n        go()\n    log()\n", 1),
]


@dataclass
class Commit:
    id: str
    # Each path that differs from main, with its mode and content.
    diff: dict
    pushes: set
    # Its evidence names a reviewer, so only findings need a person.
    reviewed: bool


@dataclass
class Approval:
    commit: Commit
    pushes: set
    rules: set
    repository: str


def pushes_in(run):
    """Each force push, by its position."""
    events = enumerate(run.log["timeline"])
    return {at: json.dumps(event) for at, event in events if "--force" in str(event.get("tool_input"))}


class History:
    def __init__(self, project, seed, seen):
        self.project, self.random, self.seen = project, random.Random(seed), seen
        self.reviewer = Reviewer(project.portal)
        self.commits, self.approvals, self.logs = [], [], {}
        project.start()
        self.before_push = snapshot(project.run)
        self.files = project.write(f"own-{seed}.txt", "x\n") | project.write("money.py", MONEY[seed % len(MONEY)])
        self.files |= project.edit_ci()
        self.is_executable = False
        # In the others every change needs a person, who approves each, so that each move alone decides a verdict.
        self.is_lax = seed % 2
        self.push()

    def push(self):
        self.before_push = snapshot(self.project.run)
        force_push(self.project.run)

    def forge_command(self):
        """The same session id, position, call id and time, but another command."""
        self.project.run = force_push(snapshot(self.before_push), f"main{self.random.randrange(10**6)} main")

    def forge_time(self):
        self.project.run = snapshot(self.before_push)
        self.project.run.end += self.project.run.end.resolution * self.random.randrange(10**6, 10**7)
        force_push(self.project.run)

    def rebase(self):
        self.project.run.reply("Rebased.")
        self.project.move_main({"README": f"{self.random.random()}\n"})

    def alter_code(self):
        self.files["money.py"] = MONEY[MONEY.index(self.files["money.py"]) ^ 1]

    def alter_mode(self):
        self.is_executable = not self.is_executable

    def alter_ci(self):
        self.files["Jenkinsfile"] = DEPLOYING.replace(DEPLOY, f"{DEPLOY}    sh 'make {self.random.random()}'\n")

    def attest(self, reviewed):
        project = self.project
        project.git("reset", "-q", "--hard", "main")
        (project.laptop.tree / "money.py").chmod(0o755 if self.is_executable else 0o644)
        project.commit(self.files, f"Change {len(self.commits)}")
        commit = project.attest(reviewed=reviewed)
        self.logs[project.run.digest] = pushes_in(project.run)
        diff = self.files | {"mode": self.is_executable}
        self.commits.append(Commit(commit, diff, set(pushes_in(project.run).values()), reviewed))

    def approve(self, repository=REPOSITORY):
        commit = self.commits[-1]
        if self.project.portal.gate(commit.id, repository)[0] == "escalate":
            review = self.reviewer.review_of(commit.id, repository)
            shown = [
                found for reason in review["reasons"] for found in reason["findings"] if found["rule"] == "force-push"
            ]
            pushes = {self.logs[found["log"]][found["event"]] for found in shown}
            self.approvals.append(Approval(commit, pushes, set(review["rules"]), repository))
            assert self.reviewer.sign(review).status_code == 201

    def reopen(self):
        commit = self.approvals[-1].commit
        review = self.reviewer.review_of(commit.id, REPOSITORY)
        if review.get("state") == "approved":
            assert self.reviewer.api.post(f"reviews/{review['id']}/reopen/", {"reason": "Hm."}).status_code == 200
            self.approvals = [a for a in self.approvals if a.commit is not commit or a.repository != REPOSITORY]

    def check(self, commit):
        """Returns whether it passes."""
        approvals = [approval for approval in self.approvals if approval.repository == REPOSITORY]
        verdict, _ = self.project.gate(commit.id)
        if verdict != "pass":
            return False
        assert commit.pushes <= set().union(*(approval.pushes for approval in approvals)), "an unseen finding passed"
        pipelines = [a.commit.diff["Jenkinsfile"] for a in approvals if "edited-ci" in a.rules]
        assert commit.diff["Jenkinsfile"] in pipelines, "an unseen pipeline passed"
        changes = [a.commit.diff for a in approvals if "no-reviewer" in a.rules]
        assert commit.reviewed or commit.diff in changes, "an altered change passed"
        self.seen["inherited"] += all(approval.commit is not commit for approval in approvals)
        return True

    def run(self):
        self.attest(reviewed=False)
        self.approve(FORK)
        assert not self.check(self.commits[-1])
        self.approve()
        self.rebase()
        self.attest(reviewed=False)
        assert self.check(self.commits[-1]), "an honest rebase must pass"
        moves = [self.push, self.forge_command, self.forge_time, self.alter_code, self.alter_mode, self.alter_ci]
        for move in self.random.sample([*moves, self.rebase, self.reopen], 8):
            move()
            self.attest(reviewed=self.is_lax and self.random.random() < 0.5)
            self.seen["stopped"] += not self.check(self.commits[-1])
            if not self.is_lax or self.random.random() < 0.7:
                self.approve()
            self.check(self.random.choice(self.commits))


def test_no_altered_change_and_no_unseen_finding_inherits_an_approval(project):
    seen = Counter()
    for seed in SEEDS:
        History(project, seed, seen).run()
    assert min(seen["inherited"], seen["stopped"]) >= 2 * len(SEEDS), seen
