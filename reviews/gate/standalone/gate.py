"""The verdict on a subject now. Exit status: 0 pass, 1 block, 3 waiting for review."""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from apeportal.commandline import NO, WAITING, YES, Answer, warn
from apeportal.core.retry import retry
from apeportal.errors import Invalid, Unavailable
from evidence.collector.git import commits_in
from evidence.formats.values import Json
from reviews.gate.clients import LocalGate, RemoteGate

STATUSES = {"block": NO, "escalate": WAITING, "pass": YES}  # the worst first
POLL_SECONDS = 2


def configure(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("subject", nargs="?", help="a full commit id, or another digest")
    which.add_argument("--range", metavar="BASE..HEAD", help="every commit of a branch, in this git repository")
    parser.add_argument("--repository", default="", metavar="URL", help="where the subject is to be merged or shipped")
    parser.add_argument("--url", help="ask this portal, and use no database")
    parser.add_argument("--token", help="an API token for --url; default: $APEPORTAL_TOKEN")
    parser.add_argument(
        "--wait", type=float, default=0, metavar="SECONDS", help="how long to wait for a review to be decided"
    )
    parser.add_argument("--input", action="store_true", help="print what rules see, for an outside engine")
    parser.add_argument("--summary", type=Path, metavar="FILE", help="also write a signed SLSA verification summary")


def _commits(span: str) -> list[str]:
    if ".." not in span:
        raise Invalid("A range is BASE..HEAD, such as origin/main..HEAD.")
    return [commit.id for commit in commits_in(span)]


def _worst(answers: list[Json]) -> str:
    return min((answer["verdict"] for answer in answers), key=list(STATUSES).index)


def _settled(ask: Callable[[str], Json], subjects: list[str], seconds: float) -> list[Json]:
    """Asks until nothing waits for review, or the time is up. While waiting, a portal that restarts is asked again."""
    deadline = time.monotonic() + seconds
    announced = False

    def is_undecided(outcome: list[Json] | BaseException) -> bool:
        if not time.monotonic() < deadline:
            return False
        if isinstance(outcome, BaseException):
            return isinstance(outcome, Unavailable)
        return _worst(outcome) == "escalate"

    def pause(_: int, outcome: list[Json] | BaseException) -> float:
        nonlocal announced
        if isinstance(outcome, list) and not announced:
            warn(f"Waiting for review: {' '.join(filter(None, (answer.get('review_url') for answer in outcome)))}")
            announced = True
        return max(0, min(POLL_SECONDS, deadline - time.monotonic()))

    return retry(lambda: [ask(subject) for subject in subjects], when=is_undecided, pause=pause)


def _lines(answer: Json, label: str = "") -> Iterator[str]:
    would = answer.get("would")
    yield label + answer["verdict"] + (f" (observe mode: would {would})" if would not in (None, "pass") else "")
    for reason in answer["reasons"]:
        yield f"  {reason['rule']}: {' '.join(reason['message'].split())}"
        if answer["verdict"] != "pass" and reason.get("remedy"):
            yield f"    {reason['remedy']}"
    if answer.get("approvers"):
        yield f"  Approved by {', '.join(answer['approvers'])}."
    if answer.get("review_url"):
        yield f"  Review: {answer['review_url']}"


def run(args: argparse.Namespace) -> Answer:
    if args.range is not None and (args.input or args.summary):
        raise Invalid("--input and --summary are about one subject, not a range.")
    if args.token is not None and args.url is None:
        raise Invalid("--token is for a remote portal. Give its --url too.")
    subjects = [args.subject] if args.range is None else _commits(args.range)
    gate: LocalGate | RemoteGate
    if args.url is None:
        gate = LocalGate(args.workspace, args.repository)
    else:
        gate = RemoteGate(args.url, args.token or os.environ.get("APEPORTAL_TOKEN", ""), args.repository)
    if args.input:
        seen = gate.input(args.subject)
        return Answer(json.dumps(seen, indent=2), seen)
    answers = _settled(gate.ask, subjects, args.wait)
    verdict = _worst(answers)
    if args.summary:
        args.summary.write_bytes(gate.summary(args.subject))
    if args.range is None:
        return Answer("\n".join(_lines(answers[0])), answers[0], STATUSES[verdict])
    lines = [line for answer in answers for line in _lines(answer, f"{answer['subject'][:10]} ")]
    reasons = [reason | {"subject": answer["subject"]} for answer in answers for reason in answer["reasons"]]
    data = {"verdict": verdict, "reasons": reasons, "review": None, "commits": answers}
    return Answer("\n".join([*lines, verdict]), data, STATUSES[verdict])
