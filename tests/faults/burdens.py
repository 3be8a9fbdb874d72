"""Input that is costly to take. Nothing is broken meanwhile, so the gate has to answer, and rightly."""

import contextlib
from datetime import UTC, datetime

import httpx

from reviews.demo.producer import Producer, Run, commit_subject, process_statement
from tests.faults.users import Commit
from tests.stalling import stall, unfinished_requests

OPERANDS = 100_000
WIDTH = 4990
STALLS_OF_EACH_KIND = 60
PATIENCE_SECONDS = 60


class Burdens:
    def __init__(self, machine, users):
        self.port, self.users, self.api = machine.port, users, users.first

    def _new_id(self, size=20):
        return self.users.chance.randbytes(size).hex()

    def _expect(self, commit_id, verdict, what):
        actual = self.api.get(f"gate/{commit_id}/", timeout=PATIENCE_SECONDS).raise_for_status().json()["verdict"]
        if actual != verdict:
            self.users.problems.append(f"The verdict on {what} is {actual}, not {verdict}")

    def _upload(self, evidence, run=None):
        if run:
            self.api.put(f"logs/{run.digest}/", content=run.data, timeout=PATIENCE_SECONDS).raise_for_status()
        self.api.post("evidence/", content=evidence, timeout=PATIENCE_SECONDS).raise_for_status()

    @contextlib.contextmanager
    def _while_others_work(self, burden):
        """After the body has laid the burden on, new commits must get their verdicts."""
        try:
            yield
            for kind, verdict in (("good", "pass"), ("unreviewed", "escalate"), ("failed", "block")):
                commit = Commit(self.users.chance, self.users.producer, kind)
                self._upload(commit.evidence, commit.run)
                self._expect(commit.id, verdict, f"a commit ({kind}) beside {burden}")
                self.users.acknowledged.append(commit)
        except httpx.HTTPError as error:
            self.users.problems.append(f"The portal did not answer beside {burden}: {error!r}")

    def send_costly_log(self):
        commit_id = self._new_id()
        run = Run(datetime.now(UTC)).prompt(f"Tidy {commit_id}.")
        targets = " ".join(f"f{number}" for number in range(2000))
        run.call("Bash", {"command": "rm" + " a" * OPERANDS})
        run.call("Bash", {"command": f"tee {targets} <<EOF\n" + "a line\n" * 2000 + "EOF"})
        # Whether the rules get this far or the log runs out of budget, a person has to look.
        run.call("Bash", {"command": "git push --force origin main"})
        statement = process_statement(commit_subject(commit_id), [run], owner="ines", reviewers=["tomasz"])
        with self._while_others_work("a costly log"):
            self._upload(self.users.producer.sign(statement), run)
        self._expect(commit_id, "escalate", "a costly log")

    def send_wide_envelope(self):
        """From a stranger. It also names a commit that passes, whose verdict it must leave alone."""
        good = Commit(self.users.chance, self.users.producer, "good")
        commit_ids = [good.id, *(self._new_id() for _ in range(WIDTH - 1))]
        logs = [{"uri": f"{number}.json", "digest": {"sha256": self._new_id(32)}} for number in range(WIDTH)]
        statement = process_statement(commit_subject(good.id), [good.run], owner="ines", sessionsLogs=logs)
        statement["subject"] = [{"name": "commit", "digest": {"gitCommit": value}} for value in commit_ids]
        with self._while_others_work("a wide envelope"):
            self._upload(good.evidence, good.run)
            self._upload(Producer().sign(statement))
        self._expect(good.id, "pass", "a good commit that a stranger names")
        self._expect(commit_ids[-1], "block", "a commit that only a stranger names")

    def stall_connections(self):
        token = self.api.headers["Authorization"].removeprefix("Bearer ")
        with contextlib.ExitStack() as connections, self._while_others_work("stalled connections"):
            for request in unfinished_requests(token) * STALLS_OF_EACH_KIND:
                connections.enter_context(stall(self.port, request))
