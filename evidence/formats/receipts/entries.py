"""What a chain's entries say, and what the orchestrator says that it asked for."""

import secrets
from typing import Annotated, Any, Self

import msgspec

from evidence.formats.statements import Claims, portal_predicate
from evidence.formats.values import Json, canonical, items, mapping, sha256, text

LONGEST_CHAIN = 10_000
DEFAULT_TOLERANCE = 0.2

Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
DigestOrEmpty = Annotated[str, msgspec.Meta(pattern=r"^([0-9a-fA-F]{64})?\Z")]
Label = Annotated[str, msgspec.Meta(pattern=r"^[^\x00-\x1f]{1,100}\Z")]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]
Expected = Annotated[float, msgspec.Meta(ge=1e-9, le=1e18)]


def assignment_of(task: str, nonce: str) -> str:
    """The subject of every entry in a chain, by which its entries are found."""
    return sha256(canonical({"nonce": nonce, "task": task}))


class Link(msgspec.Struct, frozen=True):
    """An entry's place. `previous` is the sha256 of the payload before it, and the assignment for the first."""

    task: Digest
    nonce: Label
    index: int
    previous: Digest

    @property
    def assignment(self) -> str:
        return assignment_of(self.task, self.nonce)


class Entry(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    link: Link
    at: str


class Step(Entry):
    name: Label
    input_digest: Digest
    output_digest: Digest


class SafetyCheck(Entry):
    name: Label
    passed: bool
    checked_digest: Digest


class Resources(Entry):
    used: dict[Label, Amount]


class Final(Entry):
    """The last entry of a chain. Its link binds the task, the nonce and the chain's head to the result."""

    result_digest: Digest


PREDICATE_TYPES: dict[type[Entry], str] = {
    Step: portal_predicate("receipt-step"),
    SafetyCheck: portal_predicate("receipt-safety-check"),
    Resources: portal_predicate("receipt-resources"),
    Final: portal_predicate("receipt-result"),
}
SHAPES = {predicate_type: shape for shape, predicate_type in PREDICATE_TYPES.items()}


def entry_in(claims: Claims) -> Entry | None:
    """The chain entry in a statement. None unless it is well formed and about its own assignment."""
    try:
        entry = msgspec.convert(claims.predicate, SHAPES[claims.predicate_type])
    except (KeyError, ValueError):
        return None
    return entry if [subject.sha256 for subject in claims.subjects] == [entry.link.assignment] else None


class Delegation(msgspec.Struct, rename="camel", omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """One item of `custom.delegations` in the orchestrator's evidence. What is left empty is not checked."""

    # The subagent's session id, or its log's sha256.
    session: Annotated[str, msgspec.Meta(max_length=300)] = ""
    task: DigestOrEmpty = ""
    nonce: Annotated[str, msgspec.Meta(max_length=100)] = ""
    # The digest of the result that the orchestrator received and used.
    result: DigestOrEmpty = ""
    safety_checks: list[Label] = []
    resources: dict[Label, Expected] = {}
    tolerance: Amount = DEFAULT_TOLERANCE
    # The orchestrator watched the work itself, so receipts are optional.
    observable: bool = False
    # Fingerprints of the key that must sign the chain, and of the one that must sign its resource receipt.
    subagent_key: DigestOrEmpty = ""
    meter_key: DigestOrEmpty = ""

    def __post_init__(self) -> None:
        for name in ("task", "result", "subagent_key", "meter_key"):
            setattr(self, name, getattr(self, name).lower())

    @classmethod
    def of(cls, task: bytes, **terms: Any) -> Self:
        """A delegation of this task.

        With a fresh nonce. Give the subagent `task` and `nonce`, and make a new one for each attempt.
        """
        return cls(task=sha256(task), nonce=secrets.token_hex(16), **terms)

    def answered(self, result: bytes) -> Self:
        return msgspec.structs.replace(self, result=sha256(result))

    @property
    def assignment(self) -> str:
        return assignment_of(self.task, self.nonce)

    @property
    def unstated(self) -> list[str]:
        return [name for name in ("task", "nonce", "result") if not getattr(self, name)]

    def as_json(self) -> Json:
        return msgspec.to_builtins(self)


class Unreadable(msgspec.Struct):
    """An item of `custom.delegations` that is no delegation."""

    session: str
    cause: str


def read_delegation(item: Any) -> Delegation | Unreadable:
    try:
        return msgspec.convert(item, Delegation)
    except ValueError as error:
        return Unreadable(text(mapping(item).get("session"))[:300], str(error)[:200])


def delegations_in(claims: Claims) -> list[Delegation | Unreadable]:
    return [read_delegation(item) for item in items(claims.custom.get("delegations"))]
