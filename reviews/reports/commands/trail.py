"""Export the audit trail, or sign a checkpoint of it."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer, subcommands
from apeportal.errors import Invalid
from apeportal.trail.exports import FORMATS, export_trail
from apeportal.trail.filters import TrailFilter
from evidence.records.models import Envelope
from reviews.reports.checkpoints import accept_break, sign_checkpoint


def export(args: argparse.Namespace) -> Answer:
    """Write the entries as .csv, .xlsx or .jsonl."""
    if (suffix := args.out.suffix[1:].lower()) not in FORMATS:
        raise Invalid(f"--out must end in one of: {', '.join(FORMATS)}.")
    filters = TrailFilter({name: getattr(args, name) for name in TrailFilter.base_filters})
    chunks = export_trail(args.actor, filters, suffix)
    with args.out.open("wb") as file:
        file.writelines(chunks)
    return Answer(f"Wrote {args.out}.", {"out": str(args.out)})


def _signed(args: argparse.Namespace, envelope: Envelope) -> Answer:
    if args.out:
        args.out.write_bytes(envelope.body)
    sequence = envelope.statement.claims.predicate["sequence"]
    text = f"Signed checkpoint {envelope.digest}, which covers entry {sequence:,}."
    return Answer(text, {"evidence": envelope.digest, "sequence": sequence})


def checkpoint(args: argparse.Namespace) -> Answer:
    """Sign the trail as it stands. Registries connected with --write get it at their next sync."""
    return _signed(args, sign_checkpoint(args.actor))


def accept(args: argparse.Namespace) -> Answer:
    """After restoring an older backup, sign for the loss of the entries that later checkpoints cover."""
    return _signed(args, accept_break(args.actor, args.reason))


def configure(parser: argparse.ArgumentParser) -> None:
    add = subcommands(parser)
    exporting, signing, accepting = add(export), add(checkpoint), add(accept, "accept-break")
    exporting.add_argument("--out", type=Path, required=True, metavar="FILE", help="its ending sets the format")
    exporting.add_argument("--who", metavar="NAME", help="only this user's entries")
    exporting.add_argument("--action", help="only this action, such as hold.place, or all of one kind, such as hold")
    exporting.add_argument("--target", help="only entries about this digest, id or name")
    exporting.add_argument("--from", dest="since", metavar="YYYY-MM-DD", help="the first UTC day")
    exporting.add_argument("--to", dest="until", metavar="YYYY-MM-DD", help="the last UTC day")
    accepting.add_argument("--reason", required=True, help="why entries were lost; it is signed")
    for action in (signing, accepting):
        action.add_argument("--out", type=Path, metavar="FILE", help="also write the checkpoint here")
