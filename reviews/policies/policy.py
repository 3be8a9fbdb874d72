"""A workspace's policy: its rules and the desk's settings, as one checked value."""

import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from apeportal.errors import Invalid
from evidence.formats.repositories import in_scope, read_patterns
from evidence.formats.values import Json, canonical, sha256
from reviews.policies import expressions
from reviews.policies.case import Effect, Severity
from reviews.policies.integrity import FIXED_RULES
from reviews.policies.messages import in_plain_words
from reviews.policies.ready import READY, Ready, expression_of

NAME = re.compile("[a-z0-9][a-z0-9-]{0,59}")
MOST_RULES, MOST_REVIEWERS = 200, 5
MOST_HOURS = 24 * 365
Sentence = Annotated[str, Meta(max_length=500)]
Hours = Annotated[int, Meta(ge=1, le=MOST_HOURS)]


class Rule(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    # Either the name of a ready rule, or an expression.
    ready: str = ""
    when: str = ""
    params: dict[str, Any] = {}
    effect: Effect | None = None
    message: Sentence = ""
    remedy: Sentence = ""
    repositories: list[Sentence] = []
    process_types: list[Sentence] = []
    reviewers: Annotated[int, Meta(ge=1, le=MOST_REVIEWERS)] = 1
    severity: Severity = Severity.NORMAL
    enabled: bool = True

    @property
    def expression(self) -> str:
        return expression_of(self.ready, self.params) if self.ready else self.when

    @property
    def digest(self) -> str:
        """Of what decides whether and how it fires. Rewording its remedy, or widening its scope, voids no approval."""
        return sha256(canonical([self.name, self.expression, self.params, self.effect, self.reviewers]))

    def covers(self, repository: str) -> bool:
        return in_scope(repository, self.repositories)


def reads(rules: Iterable[Rule], field: str) -> bool:
    return any(field in rule.expression for rule in rules)


class DueHours(msgspec.Struct, forbid_unknown_fields=True):
    high: Hours = 4
    normal: Hours = 24
    low: Hours = 72


class Policy(msgspec.Struct, forbid_unknown_fields=True):
    rules: Annotated[list[Rule], Meta(max_length=MOST_RULES)]
    observe: list[Sentence] = []
    require_passkeys: bool = False
    due_hours: DueHours = msgspec.field(default_factory=DueHours)

    @property
    def document(self) -> Json:
        return msgspec.json.decode(msgspec.json.encode(self))

    @property
    def digest(self) -> str:
        return sha256(canonical(self.document))

    def observes(self, repository: str) -> bool:
        return bool(self.observe) and in_scope(repository, self.observe)

    def rule(self, name: str) -> Rule | None:
        return next((rule for rule in self.rules if rule.name == name), None)


def _convert(value: Any, shape: Any, what: str) -> Any:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(in_plain_words(error, what)) from None


def _params(given: Json, ready: Ready) -> Json:
    if unknown := given.keys() - {parameter.name for parameter in ready.parameters}:
        raise Invalid(f"It has no parameter {min(unknown)!r}.")
    params = {}
    for parameter in ready.parameters:
        if (value := given.get(parameter.name, parameter.default)) is None:
            raise Invalid(f"It needs the parameter {parameter.name!r}.")
        value = _convert(value, parameter.shape, f"The parameter {parameter.name!r}")
        params[parameter.name] = sorted(set(map(parameter.spell, value))) if isinstance(value, list) else value
    return params


def _completed(rule: Rule) -> Rule:
    if not NAME.fullmatch(rule.name) or rule.name in FIXED_RULES:
        raise Invalid("Its name must be up to 60 lower-case letters, digits and hyphens, and not a fixed check's.")
    if bool(rule.ready) == bool(rule.when.strip()):
        raise Invalid("It needs either `when`, an expression, or `ready`, the name of a ready rule.")
    if rule.ready:
        if (ready := READY.get(rule.ready)) is None:
            raise Invalid(f"There is no ready rule {rule.ready!r}. There are: {', '.join(READY)}.")
        rule = replace(
            rule,
            params=_params(rule.params, ready),
            effect=rule.effect or ready.effect,
            message=rule.message or ready.message,
            remedy=rule.remedy or ready.remedy,
        )
    elif rule.params:
        raise Invalid("Only a ready rule takes `params`.")
    if not rule.effect or not rule.message.strip():
        raise Invalid("It needs an effect (block, escalate or alert) and a message.")
    if rule.reviewers > 1 and rule.effect != Effect.ESCALATE:
        raise Invalid("Only a rule that escalates can ask for several reviewers.")
    expressions.check(rule.expression, rule.params)
    process_types = [name.strip().lower() for name in rule.process_types]
    return replace(
        rule,
        when=rule.when.replace("\r\n", "\n").strip(),
        repositories=read_patterns(rule.repositories),
        process_types=process_types,
    )


def checked_policy(document: Any, stored: Collection[Rule] = ()) -> Policy:
    """With every default filled in, and every name in one spelling.

    Rules among `stored` are left as they are, so that a fault in one does not keep another from being mended.
    """
    policy = _convert(document, Policy, "The policy")
    rules: dict[str, Rule] = {}
    for rule in policy.rules:
        try:
            if rule.name in rules:
                raise Invalid("Another rule has that name.")
            rules[rule.name] = rule if rule in stored else _completed(rule)
        except Invalid as error:
            raise Invalid(f"Rule {rule.name[:60]!r}: {error}") from None
    return replace(policy, rules=list(rules.values()), observe=read_patterns(policy.observe))
