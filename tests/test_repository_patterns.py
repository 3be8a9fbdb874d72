"""One repository pattern means the same to every feature."""

import importlib
import io
import json
import secrets
import zipfile

import pytest
from django.db import connection
from django.utils import timezone

from apeportal.errors import Invalid
from evidence.impact.incidents import open_incident
from evidence.impact.models import SavedSearch
from evidence.impact.saved_searches import save_search, search_of
from evidence.impact.search.query import Query
from evidence.records.keys import change_key
from evidence.records.models import Log
from evidence.runtime.actions import allow_reporter
from reviews.assessments.actions import release_document, require_document
from reviews.demo.producer import commit_subject, process_statement
from reviews.gate.actions import ask, gate_input
from reviews.gate.forges import connect_forge, disconnect_forge, forge_for
from reviews.gate.models import Verdict
from reviews.reports.systems import save_system
from reviews.retention.actions import draft_rule, place_hold
from reviews.retention.expiry import due
from reviews.retention.holds import held
from tests.evidence.runtime.runtime import Runtime, about
from tests.portal import OWNER, a_run
from tests.reviews.desk_support import always, use_policy

ORDERS, BILLING = "git.example.com/shop/orders", "git.example.com/shop/eu/billing"
NEAR_MISSES = ("git.example.com/shop-old/orders", "git.example.com.test/shop/orders")
SYSTEM = {"name": "Shop", "purpose": "Sells.", "role": "deployer", "risk": "not-high"}


class Features:
    """A commit in each repository. Each method sets a feature up with the pattern, and says where it applies."""

    def __init__(self, portal):
        self.portal, self.admin, self.officer = portal, portal.operator, portal.actor("compliance")
        self.commits, self.logs = {}, {}
        for name in (ORDERS, BILLING, *NEAR_MISSES):
            commit, run = secrets.token_hex(20), a_run(days_ago=400)
            statement = process_statement(
                commit_subject(commit, f"https://{name}"), [run], owner=OWNER, reviewers=[OWNER]
            )
            portal.take(run.data, portal.producer.sign(statement))
            self.commits[commit], self.logs[run.digest] = name, name

    def at_gate(self, applies):
        return {name for commit, name in self.commits.items() if applies(ask(self.admin, commit, name))}

    def impact_search(self, pattern):
        found = self.portal.command("impact", "--tool=Read", "--repository", pattern)["results"]
        return {self.commits[hit["subject"]] for hit in found}

    def grep(self, pattern):
        return {self.logs[log] for log in self.portal.command("grep", "rounding", "--repository", pattern)["logs"]}

    def report_on_a_system(self, pattern):
        save_system(self.officer, repositories=[pattern], **SYSTEM)
        asked = {"from": "2020-01-01", "to": "2100-01-01", "system": "Shop"}
        with zipfile.ZipFile(self.zip_of(asked)) as archive:
            return {change["repository"] for change in json.loads(archive.read("report.json"))["tables"]["changes"]}

    def zip_of(self, asked):
        api = self.portal.api("compliance")
        return io.BytesIO(api.get(f"reports/{api.post('reports/', asked).json()['id']}/zip/").getvalue())

    def retention_rule(self, pattern):
        batches = due(self.portal.workspace, [draft_rule(self.officer, 6, pattern)], timezone.now())
        return {self.logs[log.digest] for batch in batches for log in batch}

    def hold(self, pattern):
        place_hold(self.officer, "Asked for.", repositories=[pattern])
        return {self.logs[log.digest] for log in held(self.portal.workspace, list(Log.objects.all()))}

    def forge(self, pattern):
        connect_forge(self.admin, "gitlab", pattern, "token", "http://127.0.0.1:9")
        found = {name for name in self.commits.values() if forge_for(self.portal.workspace, name)}
        disconnect_forge(self.admin, pattern)
        return found

    def mandatory_document(self, pattern):
        require_document(self.admin, "SECURITY.md", pattern)
        inputs = {name: gate_input(self.admin, commit, name) for commit, name in self.commits.items()}
        release_document(self.admin, "SECURITY.md", pattern)
        return {name for name, seen in inputs.items() if seen["facts"]["documents"]["unread"]}

    def observe_mode(self, pattern):
        use_policy(self.portal, always(effect="block"), observe=[pattern])
        return self.at_gate(lambda answer: answer["would"] == "block")

    def policy_rule(self, pattern):
        use_policy(self.portal, always(repositories=[pattern]))
        found = self.at_gate(lambda answer: answer["verdict"] == "escalate")
        use_policy(self.portal)
        return found

    def key(self, pattern):
        change_key(self.admin, "collector", repositories=[pattern])
        found = self.at_gate(lambda answer: answer["verdict"] == "pass")
        change_key(self.admin, "collector", repositories=[])
        return found

    def listed(self, address, pattern):
        page = self.portal.pages("auditor").get(address, {"repository": pattern, "view": "all"})
        return {name for commit, name in self.commits.items() if commit[:10] in page.text}

    def subject_list(self, pattern):
        return self.listed("/subjects/", pattern)

    def session_list(self, pattern):
        return self.listed("/sessions/", pattern)

    def gate_list(self, pattern):
        return self.listed("/gate/", pattern)

    def review_queue(self, pattern):
        use_policy(self.portal, always())
        assert len(self.at_gate(lambda answer: answer["review"])) == len(self.commits)
        use_policy(self.portal)
        return self.listed("/reviews/", pattern)

    def saved_search(self, pattern):
        self.saved = save_search(self.portal.actor("auditor"), Query.read({"tool": "Read", "repository": pattern}))
        return {hit.repository for hit in search_of(self.saved).hits()}

    def incident(self, pattern):
        open_incident(self.portal.actor("auditor"), self.saved, "A bad tool", timezone.now())
        return self.at_gate(lambda answer: answer["verdict"] != "pass")

    def allowance(self, pattern):
        Runtime(self.portal).report(subject=about(commit := "c" * 40))
        allow_reporter(self.admin, "runtime", pattern)
        return {name for name in self.commits.values() if "reported-only" not in self.portal.gate(commit, name)[1]}


# In an order in which none disturbs a later one.
SEARCHES = ["impact_search", "grep", "report_on_a_system"]
SETTINGS = ["retention_rule", "hold", "forge", "mandatory_document", "observe_mode", "policy_rule", "key"]
LATER = ["subject_list", "session_list", "gate_list", "review_queue", "saved_search", "incident", "allowance"]


@pytest.mark.parametrize(
    ("pattern", "covered"),
    [
        ("git.example.com/shop", {ORDERS, BILLING}),
        ("Git.Example.com/SHOP/*ING", {BILLING}),
        ("git@git.example.com:Shop/Orders.git", {ORDERS}),
        ("https://git.example.com/shop/order", set()),
    ],
    ids=["an organisation", "a glob in upper case", "a clone address", "a near miss"],
)
def test_a_pattern_covers_the_same_repositories_everywhere(portal, pattern, covered):
    features = Features(portal)
    found = {name: getattr(features, name)(pattern) for name in SEARCHES + SETTINGS + LATER}
    assert found == dict.fromkeys(found, covered)


def test_only_what_searches_may_leave_out_the_host(portal):
    features = Features(portal)
    for name in [*SEARCHES, "subject_list", "saved_search"]:
        assert getattr(features, name)("shop/orders") == {ORDERS, "git.example.com.test/shop/orders"}, name
    for name in [*SETTINGS, "allowance"]:
        with pytest.raises(Invalid, match="needs its host"):
            getattr(features, name)("shop/orders")


def test_a_stored_search_stays_readable_with_a_pattern_that_is_now_refused(portal):
    features = Features(portal)
    with pytest.raises(Invalid, match="no wildcard but"):
        features.saved_search("shop/[ab]")
    features.saved_search("shop/eu")
    SavedSearch.objects.update(query={"tool": "Read", "repository": "shop/[ab],shop/eu"})
    assert {hit.repository for hit in search_of(SavedSearch.objects.get()).hits()} == {BILLING}


def test_an_open_incident_whose_organisation_once_matched_nothing_stops_its_commits(portal):
    features = Features(portal)
    features.saved_search("git.example.com/nowhere")
    assert features.incident(None) == set()
    SavedSearch.objects.update(query={"tool": "Read", "repository": "git.example.com/shop"})
    with connection.cursor() as cursor:
        cursor.execute(importlib.import_module("evidence.impact.migrations.0003_search_repositories_again").RUN_AGAIN)
    Verdict.objects.update(code="of an earlier release")
    assert features.at_gate(lambda answer: answer["verdict"] != "pass") == {ORDERS, BILLING}
