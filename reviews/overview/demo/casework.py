"""What the demo's people have in hand: a policy, an advisory, an AI system, an execution and some pipelines."""

import json

from django.utils import timezone

from apeportal.accounts.people import add_member
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.values import timestamp
from evidence.impact.advisories import add_advisories
from evidence.records.models import Subject
from evidence.runtime import reporting
from evidence.runtime.allowances import allow_reporter
from reviews.gate.asking import ask
from reviews.gate.policies import save_policy
from reviews.policies.policy import checked_policy
from reviews.reports.models import System
from reviews.reports.systems import save_system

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
    agent, now = {"name": "refund-agent", "version": "2.1.0"}, timestamp(timezone.now())
    execution, _ = reporting.start(runtime, {"external_id": "refund-1042", "agent": agent})
    events = [
        {"sequence": sequence, "type": kind, "actor": who, "occurred_at": now, "attributes": attributes}
        for sequence, (kind, who, attributes) in enumerate(REFUND_STEPS, 1)
    ]
    reporting.append(runtime, execution.pk, events)
    reporting.complete(runtime, execution.pk, {"status": "succeeded"})


def add_casework(actor: Actor) -> None:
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
