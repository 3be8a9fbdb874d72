"""A workspace's policy: its rules and the desk's settings, as one checked value."""

import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta
from msgspec.structs import replace

from apeportal.core.text import UNSTORABLE
from apeportal.errors import Invalid, TooLarge
from evidence.formats.patterns import in_scope, read_patterns
from evidence.formats.values import Json, canonical, sha256
from reviews.policies import expressions
from reviews.policies.builtin_rules import READY, ReadyRule, expression_of
from reviews.policies.fixed_checks import RESERVED_NAMES
from reviews.policies.reasons import Effect, Severity

NAME = re.compile("[a-z0-9][a-z0-9-]{0,59}")
LARGEST = 512 * 2**10
MOST_RULES = 200
MOST_REVIEWERS = 5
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
        """Covers only what decides whether and how it fires, so a new remedy or a wider scope voids no approval."""
        return sha256(canonical([self.name, self.expression, self.params, self.effect, self.reviewers]))

    def covers(self, repository: str) -> bool:
        return in_scope(repository, self.repositories)


def reads(rules: Iterable[Rule], field: str) -> bool:
    """Whether any of these rules may read this field of the input. It errs towards yes."""
    return any(field in rule.expression for rule in rules)


class DueHours(msgspec.Struct, forbid_unknown_fields=True):
    high: Hours = 4
    normal: Hours = 24
    low: Hours = 72


class Policy(msgspec.Struct, forbid_unknown_fields=True):
    rules: Annotated[list[Rule], Meta(max_length=MOST_RULES)]
    observe: list[Sentence] = []
    require_passkeys: bool = False
    # The logins of those who can make an emergency exception. With none, the admins can.
    exceptions_by: list[Sentence] = []
    due_hours: DueHours = msgspec.field(default_factory=DueHours)

    @property
    def document(self) -> Json:
        document = msgspec.json.decode(msgspec.json.encode(self))
        if not self.exceptions_by:  # so that a policy keeps the digest under which it was saved
            del document["exceptions_by"]
        return document

    @property
    def digest(self) -> str:
        return sha256(canonical(self.document))

    def observes(self, repository: str) -> bool:
        return bool(self.observe) and in_scope(repository, self.observe)

    def rule(self, name: str) -> Rule | None:
        return next((rule for rule in self.rules if rule.name == name), None)


# For saying in an admin's words what msgspec refused.
TYPES = {
    "int": "a whole number",
    "str": "text",
    "bool": "true or false",
    "array": "a list, such as [one, two]",
    "object": "a set of `name: value` lines",
}
REWORDINGS = (
    (r"Expected `int` <= (\d+)", r"can be \1 at most"),
    (r"Expected `int` >= (\d+)", r"must be at least \1"),
    (r"Expected `str` of length <= (\d+)", r"can have \1 characters at most"),
    (r"Expected `array` of length <= (\d+)", r"can have \1 entries at most"),
    (r"Expected `array` of length >= 1", "needs at least one entry"),
    (r"Object contains unknown field `(.*)`", r"has no setting named '\1'"),
    (r"Object missing required field `(.*)`", r"needs the setting '\1'"),
    (r"Invalid enum value (.*)", r"cannot be \1"),
)
CHOICES = {"effect": "block, escalate or alert", "severity": "high, normal or low"}


def _place(path: str) -> list[str]:
    """`$.rules[0].effect` as `rule 1` and `effect`."""
    steps = []
    for name, number in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        if name:
            steps.append(name)
        elif steps == ["rules"]:
            steps = [f"rule {int(number) + 1}"]
        else:
            steps.append(f"entry {int(number) + 1}")
    return steps


def _problem(reason: str) -> str:
    for wording, plain in REWORDINGS:
        if found := re.fullmatch(wording, reason, re.DOTALL):
            return found.expand(plain)
    expected = re.match(r"Expected `(\w+)", reason)
    return f"must be {TYPES[expected[1]]}" if expected and expected[1] in TYPES else "is not valid"


def in_plain_words(error: msgspec.ValidationError, what: str) -> str:
    """The error as a sentence. `what` names the value that was being read, such as `The policy`."""
    reason, _, path = str(error).partition(" - at `$")
    place = _place(path)
    sentence = f"{what}: {', '.join(place)} {_problem(reason)}." if place else f"{what} {_problem(reason)}."
    return f"{sentence} It is {CHOICES[place[-1]]}." if place and place[-1] in CHOICES else sentence


def _convert(value: Any, shape: Any, what: str) -> Any:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(in_plain_words(error, what)) from None


def _params(given: Json, ready: ReadyRule) -> Json:
    if unknown := given.keys() - {parameter.name for parameter in ready.parameters}:
        raise Invalid(f"It has no parameter {min(unknown)!r}.")
    params = {}
    for parameter in ready.parameters:
        value = given.get(parameter.name, parameter.default)
        if value is None:
            raise Invalid(f"It needs the parameter {parameter.name!r}.")
        value = _convert(value, parameter.shape, f"The parameter {parameter.name!r}")
        params[parameter.name] = sorted(set(map(parameter.spell, value))) if isinstance(value, list) else value
    return params


def _checked_rule(rule: Rule) -> Rule:
    """Validates a rule, and fills in what it leaves to its ready rule."""
    if not NAME.fullmatch(rule.name):
        raise Invalid("Its name must be up to 60 lower-case letters, digits and hyphens.")
    if rule.name in RESERVED_NAMES:
        raise Invalid("A fixed check, a finding or another of the portal's own reasons has that name. Choose another.")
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
    """Validates a policy's document, fills in every default, and gives every name one spelling.

    Rules among `stored` are left as they are, so that a fault in one does not keep another from being mended.
    """
    policy = _convert(document, Policy, "The policy")
    rules: dict[str, Rule] = {}
    for rule in policy.rules:
        try:
            if rule.name in rules:
                raise Invalid("Another rule has that name.")
            rules[rule.name] = rule if rule in stored else _checked_rule(rule)
        except Invalid as error:
            raise Invalid(f"Rule {rule.name[:60]!r}: {error}") from None
    logins = sorted({login.strip().lower() for login in policy.exceptions_by} - {""})
    return replace(policy, rules=list(rules.values()), observe=read_patterns(policy.observe), exceptions_by=logins)


def _value(node: yaml.Node, seen: set[int]) -> Any:
    """A YAML node as plain values.

    Scalars stay text until their field is known: to YAML, a digest can be a number and a tool `no` is false.
    """
    line = node.start_mark.line + 1
    if id(node) in seen:
        raise Invalid(f"Line {line}: a policy takes no YAML aliases. Write the value out.")
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        return [_value(entry, seen) for entry in node.value]
    if isinstance(node, yaml.MappingNode):
        entries = {}
        for key, entry in node.value:
            if (name := str(_value(key, seen))) in entries:
                raise Invalid(f"Line {key.start_mark.line + 1}: {name!r} is given twice.")
            entries[name] = _value(entry, seen)
        entries |= {name: str(entries[name]).lower() for name in ("effect", "severity") if name in entries}
        return {name: value for name, value in entries.items() if value != ""}
    if UNSTORABLE.search(node.value):
        raise Invalid(f"Line {line} holds a character that is not text.")
    return node.value


def read_policy(data: bytes) -> Policy:
    if len(data) > LARGEST:
        raise TooLarge(f"The policy is over the limit of {LARGEST >> 10} KB.")
    try:
        root = yaml.compose(data, yaml.BaseLoader)
        if root is None:
            raise Invalid("The file is empty. A policy without rules says `rules: []`.")
        return checked_policy(_value(root, set()))
    except (yaml.YAMLError, RecursionError) as error:
        raise Invalid(f"The file is not YAML: {error}") from None


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def write_policy(policy: Policy) -> str:
    return yaml.dump(policy.document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
