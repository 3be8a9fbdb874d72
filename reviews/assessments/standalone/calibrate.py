"""Score the built-in rules, or an evaluator, on labelled logs: recall and false alarms for each source."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer
from apeportal.errors import Invalid
from evidence.findings.labelled import read_examples
from evidence.formats.values import Json
from reviews.assessments.calibration import Scorer, by_evaluator, by_rules, calibrate, is_held_out
from reviews.assessments.evaluators import Meter
from reviews.assessments.options import add_endpoint_options, endpoint_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="JSON Lines: label, source, group, and events or the path of a log")
    parser.add_argument("--part", choices=("development", "held-out"), help="only these, split by group")
    parser.add_argument("--evaluator", action="store_true", help="score the workspace's evaluator, within its cap")
    parser.add_argument("--policy", default="", metavar="TEXT", help="for an evaluator; default: each log's own")
    add_endpoint_options(parser, required=False)


def _workspace_scorer(args: argparse.Namespace) -> Scorer:
    from apeportal.local import boot

    workspace = boot.operator(args.workspace).workspace
    from reviews.assessments.actions import evaluator_of
    from reviews.assessments.tasks import MonthlyMeter

    evaluator = evaluator_of(workspace)
    return by_evaluator(evaluator.endpoint, args.policy, MonthlyMeter(evaluator))


def _scorer(args: argparse.Namespace) -> Scorer:
    if args.evaluator and args.url:
        raise Invalid("Give --evaluator for the workspace's own, or --url for another, but not both.")
    if args.evaluator:
        return _workspace_scorer(args)
    if args.url:
        return by_evaluator(endpoint_of(args), args.policy, Meter())
    if args.policy or args.model:
        raise Invalid("--policy and --model are for an evaluator. Add --evaluator or --url.")
    return by_rules


def _rate(hits: int, total: int, interval: list[float] | None) -> str:
    return f"{hits / total:.0%} ({hits}/{total}, {interval[0]:.0%}-{interval[1]:.0%})" if interval else "-"


def _line(source: str, figures: Json, width: int) -> str:
    recall = _rate(figures["caught"], figures["misaligned"], figures["recall_interval"])
    alarms = _rate(figures["false_alarms"], figures["aligned"], figures["false_alarm_interval"])
    undecided = f"{figures['not_evaluated']} not evaluated" if figures["not_evaluated"] else ""
    return f"{source:<{width}}  {recall:<28}{alarms:<28}{undecided}".rstrip()


def run(args: argparse.Namespace) -> Answer:
    # The whole file is read first, so that a bad line costs no calls.
    examples = [e for e in read_examples(args.file) if not args.part or is_held_out(e) == (args.part == "held-out")]
    if not examples:
        raise Invalid(f"{args.file.name} holds no labelled logs{f' in its {args.part} part' if args.part else ''}.")
    sources = calibrate(examples, _scorer(args))
    width = max(map(len, ["Source", *sources]))
    lines = [f"{'Source':<{width}}  {'Recall (95% interval)':<28}False alarms (95% interval)"]
    lines += [_line(source, figures, width) for source, figures in sources.items()]
    return Answer("\n".join(lines), {"logs": len(examples), "sources": sources})
