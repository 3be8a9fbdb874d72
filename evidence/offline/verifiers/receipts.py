"""A subagent's receipt chain."""

import argparse
from pathlib import Path

from apeportal.commandline import NO, YES, Answer
from apeportal.errors import Invalid, Refusal
from evidence.formats.dsse import parse_envelope
from evidence.formats.keys import PublicKey
from evidence.formats.receipts.entries import Delegation, Unreadable, read_delegation
from evidence.formats.receipts.verifying import delegation_for, judge, judge_attested, read_chain
from evidence.formats.statements import read_claims
from evidence.formats.values import Json, sha256

# Room for several entries, so that a chain whose first one is damaged is still judged as a chain.
OPENING = 2**16
STATED = ("task", "nonce", "safety_check", "resource", "tolerance")


def _resource(given: str) -> tuple[str, float]:
    name, _, amount = given.rpartition("=")
    try:
        return name, float(amount)
    except ValueError:
        raise argparse.ArgumentTypeError("give a name and a number, such as tokens=5000") from None


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what a receipt chain is expected to show")
    group.add_argument("--delegation", type=Path, metavar="FILE", help="the orchestrator's signed evidence")
    group.add_argument("--orchestrator-key", type=Path, metavar="KEY", help="the PEM public key that signed it")
    group.add_argument("--session", default="", help="which of its delegations, if it has several")
    group.add_argument("--result", type=Path, metavar="FILE", help="the result that the subagent returned")
    group.add_argument(
        "--task", metavar="SHA256", help="the task's digest; this and the options below replace --delegation"
    )
    group.add_argument("--nonce", help="the nonce that the subagent was given")
    group.add_argument("--safety-check", action="append", metavar="NAME", help="a check that must have passed; repeats")
    group.add_argument(
        "--resource",
        action="append",
        type=_resource,
        metavar="NAME=AMOUNT",
        help="expected use, such as tokens=5000; repeats",
    )
    group.add_argument("--tolerance", type=float, help="how far use may differ from that; 0.2, the default, is 20%%")


def asked_for(args: argparse.Namespace) -> bool:
    return any(getattr(args, name) is not None for name in ("delegation", "result", *STATED))


def recognises(path: Path) -> bool:
    with path.open("rb") as file:
        opening = file.read(OPENING)
    return b'"payloadType"' in opening and any(receipt.entry for receipt in read_chain(opening, ()))


def _attested(args: argparse.Namespace) -> Delegation | Unreadable:
    if not args.orchestrator_key or any(getattr(args, name) is not None for name in STATED):
        raise Refusal("--delegation takes --orchestrator-key, and states the task, nonce, checks and resources itself.")
    envelope = parse_envelope(args.delegation.read_bytes())
    if not envelope.signers({"orchestrator": PublicKey.from_pem(args.orchestrator_key.read_bytes())}):
        raise Invalid("The orchestrator's key did not sign that evidence.")
    delegation = delegation_for(read_claims(envelope.payload_type, envelope.payload), args.session)
    if args.result and isinstance(delegation, Delegation) and delegation.result != sha256(args.result.read_bytes()):
        raise Invalid("That result is not the one that the orchestrator's evidence records.")
    return delegation


def _stated(args: argparse.Namespace) -> Delegation:
    terms: Json = {
        "task": args.task,
        "nonce": args.nonce,
        "result": args.result and sha256(args.result.read_bytes()),
        "safetyChecks": args.safety_check,
        "resources": args.resource and dict(args.resource),
        "tolerance": args.tolerance,
    }
    if "" in terms.values():
        raise Refusal("--task and --nonce cannot be empty.")
    delegation = read_delegation({name: value for name, value in terms.items() if value is not None})
    if isinstance(delegation, Unreadable):
        raise Refusal(f"An option is wrong: {delegation.cause}.")
    return delegation


def verify(path: Path, keys: dict[str, PublicKey], args: argparse.Namespace) -> Answer:
    chain = read_chain(path.read_bytes(), keys.values())
    judgement = judge_attested(chain, _attested(args)) if args.delegation else judge(chain, _stated(args))
    return Answer(f"{judgement.verdict}. {judgement.reason}", judgement.as_json(), YES if judgement.verified else NO)
