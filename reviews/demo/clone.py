"""A scratch git repository, in which scripted agents and people work, and whose commits the collector attests."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

from apeportal.cli import collector_root, execute
from evidence.collector.git import git
from evidence.collector.outbox import deliver
from evidence.collector.signing import open_signer
from evidence.formats.values import Json
from evidence.registries.folder import Folder
from evidence.registries.protocol import EVIDENCE
from reviews.demo.script import FORGE, PROJECTS
from reviews.demo.working_days import working_time


def collect(*words: object) -> None:
    """Runs one of the collector's commands. The key and the registry are in the environment."""
    if execute([str(word) for word in words], collector_root):
        raise SystemExit(1)  # the command has said why


def publish(statement: Json) -> None:
    """Signs and uploads a statement that some other tool than the collector would make."""
    deliver(Folder(Path(os.environ["APEPORTAL_TO"])), EVIDENCE, open_signer(None, "").sign(statement))


def address(person: str) -> str:
    return f"{person}@example.com"


class Clone:
    """It becomes the current folder, which is where the collector looks. `now` is the story's clock."""

    def __init__(self, scratch: Path, name: str) -> None:
        self.name = name
        self.url = f"{FORGE}/{name}"
        self.scratch = scratch
        self.today = self.now = datetime.now(UTC)
        self.person = ""
        self.branch = "main"
        self.has_new_files = False
        self.random = Random(name)
        # Of the latest release.
        self.minor = self.patch = 0
        self.released = ""
        self.tickets = 100
        (scratch / name).mkdir()
        os.chdir(scratch / name)
        git("init", "--quiet", "--template=", "--initial-branch=main")

    def ago(self, days: float) -> datetime:
        return working_time(self.today, days)

    def begin(self, person: str, at: datetime, branch: str = "main") -> None:
        """Someone sits down to work, on main or on a new branch of it."""
        self.person = person
        self.now = at
        if (branch, self.branch) != ("main", "main"):
            git("checkout", "--quiet", "-B", branch, "main")
        self.branch = branch

    def git(self, *words: str) -> str:
        """Runs git as the person, at the story's time."""
        self.now += timedelta(seconds=20)
        who = {"NAME": f"{self.person.title()} Example", "EMAIL": address(self.person), "DATE": self.now.isoformat()}
        os.environ.update({f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who})
        return git(*words)

    def ticket(self) -> str:
        """The next one that reaches an agent."""
        self.tickets += self.random.randint(2, 15)
        return f"{PROJECTS[self.name]}-{self.tickets}"

    def save(self, path: str, text: str) -> None:
        if not Path(path).exists():
            self.has_new_files = True
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)

    def replace(self, path: str, old: str, new: str) -> None:
        before, after = Path(path).read_text().split(old, 1)
        self.save(path, before + new + after)

    def commit(self, message: str) -> None:
        if self.has_new_files:
            self.git("add", "--all")
        self.git("commit", "--quiet", "--all", "--message", message)
        self.has_new_files = False

    def attest(self, log: bytes | None, *options: object, reviewer: str = "", intent: str = "") -> None:
        """Signs for HEAD. With no log, no agent worked on it."""
        words = ["--repository", self.url, "--owner", address(self.person), *options]
        words += ["--reviewer", address(reviewer)] if reviewer else []
        words += ["--intent", intent] if intent else []
        if log is None:
            collect("attest", "--no-agent", *words)
        else:
            (path := self.scratch / f"{self.name}.log").write_bytes(log)
            collect("attest", path, *words)
