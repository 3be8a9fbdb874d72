"""How `apeportal verify` recognises each kind of file, checks it, and words the result."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from apeportal.commandline import NO, YES, CommandResult
from apeportal.errors import Invalid, Refusal
from evidence.formats.dsse import parse_envelope
from evidence.formats.json_records import LARGEST_FILE, read_records
from evidence.formats.keys import PublicKey
from evidence.formats.logs.testigo import Packet, is_packet
from evidence.formats.receipts.entries import Delegation, Unreadable, read_delegation
from evidence.formats.receipts.verifying import delegation_for, judge, judge_attested, read_chain
from evidence.formats.statements import read_claims
from evidence.formats.values import Json, mapping, sha256
from evidence.offline.envelopes import SignerCheck, check_envelopes, signed_by_keys

MOST_PROBLEMS_PRINTED = 50
# Room for several entries, so that a chain whose first one is damaged is still judged as a chain.
CHAIN_OPENING = 2**16

# Each key under the name of its file.
Keys = dict[str, PublicKey]


def read_keys(paths: Iterable[Path]) -> Keys:
    keys = {}
    for path in paths:
        try:
            keys[str(path)] = PublicKey.from_pem(path.read_bytes())
        except Invalid as error:
            raise Invalid(f"{path}: {error}") from None
    return keys


def verify_envelopes(path: Path, signed_by: SignerCheck) -> CommandResult:
    """A file of several envelopes verifies only if each one does."""
    checks = check_envelopes(path.read_bytes(), signed_by)
    lines = []
    for check in checks:
        lines.append(f"{'Verified' if check['verified'] else 'NOT verified'}. {check['reason']}")
        for digests in check.get("subjects", []):
            lines.append(f"  {check['kind']} evidence about {next(iter(digests.values()))}")
        if "sign_off" in check:
            lines.append(f"  {check['sign_off']['summary']}")
        lines += [f"  Note: {note}" for note in check.get("notes", [])]
    verified = all(check["verified"] for check in checks)
    return CommandResult("\n".join(lines), {"verified": verified, "envelopes": checks}, YES if verified else NO)


def signed_by_identity(root_file: Path, issuer: str, repository: str, **terms: str) -> SignerCheck:
    from evidence.formats import identities, keyless  # other files need not wait for X.509 to load

    identity = identities.read_identity(issuer, repository, **terms)
    roots = keyless.read_roots(root_file.read_bytes())
    return lambda envelope: [str(keyless.verify_bundle(envelope, roots, identity))]


def is_bundle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK" or path.suffix.lower() == ".zip"


def verify_bundle(path: Path, keys: Keys) -> CommandResult:
    """An exported zip: a signed manifest, and exactly the files that it lists."""
    from evidence.offline.bundles import check_bundle  # other files need not wait for zipfile to load

    found = check_bundle(path, keys)
    if problems := found["problems"]:
        lines = ["NOT verified.", *problems[:MOST_PROBLEMS_PRINTED]]
        if len(problems) > MOST_PROBLEMS_PRINTED:
            lines.append(f"and {len(problems) - MOST_PROBLEMS_PRINTED:,} more.")
        return CommandResult("\n  ".join(lines), found, NO)
    about = found["manifest"]
    envelopes = found["envelopes"]
    lines = [
        f"Verified. Signed by {found['signer']}; all {found['files']:,} files are as they were exported.",
        f"{about['title']}: {about['scope']}",
        f"Exported from workspace {about['workspace']['name']} at {about['time']} by {about['exported_by']}.",
        f"Envelopes: {envelopes['given_key']:,} signed by a given key, {envelopes['bundled_key']:,} by another key "
        f"in keys/, {envelopes['unknown_key']:,} by neither.",
        *(f"Of the identity {name}: {count:,}." for name, count in found["identities"].items()),
        "Not checked: whether the statements are true, or whether evidence is missing.",
    ]
    return CommandResult("\n  ".join(lines), found, YES)


@dataclass(frozen=True)
class ExpectedChain:
    """What a receipt chain must show. Each field is an option of `verify`."""

    result: Path | None = None
    # Either the orchestrator's evidence gives the terms,
    delegation: Path | None = None
    orchestrator_key: Path | None = None
    session: str = ""
    # or the user states them.
    task: str | None = None
    nonce: str | None = None
    safety_checks: tuple[str, ...] = ()
    resources: tuple[tuple[str, float], ...] = ()
    tolerance: float | None = None

    @property
    def stated_terms(self) -> Json:
        terms = {
            "task": self.task,
            "nonce": self.nonce,
            "safetyChecks": list(self.safety_checks) or None,
            "resources": dict(self.resources) or None,
            "tolerance": self.tolerance,
        }
        return {name: value for name, value in terms.items() if value is not None}


NOTHING_EXPECTED = ExpectedChain()


def _signed_delegation(evidence: Path, expected: ExpectedChain) -> Delegation | Unreadable:
    if not expected.orchestrator_key or expected.stated_terms:
        raise Refusal("--delegation takes --orchestrator-key, and states the task, nonce, checks and resources itself.")
    envelope = parse_envelope(evidence.read_bytes())
    if not envelope.signers({"orchestrator": PublicKey.from_pem(expected.orchestrator_key.read_bytes())}):
        raise Invalid("The orchestrator's key did not sign that evidence.")
    delegation = delegation_for(read_claims(envelope.payload_type, envelope.payload), expected.session)
    result = expected.result
    if result and isinstance(delegation, Delegation) and delegation.result != sha256(result.read_bytes()):
        raise Invalid("That result is not the one that the orchestrator's evidence records.")
    return delegation


def _stated_delegation(expected: ExpectedChain) -> Delegation:
    if expected.orchestrator_key or expected.session:
        raise Refusal("--orchestrator-key and --session go with --delegation.")
    terms = expected.stated_terms
    if expected.result:
        terms["result"] = sha256(expected.result.read_bytes())
    if "" in terms.values():
        raise Refusal("--task and --nonce cannot be empty.")
    delegation = read_delegation(terms)
    if isinstance(delegation, Unreadable):
        raise Refusal(f"An option is wrong: {delegation.cause}.")
    return delegation


def is_receipt_chain(path: Path) -> bool:
    with path.open("rb") as file:
        opening = file.read(CHAIN_OPENING)
    return b'"payloadType"' in opening and any(receipt.entry for receipt in read_chain(opening, ()))


def verify_receipt_chain(path: Path, keys: Keys, expected: ExpectedChain = NOTHING_EXPECTED) -> CommandResult:
    chain = read_chain(path.read_bytes(), keys.values())
    if expected.delegation:
        judgement = judge_attested(chain, _signed_delegation(expected.delegation, expected))
    else:
        judgement = judge(chain, _stated_delegation(expected))
    status = YES if judgement.verified else NO
    return CommandResult(f"{judgement.verdict}. {judgement.reason}", judgement.as_json(), status)


def is_testigo_packet(path: Path) -> bool:
    if path.stat().st_size > LARGEST_FILE:
        return False
    data = path.read_bytes()
    if b"testigo-proofpack" not in data:
        return False
    records = read_records(data)
    return len(records) == 1 and is_packet(mapping(records[0].value))


def verify_testigo_packet(path: Path, keys: Keys) -> CommandResult:
    """Checks the packet's signature, and the hash chain inside it."""
    packet = Packet.open(read_records(path.read_bytes())[0].value)
    signers = packet.envelope.signers(keys)
    problems = list(packet.problems())
    if not signers:
        problems.insert(0, "None of the given keys signed it.")
    counts = {"entries": len(packet.entries), "redacted": packet.redacted, "left_out": packet.stubs}
    lines = [
        f"NOT verified. {' '.join(problems)}" if problems else f"Verified. Signed by {', '.join(signers)}.",
        "  A Testigo packet of {entries} entries: {redacted} redacted, {left_out} left out.".format(**counts),
    ]
    if "timestamp" in packet.document:
        lines.append("  Its RFC 3161 timestamp was not checked.")
    data = {"verified": not problems, "signers": signers, "problems": problems} | counts
    return CommandResult("\n".join(lines), data, NO if problems else YES)


class Verifier(NamedTuple):
    recognises: Callable[[Path], bool]
    verify: Callable[[Path, Keys], CommandResult]


# Tried in this order. A file that none of them recognises is read as envelopes.
VERIFIERS = (
    Verifier(is_bundle, verify_bundle),
    Verifier(is_receipt_chain, verify_receipt_chain),
    Verifier(is_testigo_packet, verify_testigo_packet),
)


def verify_file(path: Path, keys: Keys, expected: ExpectedChain) -> CommandResult:
    # Whatever the file looks like, or another kind of file would pass with those expectations unchecked.
    if expected != NOTHING_EXPECTED:
        return verify_receipt_chain(path, keys, expected)
    for verifier in VERIFIERS:
        if verifier.recognises(path):
            return verifier.verify(path, keys)
    return verify_envelopes(path, partial(signed_by_keys, keys))
