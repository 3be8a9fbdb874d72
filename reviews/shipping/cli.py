from collections.abc import Iterator
from pathlib import Path

import click

from apeportal.commandline import Command, CommandResult, pass_actor
from apeportal.errors import Invalid
from apeportal.workspaces.actors import Actor
from reviews.shipping.actions import export_bill, export_bundle
from reviews.shipping.record import Record, record_of
from reviews.shipping.selectors import find_release


def _lines(record: Record) -> Iterator[str]:
    since = record.judged.contents.since
    yield f"{record.name} ({record.digest}): {record.judged.outcome}"
    yield from (f"  {objection.reason.rule}: {objection.reason.message}" for objection in record.judged.reasons)
    yield f"Commits{f' since {since}' if since else ''}: {len(record.commits):,}."
    if record.lines.share is not None:
        yield f"Agents wrote {record.lines.share:.0%} of the lines added by {record.lines.commits:,} of them."
    for label, group in record.components:
        yield f"{label}: {', '.join(f'{one.name} {one.version}'.strip() for one in group)}"
    yield from (f"{one.decision} by {one.reviewer} on {one.commit[:10]}" for one in record.decisions.values())
    yield from (f"Runs in {one.environment} since {one.since:%Y-%m-%d %H:%M} UTC." for one in record.environments)


@click.command(cls=Command)
@click.argument("name", metavar="RELEASE", help="A tag, a full commit id or an artifact's digest.")
@click.option("--repository", default="", metavar="URL", help="Needed if several repositories have the tag.")
@click.option("--out", type=Path, metavar="FILE", help="Write the signed bundle (.zip) or the CycloneDX (.json).")
@pass_actor
def release(actor: Actor, name: str, repository: str, out: Path | None) -> CommandResult:
    """Show what a release adds to the last tag before it, and who and what was behind that."""
    if out is None:
        record = record_of(actor.workspace, *find_release(actor.workspace, name, repository))
        return CommandResult("\n".join(_lines(record)), record.as_json())
    if out.suffix.lower() == ".zip":
        _, pieces = export_bundle(actor, name, repository)
    elif out.suffix.lower() == ".json":
        _, bill = export_bill(actor, name, repository)
        pieces = iter([bill])
    else:
        raise Invalid("--out ends in .zip for the signed bundle, or in .json for CycloneDX.")
    with out.open("wb") as file:
        file.writelines(pieces)
    return CommandResult(f"Wrote {out}.", {"file": out})
