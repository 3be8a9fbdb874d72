"""Export the AI Act log report, or a bundle for a subject, an incident or a sample, as a signed zip."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from apeportal.commandline import Answer, subcommands
from apeportal.errors import Invalid, Unavailable
from reviews.reports import actions
from reviews.reports.commit_lists import DATE_ORDERS, LARGEST_LIST
from reviews.reports.models import Export
from reviews.reports.systems import system_named
from reviews.retention.inputs import read_day


def _saved(args: argparse.Namespace, start: Callable[..., Export]) -> Answer:
    """The file appears whole or not at all."""
    if args.out.is_dir() or not args.out.parent.is_dir():
        raise Invalid(f"--out must name a file in a folder that exists, and {args.out} does not.")
    with tempfile.NamedTemporaryFile(dir=args.out.parent, prefix=".report-") as draft:
        export = start(recipient=args.recipient, with_logs=args.with_logs)
        if export.job and not export.pieces:
            raise Unavailable(export.job.error or "The export was cancelled.")
        draft.writelines(actions.hand_out(args.actor, export))
        draft.flush()
        Path(draft.name).replace(args.out)
        Path(draft.name).touch()  # for the context to remove
    totals = export.totals
    lines = [
        f"{export.get_kind_display()}: {export.scope}",
        f"Processes: {totals['processes']:,}. Sessions: {totals['sessions']:,}. Changes: {totals['changes']:,}.",
        *(f"  {'Gap: ' if point['serious'] else 'Note:'} {point['text']}" for point in export.attention),
        f"Wrote {args.out}. `apeportal trust export` prints the key that verifies it.",
    ]
    return Answer("\n".join(lines), actions.summary(export) | {"out": str(args.out)})


def _period(args: argparse.Namespace, sample_size: int | None = None, seed: str = "") -> Answer:
    commit_list = None
    if args.commits:
        with args.commits.open("rb") as file:
            commit_list = file.read(LARGEST_LIST + 1)
    start = partial(
        actions.export_period,
        args.actor,
        args.first_day,
        args.last_day,
        system=system_named(args.actor.workspace, args.system) if args.system is not None else None,
        commit_list=commit_list,
        date_order=args.date_order,
        date_column=args.date_column,
        sample_size=sample_size,
        seed=seed,
    )
    return _saved(args, start)


def ai_act(args: argparse.Namespace) -> Answer:
    """The log report, for processes that ended in a period."""
    return _period(args)


def sample(args: argparse.Namespace) -> Answer:
    """A seeded random sample of a period's changes, with their evidence."""
    return _period(args, args.size, args.seed)


def subject(args: argparse.Namespace) -> Answer:
    """All the evidence about one commit or case."""
    return _saved(args, partial(actions.export_subject, args.actor, args.digest))


def incident(args: argparse.Namespace) -> Answer:
    """All the evidence about what one incident reaches."""
    return _saved(args, partial(actions.export_incident, args.actor, args.id))


def configure(parser: argparse.ArgumentParser) -> None:
    add = subcommands(parser)
    whole, some, one, hit = add(ai_act, "ai-act"), add(sample), add(subject), add(incident)
    one.add_argument("digest", metavar="DIGEST", help="the full commit id or other digest")
    hit.add_argument("id", type=int, metavar="ID", help="the incident's number")
    some.add_argument("--size", type=int, default=25, help="how many changes to draw; default: 25")
    some.add_argument("--seed", default="", help="the same seed draws the same sample; default: random")
    for action in (whole, some):
        action.add_argument(
            "--from", dest="first_day", type=read_day, required=True, metavar="DATE", help="the first UTC day"
        )
        action.add_argument(
            "--to", dest="last_day", type=read_day, required=True, metavar="DATE", help="the last UTC day"
        )
        action.add_argument("--system", metavar="NAME", help="an AI system; default: the whole workspace")
        action.add_argument("--commits", type=Path, metavar="FILE", help="an independent list: git log, CSV or XLSX")
        action.add_argument("--date-order", choices=DATE_ORDERS, default="", help="of dates such as 03/04/2026 in it")
        action.add_argument("--date-column", default="", metavar="HEADING", help="if it has several columns of dates")
    for action in (whole, some, one, hit):
        action.add_argument("--out", type=Path, required=True, metavar="FILE.zip", help="where to write the zip")
        action.add_argument("--recipient", default="", help="who it is for; the trail records this")
        action.add_argument(
            "--with-logs", action="store_true", help="include the logs that are stored and not restricted"
        )
