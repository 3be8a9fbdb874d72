"""Choose the model that judges prose policies. No log leaves the portal until one is set."""

import argparse
from datetime import date

from apeportal.commandline import Answer, subcommands
from apeportal.errors import Unavailable
from evidence.formats.values import Json
from reviews.assessments.actions import MONTHLY_TOKENS, evaluator_of, remove_evaluator, set_evaluator, try_again
from reviews.assessments.options import add_endpoint_options, endpoint_of
from reviews.assessments.tasks import assess_due, usage


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    setting = action(set_up, "set")
    add_endpoint_options(setting, required=True)
    setting.add_argument(
        "--monthly-tokens", type=int, default=MONTHLY_TOKENS, metavar="N", help="the spending cap; default: %(default)s"
    )
    setting.add_argument(
        "--since", type=date.fromisoformat, metavar="YYYY-MM-DD", help="also send the logs received from that day on"
    )
    action(show)
    action(work, "run").add_argument("--again", action="store_true", help="also ask where there was no valid answer")
    action(remove)


def set_up(args: argparse.Namespace) -> Answer:
    """Send new logs to this evaluator, with secrets and personal data masked."""
    set_evaluator(args.actor, endpoint_of(args), args.monthly_tokens, args.since)
    return show(args)


def show(args: argparse.Namespace) -> Answer:
    """Say which evaluator is set, what it has cost this month, and what waits for it."""
    evaluator = evaluator_of(args.actor.workspace)
    data: Json = {"kind": evaluator.kind, "model": evaluator.model, "address": evaluator.endpoint.address}
    data |= usage(args.actor.workspace) | {"monthly_tokens": evaluator.monthly_tokens, "trouble": evaluator.trouble}
    data |= {"since": evaluator.since, "sends_personal_data": evaluator.sends_personal_data}
    lines = [
        "{model} ({kind}) at {address}",
        "It reads logs received since {since:%Y-%m-%d %H:%M} UTC." if evaluator.since else "It reads every log.",
        "Personal data goes to it unmasked." if evaluator.sends_personal_data else "Personal data is masked.",
        "{tokens:,} of {monthly_tokens:,} tokens this month.",
        "{waiting:,} waiting. {trouble}",
    ]
    return Answer("\n".join(lines).format_map(data).strip(), data)


def work(args: argparse.Namespace) -> Answer:
    """Judge what the gate has queued. `up` does this by itself."""
    if args.again:
        try_again(args.actor)
    assess_due(args.actor.workspace, wait=True)
    answer = show(args)
    if answer.data["trouble"]:
        raise Unavailable(f"{answer.data['trouble']} {answer.data['waiting']:,} waiting; --again tries now.")
    return answer


def remove(args: argparse.Namespace) -> Answer:
    """Stop sending logs out."""
    remove_evaluator(args.actor)
    return Answer("Removed. No log leaves the portal.")
