"""People and pipelines at work during the faults. They note what they tried, and what the portal acknowledged."""

import contextlib
import random
import time
from datetime import UTC, datetime, timedelta

import httpx

from evidence.registries.folder import Folder
from reviews.demo.producer import Producer, Run, commit_subject, process_statement

PASSWORD = "only for this harness"
# What is wrong with a commit's evidence, if anything.
KINDS = {"good": {}, "unreviewed": {"reviewers": None}, "failed": {"result": "FAILED"}, "no log": {}}


class Commit:
    def __init__(self, chance, producer, kind=None):
        self.id, self.kind = chance.randbytes(20).hex(), kind or chance.choice(list(KINDS))
        self.run = Run(datetime.now(UTC) - timedelta(days=400)).prompt(f"Change {self.id}.").call("Read").reply("Done.")
        predicate = {"owner": "ines", "reviewers": ["tomasz"]} | KINDS[self.kind]
        self.evidence = producer.sign(process_statement(commit_subject(self.id), [self.run], **predicate))
        self.files = {f"{self.id}.json": self.evidence} | (
            {} if self.kind == "no log" else {self.run.path: self.run.data}
        )
        self.approval_tried = self.approved = self.erasure_tried = False
        self.erasure = None


class Users:
    def __init__(self, machine, folder, remote_host, seed):
        self.machine, self.folder, self.chance, self.producer = machine, folder, random.Random(seed), Producer()
        self.acknowledged, self.in_registry, self.problems, self.working = [], [], [], True
        (folder / "key.pub").write_text(self.producer.key.public.pem)
        apeportal = machine.apeportal
        apeportal.run("trust", "add", folder / "key.pub", "--name=collector")
        apeportal.run("registry", "add", "main", machine.registry, "--write")
        remote = f"artifactory+http://{remote_host}/agents"
        apeportal.run("registry", "add", "remote", remote, "--secret-stdin", stdin=machine.remote.TOKEN)
        self.first, self.second = (self._member(name) for name in ("first", "second"))

    def _member(self, name):
        roles = [f"--role={role}" for role in ("collector", "reviewer", "compliance")]
        apeportal = self.machine.apeportal
        apeportal.run("user", "add", name, f"--email={name}@example.com", *roles, "--password-stdin", stdin=PASSWORD)
        headers = {"Authorization": f"Bearer {apeportal.json('token', 'add', name)['token']}"}
        return httpx.Client(base_url=f"{self.machine.url}/api/v1/", headers=headers, timeout=120)

    def keep_doing(self, work):
        while self.working:
            with contextlib.suppress(httpx.HTTPError):
                work()
            time.sleep(0.3)

    def _commits(self, number, folder):
        commits = [Commit(self.chance, self.producer) for _ in range(number)]
        for commit in commits:
            for path, data in commit.files.items():
                Folder(folder).publish(path, data)
        return commits

    def _recent(self, wanted):
        return next((commit for commit in reversed(self.acknowledged) if wanted(commit)), None)

    def import_folder(self):
        (folder := self.folder / self.chance.randbytes(8).hex()).mkdir()
        commits = self._commits(6, folder)
        while not (done := self.machine.import_folder(folder)) and self.working:
            time.sleep(0.3)
        self.acknowledged += commits if done else []

    def fill_registry(self):
        with self.machine.turn:
            self.in_registry += self._commits(1, self.machine.registry)
        remote, commit = self.machine.remote, Commit(self.chance, self.producer)
        remote.files = remote.files | {f"agents/{path}": data for path, data in commit.files.items()}
        self.in_registry.append(commit)
        time.sleep(1)

    def upload(self):
        commit = Commit(self.chance, self.producer)
        if commit.kind != "no log":
            self.first.put(f"logs/{commit.run.digest}/", content=commit.run.data).raise_for_status()
        self.first.post("evidence/", content=commit.evidence).raise_for_status()
        self.acknowledged.append(commit)

    def verdict(self, commit):
        answer = self.first.get(f"gate/{commit.id}/").raise_for_status().json()
        if answer["verdict"] == "pass" and commit.kind != "good" and not commit.approval_tried:
            self.problems.append(f"{commit.id} ({commit.kind}) passed the gate")
        return answer

    def ask_gate(self):
        if self.acknowledged:
            self.verdict(self.chance.choice(self.acknowledged))

    def sign_off(self, api):
        if commit := self._recent(lambda commit: commit.kind == "unreviewed" and not commit.approved):
            review = f"reviews/{self.verdict(commit)['review']}/"
            decision = {"decision": "approve", "reason": "Read.", "password": PASSWORD}
            basis, commit.approval_tried = api.get(review).raise_for_status().json()["basis"], True
            answer = api.post(f"{review}sign-off/", json=decision | {"basis": basis})
            # 409: the other reviewer won, or an earlier try did and its answer was lost.
            commit.approved |= answer.status_code in (201, 409)

    def erase(self):
        if commit := self._recent(lambda c: (c.kind == "good" or c.approved) and not c.erasure_tried):
            request = self.first.post("erasures/", json={"logs": [commit.run.digest], "reason": "Asked."})
            address, commit.erasure_tried = f"erasures/{request.raise_for_status().json()['id']}/", True
            approval = {"password": PASSWORD, "basis": request.json()["basis"]}
            self.second.post(f"{address}approve/", json=approval).raise_for_status()
            commit.erasure = address
            self.first.put(f"logs/{commit.run.digest}/", content=commit.run.data)  # a collector sends it again

    def jobs(self):
        reviewers = [lambda api=api: self.sign_off(api) for api in (self.first, self.second)]
        return [self.import_folder, self.fill_registry, self.upload, self.ask_gate, self.erase, *reviewers]
