"""A workspace with one of nearly everything, each with the id 1."""

import json

from django.utils import timezone

from evidence.impact.advisories import add_advisories
from evidence.impact.frozen import freeze
from evidence.impact.incidents import open_incident
from evidence.impact.saved_searches import save_search
from evidence.impact.search.query import Query, Scope
from evidence.impact.text_search import start_text_search
from evidence.runtime import executions
from reviews.demo.workspace import ADVISORY
from reviews.reports.actions import export_subject
from reviews.reports.models import System
from reviews.reports.systems import save_system
from reviews.retention.actions import draft_rule, place_hold
from reviews.retention.erasure.actions import propose
from tests.portal import a_run

SAID, TITLE = "quince marmalade", "Sharpen the scythe"


def furnish(portal):
    """Returns a commit, its log and an execution's id. The log says SAID, and the commit is titled TITLE."""
    run, actor = a_run().reply(f"I prefer {SAID}."), portal.actor("furnisher", "auditor", "compliance", "collector")
    portal.gate(commit := portal.commit(run, reviewers=None, intents=[TITLE]))
    portal.command("registry", "add", "1", portal.registry({run.path: run.data}))
    portal.command("registry", "sync")
    saved = save_search(actor, Query.read({"tool": "Read"}), "Reads")
    freeze(actor, saved)
    open_incident(actor, save_search(actor, Query.read({"tool": "Other"})), "Another tool", timezone.now())
    start_text_search(actor, SAID, Scope())
    place_hold(actor, "A dispute.", [run.digest])
    draft_rule(actor, 12)
    propose(actor, logs=[], mentions=[SAID], reason="They asked.")
    export_subject(actor, commit)
    add_advisories(actor, json.dumps(ADVISORY).encode())
    save_system(actor, name="Orders", purpose="Writes code.", role=System.Role.DEPLOYER, risk=System.Risk.UNDECIDED)
    execution, _ = executions.start(actor, {"external_id": "one", "agent": {"name": "support", "version": "1"}})
    return commit, run.digest, execution.pk
