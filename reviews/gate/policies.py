"""Keeping a workspace's policy, version by version."""

from collections.abc import Callable, Iterable
from datetime import timedelta

import msgspec
from django.db.models import Q
from django.utils import timezone
from msgspec.structs import replace

from apeportal.accounts.models import Membership, User, members_with
from apeportal.db.locks import writing
from apeportal.db.prepared import execute
from apeportal.errors import Conflict, Invalid, NotFound
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.records.models import Purpose, TrustedKey
from evidence.records.process_types import check_process_type
from evidence.records.revisions import revise
from reviews.gate.models import GateRequest, PolicyVersion, Review
from reviews.policies.builtin_rules import ALLOWED_MODELS
from reviews.policies.policy import Policy, Rule, checked_policy, reads

RECENT = timedelta(days=7)
LATEST = "SELECT number, document::text FROM gate_policyversion WHERE workspace_id = %s ORDER BY number DESC LIMIT 1"


def current_policy(workspace: Workspace) -> tuple[int, Policy]:
    """The number of the version in force, and its policy."""
    latest = execute(LATEST, [workspace.pk]).fetchone()
    if latest is None:
        return 0, Policy([])
    number, document = latest
    return number, msgspec.json.decode(document, type=Policy)


def policy_at(workspace: Workspace, number: int) -> Policy:
    if not number:
        return Policy([])
    return msgspec.convert(PolicyVersion.objects.of(workspace).find(number=number).document, Policy)


def differences(old: Policy, new: Policy) -> list[str]:
    changes = [f"removed {rule.name}" for rule in old.rules if not new.rule(rule.name)]
    for rule in new.rules:
        if rule != (before := old.rule(rule.name)):
            changes.append(f"{'changed' if before else 'added'} {rule.name}")
    settings = ("observe", "require_passkeys", "exceptions_by", "due_hours")
    return changes + [f"changed {name}" for name in settings if getattr(old, name) != getattr(new, name)]


def check_process_types(workspace: Workspace, rules: Iterable[Rule]) -> None:
    for rule in rules:
        for name in rule.process_types:
            try:
                check_process_type(workspace, name)
            except Invalid as error:
                raise Invalid(f"Rule {rule.name!r}: {error}") from None


def idle_rules(workspace: Workspace, policy: Policy) -> dict[str, str]:
    """By name, the rules in force that do less than they seem to, each with the cause."""
    found = {}
    for rule in policy.rules:
        if not rule.enabled:
            continue
        if rule.ready == ALLOWED_MODELS and "*" in rule.params["allowed"]:
            found[rule.name] = (
                "Its list has *, which allows every model. Earlier releases stored a provider's pattern, "
                "such as anthropic/*, in that way. Type the providers again."
            )
        try:
            for name in rule.process_types:
                check_process_type(workspace, name)
        except Invalid as error:
            found[rule.name] = str(error)
    return found


def _require_reader(workspace: Workspace, login: str) -> None:
    members = members_with(workspace, *READERS).filter(user__username__iexact=login)
    if not members.exists():
        raise Invalid(f"exceptions_by: no member who can read reviews has the login {login!r}.")


def change_policy(actor: Actor, change: Callable[[Policy], Policy]) -> int:
    """Saves what `change` makes of the policy, and returns the version now in force. No change makes no new one."""
    workspace = actor.workspace
    with actor.acting(Role.ADMIN):
        number, old = current_policy(workspace)
        new = checked_policy(change(old).document, old.rules)
        check_process_types(workspace, [rule for rule in new.rules if rule not in old.rules])
        for login in sorted(set(new.exceptions_by).difference(old.exceptions_by)):
            _require_reader(workspace, login)
        if new == old:
            return number
        version = PolicyVersion.objects.create(
            workspace=workspace,
            number=number + 1,
            document=new.document,
            digest=new.digest,
            author=actor.name,
            change=", ".join(differences(old, new)) or "reordered the rules",
        )
        workspace.revise()
        if new.observe != old.observe:
            now = timezone.now()
            GateRequest.objects.of(workspace).filter(asked_at__gt=now - RECENT).update(post_at=now)
        record(actor, "policy.save", version.number, digest=version.digest, change=version.change)
    return version.number


def save_policy(actor: Actor, policy: Policy) -> int:
    return change_policy(actor, lambda _: policy)


def save_rule(actor: Actor, document: Json, replacing: str = "") -> int:
    (rule,) = checked_policy({"rules": [document]}).rules

    def change(policy: Policy) -> Policy:
        if not replacing:
            return replace(policy, rules=[*policy.rules, rule])
        if not policy.rule(replacing):
            raise Conflict(f"Someone has removed the rule {replacing}.")
        return replace(policy, rules=[rule if old.name == replacing else old for old in policy.rules])

    return change_policy(actor, change)


def remove_rule(actor: Actor, name: str) -> int:
    def change(policy: Policy) -> Policy:
        if not policy.rule(name):
            raise NotFound(f"The policy has no rule {name}.")
        return replace(policy, rules=[rule for rule in policy.rules if rule.name != name])

    return change_policy(actor, change)


def revise_on_name_change(
    instance: Membership | User, update_fields: frozenset[str] | None = None, **_: object
) -> None:
    """Makes stale the verdicts that depend on a member's names: on who is independent, or whose approval counts."""
    if update_fields and update_fields.isdisjoint({"username", "email", "aliases"}):
        return
    members = instance.memberships.select_related("workspace") if isinstance(instance, User) else [instance]
    for member in members:
        workspace = member.workspace
        by_them = Q(sign_offs__reviewer=member.user_id) | Q(exceptions__author=member.user_id)
        imported = Q(sign_offs=None, state=Review.State.APPROVED)
        signed = Review.objects.of(workspace).filter(by_them | imported)
        signs_elsewhere = TrustedKey.objects.of(workspace).filter(purposes__contains=[Purpose.SIGN_OFF])
        signs_elsewhere = signs_elsewhere.exclude(purposes__contains=[Purpose.PORTAL])
        with writing(workspace):
            if signs_elsewhere.exists() or reads(current_policy(workspace)[1].rules, "independent_reviewers"):
                workspace.revise()
            elif subjects := set(signed.values_list("subject", flat=True)):
                revise(workspace, subjects=subjects)
