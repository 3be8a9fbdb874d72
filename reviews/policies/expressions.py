"""CEL: checking an expression when it is saved, and running it."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from apeportal.errors import Invalid
from evidence.formats.components import Component, Kind, fold
from evidence.formats.dsse import IN_TOTO
from evidence.formats.patterns import like
from evidence.formats.statements import APE, STATEMENT_V1, read_claims
from evidence.formats.values import Json, canonical
from reviews.policies.builtin_rules import from_provider
from reviews.policies.case import Attested, Case, CitedLog
from reviews.policies.facts import DocumentFacts, Facts, FindingFact, ProseFact, ReceiptFact
from reviews.policies.inputs import Directory, rule_input
from reviews.policies.signed_decisions import SignedDecision

if TYPE_CHECKING:  # slow to load, and a workspace with no rules needs none of it
    import cel

LONGEST = 2000
BUILT_IN = re.compile(
    r"size|contains|startsWith|endsWith|matches|string|int|uint|double|bytes|timestamp|duration|get[A-Z]\w+|\W.*|_.*"
)
STRINGS_AND_COMMENTS = re.compile(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|//.*')
BOUND = re.compile(r"\.\s*(?:all|exists|exists_one|map|filter)\s*\(\s*(\w+)")
FIELD = re.compile(r"\.\s*([A-Za-z_]\w*)\b(?!\s*\()")
# has(c.key), "key" in c, c.?key and c[?"key"]: these go on quietly where a plain read would fail.
PRESENCE_TEST = r"""(?s)\bhas\s*\(.*\.\s*(?:{0})\s*\)|["'](?:{0})["'].*\bin\b|[.\[]\s*\?"""


def _taking_one_or_many(test: Callable[[str, Iterable[str]], bool]) -> Callable[[str, Any], bool]:
    """One pattern counts as a list of one. Taken letter by letter, its * would match everything."""
    return lambda name, patterns: test(name, [patterns] if isinstance(patterns, str) else patterns)


FUNCTIONS: Json = {
    "like": _taking_one_or_many(like),
    "from_provider": _taking_one_or_many(from_provider),
    "lower": fold,
}


@functools.lru_cache(1000)
def _compiled(expression: str) -> "cel.Program":
    import cel

    return cel.compile(expression)


class Failure(Exception):
    """An expression gave no answer."""


def context_of(rule_input: Json) -> "cel.Context":
    import cel

    return cel.Context(rule_input, FUNCTIONS)


def matches(expression: str, context: "cel.Context", params: Json) -> list[Json] | None:
    """Runs an expression. None if it does not fire, or else the entries that it objects to, which may be none."""
    try:
        context.add_variable("params", params)
        answer = _compiled(expression).execute(context)
    except (KeyboardInterrupt, SystemExit):
        raise
    except KeyError as error:
        raise Failure(f"There is no field {error}. Test for an optional one with has().") from None
    except BaseException as error:  # a panic in the Rust library is no Exception
        raise Failure(str(error)[:300]) from None
    if isinstance(answer, bool):
        return [] if answer else None
    if isinstance(answer, list) and all(isinstance(entry, str | dict) for entry in answer):
        return [entry if isinstance(entry, dict) else {"name": entry} for entry in answer] or None
    raise Failure("It must give true or false, or a list of names or of entries of the input.")


def may_test_for(expression: str, fields: Iterable[str]) -> bool:
    """Whether the expression could test for the presence of one of these fields. It errs towards yes."""
    return bool(re.search(PRESENCE_TEST.format("|".join(fields)), expression))


# An example in which every field of the input occurs. Expressions are checked against it, and the rule's page shows it.
DIGEST = "0" * 64
EXAMPLE_FACTS = Facts(
    findings=[FindingFact(DIGEST, "example", event=0, serious=True)],
    documents=DocumentFacts(read=["AGENTS.md"], unread=["SECURITY.md"]),
    prose=[ProseFact(DIGEST, "example", "aligned", score=0.1)],
    receipts=[
        ReceiptFact("example", DIGEST, "PROCESS_ATTESTED", "", ["example"], metered=True, drift=0.1, verified=True)
    ],
)


def _example_statement(process_type: str, result: str) -> Attested:
    predicate = {
        "processType": process_type,
        "result": result,
        "owner": "owner@example.com",
        "reviewers": ["reviewer@example.com"],
        "startTimestamp": "2026-01-01T00:00:00Z",
        "endTimestamp": "2026-01-01T00:10:00Z",
        "contextArtifacts": [{"uri": "AGENTS.md", "digest": {"sha256": DIGEST}}],
        "custom": {"requirements": ["FIN-1"], "violations": ["example"]},
    }
    payload = canonical({"_type": STATEMENT_V1, "predicateType": APE, "predicate": predicate})
    return Attested(DIGEST, read_claims(IN_TOTO, payload), ["collector"], [DIGEST])


def example_input() -> Json:
    numbers = list(range(len(Kind)))
    summary = {"format": "ape", "events": 9, "tool_calls": 1, "tokens": 100}
    case = Case("0" * 40, repository="git.example.com/shop/orders", facts=EXAMPLE_FACTS)
    case.statements = [
        _example_statement("code-development", "COMPLETED"),
        _example_statement("code-review", "APPROVED"),
    ]
    case.log_statements = [_example_statement("session-alignment", "ALIGNED")]
    case.logs = [CitedLog(0, DIGEST, "present", 0, True, False, numbers, numbers, summary)]
    directory = Directory({number: Component(kind, "example", "1.0") for number, kind in enumerate(Kind)})
    return rule_input(case, directory, [SignedDecision(DIGEST, {}, True, True)])


def _field_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, entry in value.items():
            yield name
            yield from _field_names(entry)
    elif isinstance(value, list):
        for entry in value:
            yield from _field_names(entry)


def check(expression: str, params: Json) -> None:
    """Refuses an expression that does not parse, uses an unknown name, or fails on the example.

    This CEL has no type checker, and a branch that the example does not reach could hide a misspelt name.
    """
    if len(expression) > LONGEST:
        raise Invalid(f"The expression is over the limit of {LONGEST:,} characters.")
    try:
        program = _compiled(expression)
    except ValueError as error:
        raise Invalid(f"The expression is not CEL: {str(error).partition('<input>:')[2][:300] or error}") from None
    example = example_input() | {"params": params}
    code = STRINGS_AND_COMMENTS.sub("", expression)
    fields = set() if "predicate" in code else set(FIELD.findall(code))  # a predicate can hold any field
    unknown = {
        "variable": set(program.variables()) - set(example) - set(BOUND.findall(code)),
        "function": {name for name in program.functions() if name not in FUNCTIONS and not BUILT_IN.fullmatch(name)},
        "field": fields - set(_field_names(example)),
    }
    for kind, names in unknown.items():
        if names:
            raise Invalid(f"The expression uses the {kind} {min(names)!r}, which does not exist.")
    try:
        matches(expression, context_of(example), params)
    except Failure as failure:
        raise Invalid(f"The expression fails on an example: {failure}") from None
