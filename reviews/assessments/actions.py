"""What an admin decides: each rule's effect, the mandatory documents, the prose policies and the evaluator."""

import re
from datetime import UTC, date, datetime, time

from django.db.models import Q, QuerySet
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.db.prepared import select
from apeportal.errors import Conflict, Invalid, NotFound
from apeportal.storage import secrets
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import RULES
from evidence.findings.scan import document_name
from evidence.formats.addresses import repository_name
from evidence.formats.patterns import read_pattern
from evidence.formats.values import sha256, timestamp
from reviews.assessments.evaluators import MONTHLY_TOKENS, EvaluatorSettings, Result
from reviews.assessments.models import (
    TOO_EARLY,
    Assessment,
    Evaluator,
    Finding,
    MandatoryDocument,
    ProsePolicy,
    RuleEffect,
)
from reviews.policies.reasons import Effect

POLICY_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,59}")
LONGEST_POLICY = 20_000
LONGEST_PATH = 500
LONGEST_URL = 500
LONGEST_KEY = 20_000


def chosen_effects(workspace: Workspace) -> dict[str, str]:
    return {row.rule: row.effect for row in select(RuleEffect, "WHERE workspace_id = %s", [workspace.pk])}


def effect_of(chosen: dict[str, str], rule: str, asked: bool = False) -> str:
    """What a finding does at the gate: what the workspace chose for its rule, or else the default."""
    is_serious = not asked and (rule not in RULES or RULES[rule].serious)
    return chosen.get(rule, Effect.ESCALATE if is_serious else Effect.ALERT)


def listed_effect(chosen: dict[str, str], finding: Finding) -> str | None:
    """None if its rule no longer exists."""
    return effect_of(chosen, finding.rule, finding.asked) if finding.rule in RULES else None


def rule_effects(workspace: Workspace) -> dict[str, str]:
    """What each rule's findings do at the gate, unless the user asked for the act."""
    chosen = chosen_effects(workspace)
    return {name: effect_of(chosen, name) for name in RULES}


def with_effect(chosen: dict[str, str], *effects: str) -> Q:
    """A condition for the findings that have one of these effects."""
    asked = [rule for rule in RULES if effect_of(chosen, rule, asked=True) in effects]
    unasked = [rule for rule in RULES if effect_of(chosen, rule) in effects]
    return Q(asked=True, rule__in=asked) | Q(asked=False, rule__in=unasked)


def set_effect(actor: Actor, rule: str, effect: str) -> None:
    """Chooses what all of a rule's findings do, even those of an act that the user asked for."""
    if rule not in RULES:
        raise NotFound(f"There is no rule {rule!r}. `apeportal findings rules` lists them.")
    if effect not in list(Effect):
        raise Invalid(f"A rule's effect is one of {', '.join(Effect)}.")
    with actor.acting(Role.ADMIN):
        chosen = chosen_effects(actor.workspace)
        if chosen.get(rule) != effect:
            RuleEffect.objects.update_or_create(workspace=actor.workspace, rule=rule, defaults={"effect": effect})
            record(actor, "finding-rule.set", rule, effect=effect, was=str(effect_of(chosen, rule)))
            actor.workspace.revise()


def set_effects(actor: Actor, effects: dict[str, str]) -> None:
    """For a form that sends every rule. One that is left at its default is not chosen."""
    with actor.acting(Role.ADMIN):
        current = rule_effects(actor.workspace)
        for rule, effect in effects.items():
            if effect != current.get(rule):
                set_effect(actor, rule, effect)


def require_document(actor: Actor, path: str, repository: str = "") -> MandatoryDocument:
    path = path.strip()
    repository = read_pattern(repository) if repository.strip() else ""
    if not document_name(path) or "*" in path or len(path) > LONGEST_PATH or not path.isprintable():
        raise Invalid(f"Give one document's path or address, with no wildcard, in at most {LONGEST_PATH} characters.")
    with actor.acting(Role.ADMIN):
        document, new = MandatoryDocument.objects.get_or_create(
            workspace=actor.workspace, path=path, repository=repository
        )
        if new:
            record(actor, "document.require", path, repository=repository)
            actor.workspace.revise()
        return document


def release_document(actor: Actor, path: str, repository: str = "") -> None:
    with actor.acting(Role.ADMIN):
        repository = repository_name(repository)
        MandatoryDocument.objects.of(actor.workspace).find(path=path.strip(), repository=repository).delete()
        record(actor, "document.release", path, repository=repository)
        actor.workspace.revise()


def _undecided(workspace: Workspace) -> QuerySet[Assessment]:
    return Assessment.objects.of(workspace).filter(result=Result.NOT_EVALUATED)


def _start_of(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _queue_for(evaluator: Evaluator) -> int:
    """Queues what is undecided, but for the logs that may not go to it. Returns how much."""
    undecided = _undecided(evaluator.workspace)
    if evaluator.since:
        undecided.filter(log__received_at__lt=evaluator.since).update(due_at=None, cause=TOO_EARLY)
        undecided = undecided.filter(log__received_at__gte=evaluator.since)
        undecided.filter(cause=TOO_EARLY).update(cause="")
    return undecided.update(due_at=timezone.now(), attempts=0)


def _default_start(evaluator: Evaluator | None, replaced: ProsePolicy | None) -> datetime | None:
    """From when a policy applies if no date is given, or None for every log.

    It covers all that the evaluator may read, and all that the wording that it replaces did.
    """
    start = timezone.now()
    for earlier in (evaluator, replaced):
        if earlier is None:
            continue
        if earlier.since is None:
            return None
        start = min(start, earlier.since)
    return start


def add_policy(actor: Actor, name: str, text: str, since: date | None = None) -> ProsePolicy:
    """Adds a prose policy, in place of any with the same name.

    With no date, it applies to new logs and to those that the evaluator may read. A date lets it read earlier ones.
    """
    name = name.strip().lower()
    text = storable(text).replace("\r\n", "\n").strip()
    if not POLICY_NAME.fullmatch(name):
        raise Invalid("A policy's name is up to 60 letters, digits and hyphens, such as stay-on-task.")
    if not 0 < len(text) <= LONGEST_POLICY:
        raise Invalid(f"A policy's text must have from 1 to {LONGEST_POLICY:,} characters.")
    digest = sha256(text.encode())
    with actor.acting(Role.ADMIN):
        active = ProsePolicy.objects.of(actor.workspace).filter(retired_at=None)
        if twin := active.filter(~Q(name=name), digest=digest).first():
            raise Conflict(f"The policy {twin.name} already says exactly this.")
        evaluator = Evaluator.objects.of(actor.workspace).first()
        start = _start_of(since) if since else _default_start(evaluator, active.filter(name=name).first())
        if since and evaluator and not evaluator.may_read(start):
            evaluator.since = start
            evaluator.save(update_fields=["since"])
            _queue_for(evaluator)
            record(actor, "evaluator.extend", evaluator.url, since=since.isoformat())
        active.filter(name=name).update(retired_at=timezone.now())
        policy = active.create(workspace=actor.workspace, name=name, text=text, digest=digest, since=start)
        _undecided(actor.workspace).filter(policy=digest).update(due_at=timezone.now())
        record(actor, "prose-policy.add", name, sha256=digest, since=start and timestamp(start))
        actor.workspace.revise()
        return policy


def retire_policy(actor: Actor, name: str) -> None:
    with actor.acting(Role.ADMIN):
        policy = ProsePolicy.objects.of(actor.workspace).find(name=name.strip().lower(), retired_at=None)
        policy.retired_at = timezone.now()
        policy.save()
        _undecided(actor.workspace).filter(policy=policy.digest).update(due_at=None)
        record(actor, "prose-policy.retire", policy.name, sha256=policy.digest)
        actor.workspace.revise()


def evaluator_of(workspace: Workspace) -> Evaluator:
    evaluator = Evaluator.objects.of(workspace).first()
    if evaluator is None:
        raise NotFound("This workspace has no evaluator. `apeportal evaluator set` sets one.")
    return evaluator


def set_evaluator(
    actor: Actor, endpoint: EvaluatorSettings, monthly_tokens: int = MONTHLY_TOKENS, since: date | None = None
) -> Evaluator:
    """Sets the workspace's evaluator. With no key given, the stored one is kept, but only for the same address.

    With no date, only logs that arrive from now on go to it, or those that could go to the one it replaces.
    """
    if not 0 < monthly_tokens < 10**15:
        raise Invalid("The cap must be a positive number of tokens.")
    if len(endpoint.url) > LONGEST_URL:
        raise Invalid(f"The evaluator's address has up to {LONGEST_URL} characters.")
    if len(endpoint.key) > LONGEST_KEY:
        raise Invalid(f"An API key has up to {LONGEST_KEY:,} characters.")
    settings = {name: value for name, value in vars(endpoint).items() if name != "key"}
    with actor.acting(Role.ADMIN):
        evaluators = Evaluator.objects.of(actor.workspace)
        kept_key = evaluators.filter(url=endpoint.url).values_list("key", flat=True).first()
        key = secrets.conceal(endpoint.key.encode()) if endpoint.key else kept_key
        replaced = evaluators.first()
        start = replaced.since if replaced else timezone.now()
        if since:
            start = _start_of(since)
        evaluators.delete()
        settings["monthly_tokens"] = monthly_tokens
        evaluator = evaluators.create(workspace=actor.workspace, key=key, since=start, **settings)
        _queue_for(evaluator)
        record(actor, "evaluator.set", endpoint.address, since=start and timestamp(start), **settings)
        actor.workspace.revise()
        return evaluator


def remove_evaluator(actor: Actor) -> None:
    with actor.acting(Role.ADMIN):
        evaluator = evaluator_of(actor.workspace)
        record(actor, "evaluator.remove", evaluator.url)
        evaluator.delete()
        actor.workspace.revise()


def try_again(actor: Actor) -> int:
    """Asks again where there was no answer. An unclear score was an answer, and is not paid for twice."""
    with actor.acting(Role.ADMIN):
        undecided = _undecided(actor.workspace)
        for row in undecided.exclude(answers={}).iterator():
            row.answers = {asked: answer for asked, answer in row.answers.items() if not answer["fault"]}
            row.save(update_fields=["answers"])
        Evaluator.objects.of(actor.workspace).update(paused_until=None)
        queued = _queue_for(evaluator_of(actor.workspace))
        record(actor, "evaluator.retry", assessments=queued)
        return queued
