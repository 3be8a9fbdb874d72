"""Filling the demo workspace, through the same acts that real data takes."""

import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apeportal.accounts.actions import add_member, add_workspace, new_password
from apeportal.accounts.models import User
from apeportal.commandline import ROOT, warn
from apeportal.errors import Conflict, Unavailable
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.keys import PrivateKey
from evidence.formats.values import timestamp
from evidence.impact.advisories import add_advisories
from evidence.records.keys import DEFAULT_PURPOSES, trust_key
from evidence.records.models import Purpose, Subject
from evidence.runtime import executions
from evidence.runtime.actions import allow_reporter
from evidence.sync.actions import connect, sync
from reviews.demo import script
from reviews.demo.staff import OFFICER, TEAM_MEMBER, date_reviews, decide, hire
from reviews.gate.actions import ask
from reviews.gate.policies import save_policy
from reviews.policies.policy import checked_policy
from reviews.reports.models import System
from reviews.reports.systems import save_system

NAME = "demo"
# Everyday sessions in each repository.
SESSIONS = 10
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
RECENT = timedelta(days=7)
WITHOUT_GIT = (
    "The demo was made without git, so it has no commits, diffs, reviews or releases: only support cases and an "
    "execution. For the rest, install git and start the demo with a new APEPORTAL_HOME."
)
STOPS = {
    "waiting": script.WAITING,
    "clean": script.CLEAN.title,
    "squashed": script.SQUASHED,
    "misled": script.MISLED.title,
    "following": script.FOLLOWING,
    "altered": script.ALTERED.title,
    "excepted": script.EXCEPTED,
}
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


def add_casework(actor: Actor, exceptions_by: list[str]) -> None:
    """Adds a policy, an advisory and an AI system."""
    rules = [{"name": name, "ready": name} for name in ("review-agent", "no-agent-session")]
    save_policy(actor, checked_policy({"rules": rules, "exceptions_by": exceptions_by}))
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


def _commits(workspace: Workspace, *intents: str) -> dict[str, Subject]:
    return {subject.title: subject for subject in Subject.objects.of(workspace).filter(title__in=intents)}


def run_pipelines(actor: Actor) -> None:
    """The recent commits' pipelines ask the gate, as they would before a merge."""
    commits = Subject.objects.of(actor.workspace).filter(listed=True, ended_at__gt=timezone.now() - RECENT)
    for commit in commits.exclude(repository="").order_by("ended_at"):
        ask(actor, commit.value, commit.repository)


def _add_admins(actor: Actor) -> list[str]:
    """The portal's admins get every role. Returns their names."""
    admins = User.objects.filter(memberships__workspace__name="default", memberships__roles__contains=[Role.ADMIN])
    return [add_member(actor, admin.username, admin.email, Role.values, None).user.username for admin in admins]


def _record_work(registry: Path, key: PrivateKey, sessions: int) -> None:
    shutil.rmtree(registry, ignore_errors=True)
    registry.mkdir(mode=0o700)
    if not shutil.which("git"):
        warn(WITHOUT_GIT)
    with tempfile.TemporaryDirectory(prefix="demo-", dir=settings.HOME) as scratch:
        command = [sys.executable, "-m", "reviews.demo.company", scratch, str(registry), str(sessions)]
        done = subprocess.run(command, input=key.pem, cwd=ROOT, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Unavailable(f"The demo's commits could not be made. {cause}")


def fill_demo(sessions: int = SESSIONS) -> dict[str, str]:
    """Makes the demo workspace, unless it exists. Returns the new passwords by name.

    The scheduler judges the commits that no pipeline asks about.
    """
    if existing := Workspace.objects.filter(name=NAME).first():
        if not existing.is_demo:
            raise Conflict(f"Workspace {NAME!r} exists and is not a generated one, so --demo leaves it alone.")
        return {}
    registry = settings.HOME / "demo-registry"
    key = PrivateKey.generate()
    passwords = {OFFICER: new_password(), TEAM_MEMBER: new_password()}
    with ThreadPoolExecutor(1) as aside, transaction.atomic():
        recording = aside.submit(_record_work, registry, key, sessions)
        actor = Actor.operator(add_workspace(NAME, is_demo=True))
        admins = _add_admins(actor)
        staff = hire(actor, passwords)
        trust_key(actor, "demo-collector", key.public.pem.encode(), [*DEFAULT_PURPOSES, Purpose.BUILD])
        add_casework(actor, exceptions_by=[OFFICER, *map(str.lower, admins)])
        recording.result()
        sync(actor, connect(actor, "demo-registry", str(registry), writes=True, erases=True))
    # These read logs or sign, which nothing does while it has the write lock.
    _report_execution(actor)
    decide(staff)
    run_pipelines(actor)
    date_reviews(actor)
    return passwords


def tour(workspace: Workspace) -> dict[str, Any]:
    """The commits and the customer that the demo's tour links to."""
    stops = {intent: stop for stop, intent in STOPS.items()}
    commits = {stops[intent]: commit for intent, commit in _commits(workspace, *stops).items()}
    return commits | {"customer": script.CUSTOMER, "team_member": TEAM_MEMBER, "without_git": WITHOUT_GIT}
