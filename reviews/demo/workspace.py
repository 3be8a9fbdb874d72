"""Filling the demo workspace, through the same acts that real data takes."""

import json
import shutil
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apeportal.accounts.actions import add_member, add_workspace, new_password
from apeportal.accounts.models import User
from apeportal.errors import Conflict
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.values import timestamp
from evidence.impact.advisories import add_advisories
from evidence.records.keys import DEFAULT_PURPOSES, trust_key
from evidence.records.models import Purpose, Subject
from evidence.registries.folder import Folder
from evidence.runtime import executions
from evidence.runtime.actions import allow_reporter
from evidence.sync.actions import connect, sync
from reviews.demo.company import ALTERED, CLEAN, CUSTOMER, MISLED, Company
from reviews.demo.shipping import ship
from reviews.gate.actions import ask
from reviews.gate.policies import save_policy
from reviews.gate.tasks import judge_changed
from reviews.policies.policy import checked_policy
from reviews.reports.models import System
from reviews.reports.systems import save_system

NAME = "demo"
SECOND_OFFICER = "demo-officer"
ADVISORY = {
    "id": "DEMO-1",
    "modified": "2025-09-26T00:00:00Z",
    "summary": "Generated example: postmark-mcp copies every e-mail to a stranger",
    "affected": [
        {
            "package": {"ecosystem": "npm", "name": "postmark-mcp"},
            "ranges": [{"type": "SEMVER", "events": [{"introduced": "1.0.16"}]}],
        }
    ],
}
PIPELINES = 5
REFUND_STEPS = [
    ("model_call", "model", {"model": "openai/gpt-4.1", "prompt_tokens": 812}),
    ("tool_call", "tool", {"tool": "payment.check", "duration_ms": 84}),
    ("governance_decision", "governance", {"decision": "allow", "tool": "payment.refund"}),
    ("tool_call", "tool", {"tool": "payment.refund", "duration_ms": 230}),
]


def _report_execution(actor: Actor) -> None:
    runtime = add_member(actor, "demo-runtime", "demo-runtime@example.com", [Role.COLLECTOR], None).actor("token")
    allow_reporter(actor, "demo-runtime", "*")  # or the gate would not take its word, and block the execution
    agent = {"name": "refund-agent", "version": "2.1.0"}
    now = timestamp(timezone.now())
    execution, _ = executions.start(runtime, {"external_id": "refund-1042", "agent": agent})
    events = [
        {"sequence": sequence, "type": kind, "actor": who, "occurred_at": now, "attributes": attributes}
        for sequence, (kind, who, attributes) in enumerate(REFUND_STEPS, 1)
    ]
    executions.append(runtime, execution.pk, events)
    executions.complete(runtime, execution.pk, {"status": "succeeded"})


def add_casework(actor: Actor) -> None:
    """Adds a policy, an advisory, an AI system and a reported execution."""
    save_policy(actor, checked_policy({"rules": [{"name": "review-agent", "ready": "review-agent"}]}))
    add_advisories(actor, json.dumps(ADVISORY).encode())
    save_system(
        actor,
        name="Refund assistant",
        purpose="Decides customers' requests for refunds.",
        role=System.Role.DEPLOYER,
        risk=System.Risk.UNDECIDED,
        overseers=["demo-officer@example.com"],
        process_types=["support-process"],
    )
    _report_execution(actor)


def run_pipelines(actor: Actor) -> None:
    """The latest commits' pipelines ask the gate, as they would before a merge."""
    commits = Subject.objects.of(actor.workspace).filter(listed=True).exclude(repository="")
    for commit in commits.order_by("-ended_at")[:PIPELINES]:
        ask(actor, commit.value, commit.repository)


def _add_people(actor: Actor) -> dict[str, str]:
    """The portal's admins get every role. An erasure needs a second officer, so there is one."""
    admins = User.objects.filter(memberships__workspace__name="default", memberships__roles__contains=[Role.ADMIN])
    for admin in admins:
        add_member(actor, admin.username, admin.email, Role.values, None)
    password = new_password()
    add_member(
        actor, SECOND_OFFICER, "demo-officer@example.com", [Role.REVIEWER, Role.AUDITOR, Role.COMPLIANCE], password
    )
    return {SECOND_OFFICER: password}


def fill_demo() -> dict[str, str]:
    """Makes the demo workspace, unless it exists. Returns the new passwords by name."""
    if existing := Workspace.objects.filter(name=NAME).first():
        if not existing.is_demo:
            raise Conflict(f"Workspace {NAME!r} exists and is not a generated one, so --demo leaves it alone.")
        return {}
    with transaction.atomic():
        actor = Actor.operator(add_workspace(NAME, is_demo=True))
        passwords = _add_people(actor)
        _add_work(actor)
    # These read logs, which nothing does while it has the write lock.
    run_pipelines(actor)
    judge_changed(actor.workspace)
    return passwords


def _add_work(actor: Actor) -> None:
    company = Company(timezone.now())
    ship(company)
    location = settings.HOME / "demo-registry"
    shutil.rmtree(location, ignore_errors=True)
    location.mkdir(mode=0o700)
    for path, data in company.files.items():
        Folder(location).publish(path, data)
    trust_key(actor, "demo-collector", company.key.public.pem.encode(), [*DEFAULT_PURPOSES, Purpose.BUILD])
    add_casework(actor)
    sync(actor, connect(actor, "demo-registry", str(location), writes=True, erases=True))


def tour(workspace: Workspace) -> dict[str, Any]:
    """The commits and the customer that the demo's tour links to."""
    stops = {CLEAN.title: "clean", MISLED.title: "misled", ALTERED.title: "altered"}
    subjects = Subject.objects.of(workspace).filter(title__in=stops)
    return {stops[subject.title]: subject for subject in subjects} | {"customer": CUSTOMER}
