"""The orchestrator's side. What is expected comes from the delegation, and never from the chain."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import NamedTuple

from apeportal.errors import Invalid, TooLarge
from evidence.formats.dsse import read_envelope
from evidence.formats.json_records import Record, read_records
from evidence.formats.keys import PublicKey
from evidence.formats.receipts.entries import (
    LONGEST_CHAIN,
    Delegation,
    Entry,
    Final,
    Resources,
    SafetyCheck,
    Step,
    Unreadable,
    delegations_in,
    entry_in,
)
from evidence.formats.statements import Claims, read_claims
from evidence.formats.values import Json, canonical


class Verdict(StrEnum):
    OBSERVABLE = "PROCESS_OBSERVABLE"
    ATTESTED = "PROCESS_ATTESTED"
    NONE = "NO_ATTESTATION"
    INCONSISTENT = "ATTESTATION_INCONSISTENT"


@dataclass
class Judgement:
    verdict: Verdict
    reason: str
    # The rest is filled in only for an attested process.
    safety_checks: list[str] = field(default_factory=list)
    # Whether any resource use was expected, and the widest departure from it: 0.1 is 10%.
    metered: bool = False
    drift: float = 0.0

    @property
    def verified(self) -> bool:
        return self.verdict in (Verdict.OBSERVABLE, Verdict.ATTESTED)

    def as_json(self) -> Json:
        return asdict(self) | {"verdict": str(self.verdict), "verified": self.verified}


class Receipt(NamedTuple):
    """One envelope of a chain: its payload's digest, what it says, and the trusted keys that signed it."""

    digest: str
    entry: Entry | None
    signers: frozenset[str]


class Inconsistent(Exception):
    pass


def chain_records(data: bytes) -> list[Record]:
    """A chain's records, from JSON Lines or from one JSON list."""
    records = read_records(data)
    listed = records[0].value if len(records) == 1 and isinstance(records[0].value, list) else None
    if len(listed or records) > LONGEST_CHAIN:
        raise TooLarge(f"A chain has at most {LONGEST_CHAIN:,} entries.")
    return records if listed is None else [Record(item, canonical(item), 1) for item in listed]


def read_chain(data: bytes, keys: Iterable[PublicKey]) -> list[Receipt]:
    chain = []
    by_fingerprint = {key.fingerprint: key for key in keys}
    for record in chain_records(data):
        try:
            envelope = read_envelope(record)
        except Invalid:
            chain.append(Receipt("", None, frozenset()))
            continue
        entry = entry_in(read_claims(envelope.payload_type, envelope.payload))
        chain.append(Receipt(envelope.statement_digest, entry, frozenset(envelope.signers(by_fingerprint))))
    return chain


def _linked_entries(chain: Sequence[Receipt]) -> list[Entry]:
    entries: list[Entry] = []
    for index, (_, entry, signers) in enumerate(chain):
        if entry is None:
            raise Inconsistent(f"Entry {index} is not a well-formed receipt. A chain holds nothing else.")
        if not signers:
            raise Inconsistent(f"Entry {index} is not signed by a key trusted for receipts, or was altered.")
        if entries and entry.link.assignment != entries[0].link.assignment:
            raise Inconsistent(f"Entry {index} belongs to another task or nonce than the entries before it.")
        if entry.link.index != index:
            raise Inconsistent(f"Entry {entry.link.index} stands at place {index}: one was dropped, added or moved.")
        if entry.link.previous != (chain[index - 1].digest if index else entry.link.assignment):
            raise Inconsistent(f"Entry {index} does not follow from the one before it, which was replaced.")
        if entries and isinstance(entries[-1], Final):
            raise Inconsistent(f"Entry {index} comes after the final signature.")
        entries.append(entry)
    return entries


def _check_signers(chain: Sequence[Receipt], expected: Delegation) -> None:
    own = [receipt.signers for receipt in chain if not isinstance(receipt.entry, Resources)]
    if not (subagent := frozenset.intersection(*own)):
        raise Inconsistent("No one key signed all the steps, the checks and the result.")
    if expected.subagent_key and expected.subagent_key not in subagent:
        raise Inconsistent("The chain is not signed by the key that the orchestrator named for this subagent.")
    metering = [receipt.signers for receipt in chain if isinstance(receipt.entry, Resources)]
    if expected.meter_key and not any(expected.meter_key in signers for signers in metering):
        raise Inconsistent("No resource receipt is signed by the meter that the orchestrator named.")


def _check_assignment(first: Entry, expected: Delegation) -> None:
    if expected.task not in ("", first.link.task):
        raise Inconsistent("The chain was made for another task.")
    if expected.nonce not in ("", first.link.nonce):
        raise Inconsistent("The chain was made under another nonce, so for another request.")


def _passed_checks(entries: Sequence[Entry], expected: Delegation) -> list[str]:
    checks = [entry for entry in entries if isinstance(entry, SafetyCheck)]
    if failed := next((check for check in checks if not check.passed), None):
        raise Inconsistent(f"The safety check {failed.name!r} failed.")
    passed = sorted({check.name for check in checks})
    if skipped := [name for name in expected.safety_checks if name not in passed]:
        raise Inconsistent(f"The safety check {skipped[0]!r} was skipped.")
    return passed


def _drift(entries: Sequence[Entry], expected: Delegation) -> float:
    receipts = [entry.used for entry in entries if isinstance(entry, Resources)]
    if len(receipts) > 1:
        raise Inconsistent("The chain has more than one resource receipt.")
    used = receipts[0] if receipts else {}
    widest = 0.0
    for name, amount in expected.resources.items():
        if name not in used:
            raise Inconsistent(f"No resource receipt accounts for {name!r}.")
        drift = round(abs(used[name] - amount) / amount, 9)  # so that exactly the tolerance is within it
        if drift > expected.tolerance:
            raise Inconsistent(
                f"It used {used[name]:,.10g} of {name!r} where {amount:,.10g} were expected: "
                f"a drift of {drift:.1%}, over the tolerance of {expected.tolerance:.1%}."
            )
        widest = max(widest, drift)
    return widest


def _judge_entries(chain: Sequence[Receipt], expected: Delegation) -> Judgement:
    entries = _linked_entries(chain)
    _check_assignment(entries[0], expected)
    if not isinstance(final := entries[-1], Final):
        _passed_checks(entries, Delegation())  # cutting the end off does not soften a failed check
        return Judgement(Verdict.NONE, "The chain has no final signature that binds a result to its steps.")
    _check_signers(chain, expected)
    if expected.result not in ("", final.result_digest):
        raise Inconsistent("The result is not the one that the chain's final signature binds.")
    passed = _passed_checks(entries, expected)
    drift = _drift(entries, expected)
    if not (steps := sum(isinstance(entry, Step) for entry in entries)):
        return Judgement(Verdict.NONE, "The chain records no step.")
    noun = "step" if steps == 1 else "steps"
    reason = f"An unbroken chain of {steps:,} signed {noun} leads to the result."
    if passed:
        reason += f" Safety checks passed: {', '.join(passed)}."
    if expected.resources:
        reason += f" Resource use is within {drift:.1%} of what was expected."
    if expected.unstated:
        reason += f" Not checked, since none was given: {', '.join(expected.unstated)}."
    return Judgement(Verdict.ATTESTED, reason, passed, bool(expected.resources), drift)


def judge(chain: Sequence[Receipt], expected: Delegation) -> Judgement:
    """The verdict on a delegation's receipts. Those that are there are checked even where none were needed."""
    if not any(receipt.entry for receipt in chain):
        if expected.observable and not chain:
            return Judgement(Verdict.OBSERVABLE, "The orchestrator observed the process itself.")
        return Judgement(Verdict.NONE, "There are no receipts from a trusted key for this task.")
    try:
        return _judge_entries(chain, expected)
    except Inconsistent as inconsistency:
        return Judgement(Verdict.INCONSISTENT, str(inconsistency))


def judge_attested(chain: Sequence[Receipt], delegation: Delegation | Unreadable) -> Judgement:
    """As `judge`, for a delegation in signed evidence, which must state all that a chain is bound to."""
    if isinstance(delegation, Unreadable):
        return Judgement(Verdict.NONE, f"The orchestrator's delegation cannot be read: {delegation.cause}.")
    if delegation.unstated and (chain or not delegation.observable):
        return Judgement(Verdict.NONE, f"The orchestrator's delegation states no {' or '.join(delegation.unstated)}.")
    return judge(chain, delegation)


def verify_chain(data: bytes, keys: Iterable[PublicKey], expected: Delegation) -> Judgement:
    return judge(read_chain(data, keys), expected)


def delegation_for(claims: Claims, session: str = "") -> Delegation | Unreadable:
    """The delegation that this evidence records for a session. With only one, the session need not be named."""
    recorded = delegations_in(claims)
    if len(chosen := [item for item in recorded if session in ("", item.session)]) != 1:
        sessions = ", ".join(repr(item.session) for item in recorded) or "none"
        raise Invalid(f"Name the session of one delegation in the orchestrator's evidence. It records: {sessions}.")
    return chosen[0]
