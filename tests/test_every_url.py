"""Every address, as every role, as nobody, as a member of another workspace, and as a limited reader."""

import itertools
import re

import pytest
from django.apps import apps
from django.db import connection
from django.test import Client
from django.urls import URLResolver, get_resolver

from apeportal.accounts.models import TEAM_ROLES
from apeportal.accounts.teams import save_team
from apeportal.db.sight import seeing
from apeportal.jobs.exports import searchable_texts
from apeportal.workspaces.actors import READERS, Role
from apeportal.workspaces.models import WorkspaceModel
from evidence.impact.saved_searches import rerun_all
from evidence.records.models import Envelope
from reviews.rights.rules import RULES
from tests.furnished import ELSEWHERE, SAID, TITLE, furnish, furnish_elsewhere
from tests.portal import ORDERS, Api, a_run

OPEN_TO_ALL = ("/healthz", "/api/v1/schema/")
ARGUMENT = re.compile(r"<(?:(\w+):)?\w+>")


def routes(resolver, prefix="/"):
    for entry in resolver.url_patterns:
        if isinstance(entry, URLResolver):
            yield from routes(entry, prefix + str(entry.pattern))
        elif not (route := prefix + str(entry.pattern)).lstrip("/^").startswith("accounts/"):
            yield route


def addresses(commit, log, execution, envelope=None, numbers=("1",)):
    digests = [commit, log, envelope or Envelope.objects.first().digest]
    values = {"int": numbers, "uuid": [str(execution)], "str": [*digests, "1"]}
    for route in sorted(set(routes(get_resolver()))):
        for chosen in itertools.product(*(values.get(kind, values["str"]) for kind in ARGUMENT.findall(route))):
            yield ARGUMENT.sub("{}", route).format(*chosen)


def rows_of(workspace):
    scoped = (model for model in apps.get_models() if issubclass(model, WorkspaceModel))
    return {model.__name__: list(model.objects.of(workspace).order_by("pk").values()) for model in scoped}


@pytest.fixture
def walk(portal):
    every = list(addresses(*furnish(portal)))

    def answers(pages, api):
        """All reading first, since an empty POST may be a valid act."""
        for method, address in itertools.product(("get", "post"), every):
            answer = getattr(api if address.startswith("/api/") else pages, method)(address)
            assert answer.status_code < 500, address
            yield method, address, answer, answer.getvalue().decode(errors="replace")

    return answers


def test_nobody_gets_nothing(walk):
    for _, address, answer, _ in walk(Client(), Api()):
        refused = answer.status_code in (401, 405) or answer.get("Location", "").startswith("/accounts/login/")
        assert refused or address in OPEN_TO_ALL, address


@pytest.mark.parametrize("roles", [[], [Role.COLLECTOR]], ids=str)
def test_a_member_who_is_no_reader_reads_nothing(portal, walk, roles):
    member = portal.member("someone", Role.COLLECTOR)
    member.roles = roles
    member.save()
    for _, address, _, text in walk(portal.pages("someone"), portal.api("someone")):
        assert SAID not in text and TITLE not in text, address


def test_another_workspace_sees_and_changes_nothing(portal, walk):
    other, before = portal.another_workspace(), rows_of(portal.workspace)
    for _, address, _, text in walk(other.pages("outsider", *Role.values), other.api("outsider")):
        assert SAID not in text and TITLE not in text, address
    assert rows_of(portal.workspace) == before


@pytest.mark.parametrize("role", READERS)
def test_a_reader_reads(portal, walk, role):
    texts = [text for _, _, _, text in walk(portal.pages("reader", role), portal.api("reader"))]
    assert any(SAID in text for text in texts) and any(TITLE in text for text in texts)


QUERIES = {
    ("/impact/", "/impact/summary/", "/api/v1/impact/"): ("tool=Other", "any=*"),
    ("/subjects/", "/sessions/", "/reviews/", "/impact/suggestions/", "/api/v1/components/"): ("q=pay", "q=e"),
    ("/impact/",): ("tool=payroll", "signer=collector"),
    ("/repositories/suggestions/",): ("repository=example",),
    ("/repositories/preview/",): ("field=x&x=git.example.com",),
}
SEARCHES = [f"{path}?{one}" for paths, queries in QUERIES.items() for path in paths for one in queries]
OPEN_WHEN_LIMITED = ("/", "/findings/", "/gate/", "/incidents/1/", "/reviews/1/", "/trail/")
# What differs between two visits whatever is stored, and the policy's version.
PASSING = re.compile(
    r"""X-CSRFToken": "\w+|name="(csrfmiddlewaretoken|once|all)" value="[^"]*"|<time.*?</time>|urn:uuid:[-\w]+"""
    r"""|\d{4}-\d\d-\d\d[T ][\d:.]+|policy.version"?[: ]\d|\?version=\d"""
)
# The trail gains the first visit, signed files have the time, and a shared tool's last use is the workspace's.
CHANGING = re.compile(r"/(trail|bundle|gate/\w+/summary|impact/components)/$")

# Tables that name no repository, and of which the other one's work adds rows.
SHARED_TABLES = {"accounts_token", "retention_note", "gate_sweep"}


def rows_seen(sight):
    """By table, how many. A page may not show a table yet that a broken rule would lay open."""
    with seeing(sight), connection.cursor() as cursor:
        return {table: cursor.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in RULES}


def test_a_limited_reader_finds_nothing_of_another_repository(portal):
    commit, log, execution = furnish(portal)
    portal.commit(a_run(tool="Other"))
    rerun_all(portal.workspace)
    portal.member("furnishing-reviewer", "reviewer")
    name = portal.limited("limited", Role.ADMIN)
    save_team(portal.operator, None, "Shop", TEAM_ROLES, [ORDERS], members=[name])
    pages, api = portal.pages(name), portal.api(name)

    def read(address, method="get"):
        answer = getattr(api if address.startswith("/api/") else pages, method)(address)
        assert answer.status_code < 500, address
        data = answer.getvalue()
        if data.startswith(b"PK"):
            data = b"".join(searchable_texts(data))
        return answer.status_code, PASSING.sub("", data.decode(errors="replace"))

    before = {address: read(address) for address in [*addresses(commit, log, execution), *SEARCHES]}
    opened = {address: text for address, (status, text) in before.items() if status == 200}
    assert any(SAID in text for text in opened.values()) and any(TITLE in text for text in opened.values())
    assert {*SEARCHES, *OPEN_WHEN_LIMITED} <= opened.keys()
    counts = rows_seen(portal.actor(name).sight())
    (other_commit, other_log, envelope), hidden = furnish_elsewhere(portal)
    assert {table for table, _ in rows_seen(portal.actor(name).sight()).items() - counts.items()} <= SHARED_TABLES

    def leaks(address, text):
        words = [ELSEWHERE, *(digest[:10] for digest in hidden)]
        return [word for word in words if word in text and word not in address]

    # Not even a count has changed.
    for address, text in opened.items():
        _, now = read(address)
        assert not leaks(address, now), address
        assert now == text or CHANGING.search(address), address

    # Asked for by name, it is as if it were not there.
    theirs = set(addresses(other_commit, other_log, execution, envelope, ["2"])) - before.keys()
    for method, address in itertools.product(("get", "post"), sorted(theirs)):
        status, text = read(address, method)
        assert not leaks(address, text), address
        if any(digest in address for digest in hidden) and "/gate/" not in address:
            assert status in (403, 404, 405), address
