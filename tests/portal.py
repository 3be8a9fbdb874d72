"""A workspace, as tests use it."""

import contextlib
import io
import json
import secrets
from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.test import Client
from django.utils import timezone

from apeportal import cli
from apeportal.accounts.actions import add_member, add_token, add_workspace
from apeportal.accounts.models import Membership
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.ingest import Import
from evidence.records.keys import trust_key
from evidence.records.uploads import Uploads
from evidence.registries.folder import Folder
from reviews.demo.producer import Producer, Run, commit_subject, process_statement
from reviews.gate.actions import ask
from tests.openapi import check_answer
from tests.programs import Installation

OWNER = "owner@example.com"
# Where `Portal.commit` puts its commits, unless it is told another.
ORDERS = "git.example.com/shop/orders"


def a_run(days_ago=1, tool="Read", **options):
    run = Run(timezone.now() - timedelta(days=days_ago), **options).prompt("Fix the rounding.")
    return run.call(tool, {"file_path": "vat.py"}, "def vat(): ...").reply("Fixed.")


class Api(Client):
    """Paths are relative to /api/v1/, and bodies are JSON unless they are bytes."""

    def generic(self, method, path, *args, **options):
        return super().generic(method, path if path.startswith(("/", "http")) else f"/api/v1/{path}", *args, **options)

    def request(self, **request):
        response = super().request(**request)
        check_answer(response)
        return response

    def post(self, path, data=None, content_type="application/json", **options):
        return super().post(path, {} if data is None else data, content_type, **options)


class Portal:
    PASSWORD = "correct horse battery"

    def __init__(self, folder, workspace=None):
        self.folder, self.workspace = folder, workspace or Workspace.named("default")
        self.operator, self.producer = Actor.operator(self.workspace), Producer()
        trust_key(self.operator, "collector", self.producer.key.public.pem.encode())

    def another_workspace(self, name="other"):
        return Portal(self.folder / name, add_workspace(name))

    def member(self, name, *roles):
        """Added on first use. With no roles given, the name is the role: `member("auditor")`."""
        known = Membership.objects.of(self.workspace).filter(user__username=name).first()
        return known or add_member(self.operator, name, f"{name}@example.com", roles or [name], self.PASSWORD)

    def limited(self, name, *roles, to=(ORDERS,)):
        """Adds a member whose roles are limited to these patterns. Returns the name."""
        add_member(self.operator, name, f"{name}@example.com", roles, self.PASSWORD, repositories=to)
        return name

    def actor(self, name, *roles):
        return self.member(name, *roles).actor("page")

    def token(self, name, *roles):
        return add_token(self.operator, self.member(name, *roles))

    def api(self, name, *roles):
        return Api(headers={"Authorization": f"Bearer {self.token(name, *roles)}"})

    def pages(self, name, *roles):
        client = Client()
        client.force_login(self.member(name, *roles).user)
        return client

    def statement(self, runs, commit, repository=ORDERS, **predicate):
        subject = commit_subject(commit, f"https://{repository}")
        return process_statement(subject, runs, **{"owner": OWNER, "reviewers": [OWNER]} | predicate)

    def commit(self, *runs, commit=None, **predicate):
        """Imports these sessions with signed evidence that passes, unless keywords change it. Returns the commit."""
        runs, commit = runs or [a_run()], commit or secrets.token_hex(20)
        self.take(*(run.data for run in runs), self.producer.sign(self.statement(runs, commit, **predicate)))
        return commit

    def take(self, *files):
        return Import(self.operator, Uploads((secrets.token_hex(4), data) for data in files)).run()

    def registry(self, files, name="registry"):
        """A folder that holds these files, by path."""
        (folder := self.folder / name).mkdir(parents=True, exist_ok=True)
        for path, data in files.items():
            Folder(folder).publish(path, data)
        return folder

    def gate(self, subject, repository=""):
        """The verdict and the rules behind it, such as `("block", ["log-missing"])`."""
        answer = ask(self.operator, subject, repository)
        return answer["verdict"], [reason["rule"] for reason in answer["reasons"]]

    def command(self, *words, status=0):
        """Runs a command in this process, and returns its JSON."""
        with contextlib.redirect_stdout(io.StringIO()) as output:
            actual = cli.execute([*map(str, words), "--json", "--workspace", self.workspace.name])
        assert actual == status, output.getvalue()
        return json.loads(output.getvalue())

    def installation(self, **environment):
        """The command in other processes, on this test's database and log store."""
        database = connection.settings_dict
        url = f"postgres://postgres@/{database['NAME']}?host={database['HOST']}"
        return Installation(settings.HOME, DATABASE_URL=url, APEPORTAL_SECRET=settings.SECRET_KEY, **environment)
