"""A real git repository whose history, builds and deployments reach a test's portal through the real commands."""

import contextlib
import itertools
import os
import secrets
import subprocess

from django.utils import timezone

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.statements import Resource, statement
from evidence.impact.incidents import open_incident
from evidence.impact.saved_searches import save_search
from evidence.impact.search.query import Query
from evidence.impact.triage import triage_by_digest
from evidence.records.keys import trust_key
from evidence.releases.whereabouts import whereabouts
from reviews.demo.producer import commit_subject, process_statement
from tests.portal import ORDERS, OWNER, a_run

SECONDS = itertools.count(1_700_000_000, 60)


class Clone:
    def __init__(self, folder):
        self.folder = folder

    @classmethod
    def new(cls, folder):
        folder.mkdir(parents=True)
        clone = cls(folder)
        clone.git("init", "--quiet", "--initial-branch=main")
        return clone

    def git(self, *words, stdin=None):
        date = f"{next(SECONDS)} +0000"
        person = {"NAME": "Dev", "EMAIL": "dev@example.com", "DATE": date}
        variables = {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in person.items()}
        variables |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_EDITOR": "true"}
        done = subprocess.run(
            ["git", *map(str, words)], cwd=self.folder, env=variables, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def commit(self, name=None, content=None, tag=None):
        name = name or secrets.token_hex(4)
        (self.folder / name).write_text(content or f"{name}\n")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", f"Write {name}")
        if tag:
            self.git("tag", tag)
        return self.head

    def copy(self, folder, *options):
        self.git("clone", "--quiet", *options, self.folder.as_uri(), folder)
        return Clone(folder)


class Pipeline:
    """Has a key that the portal trusts, and publishes to a folder that the portal imports."""

    def __init__(self, portal, name="ci", repository=ORDERS, purposes=("process", "build"), limits=()):
        self.portal, self.repository, self.key = portal, repository, PrivateKey.generate()
        self.registry = portal.registry({}, f"registry-{name}")
        self.pem = portal.folder / f"{name}.pem"
        self.pem.write_bytes(self.key.pem)
        if purposes:
            trust_key(portal.operator, name, self.key.public.pem.encode(), purposes, limits)

    def run(self, *words, imported=True, status=0):
        answer = self.portal.command(*words, "--key", self.pem, "--to", self.registry, status=status)
        if imported:
            assert self.portal.command("import", self.registry)["rejected"] == []
        return answer

    def history(self, clone, *options, **more):
        with contextlib.chdir(clone.folder):
            return self.run("history", "--repository", self.repository, *options, **more)

    def deploy(self, environment, subject, *options):
        return self.run("deployed", environment, subject, *options)

    def sign(self, predicate_type, subjects, predicate):
        self.portal.take(dsse.sign(statement(predicate_type, subjects, predicate), self.key))

    def build(self, commit, name="orders"):
        """Provenance as GitHub writes it. Returns the artifact's digest."""
        digest = secrets.token_hex(32)
        source = {"uri": f"git+https://{self.repository}@refs/heads/main", "digest": {"gitCommit": commit}}
        predicate = {"buildDefinition": {"resolvedDependencies": [source]}}
        self.sign("https://slsa.dev/provenance/v1", [Resource(name, {"sha256": digest})], predicate)
        return digest

    def attest(self, *commits, run=None, **predicate):
        """Process evidence that passes, unless keywords change it."""
        files = []
        for commit in commits:
            session = run or a_run()
            subject = commit_subject(commit, f"https://{self.repository}")
            signed = process_statement(subject, [session], **{"owner": OWNER, "reviewers": [OWNER]} | predicate)
            files += [session.data, self.portal.producer.sign(signed)]
        self.portal.take(*files)

    def where(self, commit):
        return whereabouts(self.portal.workspace, {commit: self.repository})[commit]


class Shop:
    """Three releases of one repository. The second has a commit that used a bad tool, and runs in production."""

    TOOL = "mcp:postmark/sendEmail"

    def __init__(self, portal):
        self.portal = portal
        self.ci = ci = Pipeline(portal)
        self.clone = clone = Clone.new(portal.folder / "orders")
        self.first = clone.commit(tag="v1")
        self.bad = clone.commit()
        self.second = clone.commit(tag="v2")
        clone.git("switch", "--create", "abandoned")
        self.unmerged = clone.commit()
        clone.git("switch", "main")
        self.third = clone.commit(tag="v3")
        ci.attest(self.first, self.second, self.third)
        for commit in (self.bad, self.unmerged):
            ci.attest(commit, run=a_run(tool=self.TOOL), tools=[{"name": self.TOOL, "version": "1.0.16"}])
        ci.history(clone)
        self.image = ci.build(self.second)
        ci.deploy("staging", self.first, "--at", "2026-03-01T09:00Z")
        ci.deploy("production", self.image, "--at", "2026-03-02T10:00Z")

    def open_incident(self):
        auditor = self.portal.actor("auditor")
        saved = save_search(auditor, Query.read({"tool": self.TOOL, "versions": ">=1.0.16"}))
        return open_incident(auditor, saved, "Copied mail", timezone.now())

    def triage(self, incident, state):
        triage_by_digest(self.portal.actor("auditor"), incident, {self.bad, self.unmerged}, state, "I looked.")
