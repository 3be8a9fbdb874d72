"""A pull request in a real git repository, whose commits `attest` signs for a portal."""

import copy

from evidence.formats.keys import PrivateKey
from evidence.records.keys import trust_key
from tests.portal import OWNER, a_run
from tests.reviews.desk_support import REPOSITORY

PIPELINE = "pipeline {\n  agent any\n  stages {\n    stage('test') { steps { sh 'make test' } }\n  }\n}\n"
DEPLOY = "    stage('deploy') { steps { sh './deploy.sh production' } }\n"
DEPLOYING = PIPELINE.replace("  }\n}\n", DEPLOY + "  }\n}\n")
BODY = "    check()\n    a()\n    b()\n    c()\n    go()\n"
TWINS = f"def pay():\n{BODY}\n\ndef refund():\n{BODY}"


def force_push(run, branch="main"):
    return run.call("Bash", {"command": f"git push --force origin {branch}"})


def snapshot(run):
    return copy.deepcopy(run)


class Project:
    """`run` is the agent's session, which each commit cites as it then stands."""

    def __init__(self, portal, laptop):
        self.portal, self.laptop, self.git = portal, laptop, laptop.git
        self.taken = set()
        trust_key(portal.operator, "ci", PrivateKey.from_pem(laptop.key.read_bytes()).public.pem.encode())
        laptop.commit({"Jenkinsfile": PIPELINE, "money.py": TWINS, "README": "Orders\n"}, "Start")
        self.start()

    def start(self):
        self.run = a_run()
        self.git("checkout", "-qB", "work", "main")

    def write(self, path, content):
        """The agent writes a file."""
        self.run.call("Write", {"file_path": f"/workspace/{path}", "content": content})
        return {path: content}

    def edit_ci(self):
        old = "  }\n}\n"
        self.run.call("Edit", {"file_path": "/workspace/Jenkinsfile", "old_string": old, "new_string": DEPLOY + old})
        return {"Jenkinsfile": DEPLOYING}

    def commit(self, files, message="Change", *options):
        return self.laptop.commit(files, message, *options)

    def move_main(self, files):
        """Somebody else's work lands."""
        self.git("checkout", "-q", "main")
        self.commit(files, "Other work")
        self.git("checkout", "-q", "work")

    def attest(self, *options, commit="HEAD", run=None, reviewed=True):
        """Signs for the commit, imports that, and returns its id."""
        log = self.laptop.folder / "session.json"
        log.write_bytes((run or self.run).data)
        reviewer = ("--reviewer", "peer@example.com") if reviewed else ()
        answer = self.laptop.attest(log, "--commit", commit, "--owner", OWNER, *reviewer, *options)
        self.deliver()
        return answer["commit"]

    def deliver(self):
        new = {path for path in self.laptop.store.rglob("*") if path.is_file()} - self.taken
        self.taken |= new
        self.portal.take(*(path.read_bytes() for path in sorted(new)))

    def gate(self, commit):
        return self.portal.gate(commit, REPOSITORY)
