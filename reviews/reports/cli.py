"""The commands `report`, `system` and `trail`."""

import tempfile
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import click

from apeportal.commandline import CommandResult, Day, Decorator, Group, combine, pass_actor
from apeportal.errors import Invalid, Unavailable
from apeportal.trail.exports import FORMATS, export_trail
from apeportal.trail.filters import TrailFilter
from apeportal.workspaces.actors import Actor
from evidence.records.models import Envelope
from reviews.reports import actions
from reviews.reports.checkpoints import accept_break, sign_checkpoint
from reviews.reports.commit_lists import DATE_ORDERS, LARGEST_LIST
from reviews.reports.models import Export, System
from reviews.reports.serializers import ReportSerializer, SystemSerializer
from reviews.reports.systems import described, remove_system, save_system, system_named


@click.group(cls=Group)
def report() -> None:
    """Export the AI Act log report, or a bundle for a commit, an incident or a sample, as a signed zip."""


output_options = combine(
    click.option("--out", type=Path, required=True, metavar="FILE.zip", help="Where to write the zip."),
    click.option("--recipient", default="", help="Who it is for. This goes on the first page and in the trail."),
    click.option("--with-logs", is_flag=True, help="Add the logs. Deleted and restricted logs are never added."),
)
period_options = combine(
    click.option("--from", "first_day", type=Day(), required=True, help="The first UTC day."),
    click.option("--to", "last_day", type=Day(), required=True, help="The last UTC day, which is included."),
    click.option("--system", "system_name", metavar="NAME", help="One AI system. Default: the whole workspace."),
    click.option(
        "--commits",
        type=Path,
        metavar="FILE",
        help="An independent list to check the evidence against: git log, CSV or XLSX.",
    ),
    click.option("--date-order", type=click.Choice(DATE_ORDERS), help="How that list writes dates such as 03/04/2026."),
    click.option(
        "--date-column", default="", metavar="HEADING", help="Which column of dates, if that list has several."
    ),
)


def _write_zip(
    actor: Actor, make_export: Callable[..., Export], out: Path, recipient: str, with_logs: bool
) -> CommandResult:
    """Makes the export and writes it to `out`, where it appears whole or not at all."""
    if out.is_dir() or not out.parent.is_dir():
        raise Invalid(f"--out must name a file in a folder that exists, and {out} does not.")
    with tempfile.NamedTemporaryFile(dir=out.parent, prefix=".report-") as draft:
        export = make_export(recipient=recipient, with_logs=with_logs)
        if export.job and not export.pieces:
            raise Unavailable(export.job.error or "The export was cancelled.")
        draft.writelines(actions.hand_out(actor, export))
        draft.flush()
        Path(draft.name).replace(out)
        Path(draft.name).touch()  # for the context to remove
    totals = export.totals
    lines = [
        f"{export.get_kind_display()}: {export.scope}",
        f"Processes: {totals['processes']:,}. Sessions: {totals['sessions']:,}. Commits: {totals['changes']:,}.",
        *(f"  {'Gap: ' if point['serious'] else 'Note:'} {point['text']}" for point in export.attention),
        f"Wrote {out}. `apeportal trust export` prints the key that verifies it.",
    ]
    return CommandResult("\n".join(lines), dict(ReportSerializer(export).data) | {"out": str(out)})


def _report_period(
    actor: Actor,
    first_day: date,
    last_day: date,
    system_name: str | None,
    commits: Path | None,
    date_order: str | None,
    date_column: str,
    out: Path,
    recipient: str,
    with_logs: bool,
    sample_size: int | None = None,
    seed: str = "",
) -> CommandResult:
    commit_list = None
    if commits:
        with commits.open("rb") as file:
            commit_list = file.read(LARGEST_LIST + 1)
    make_export = partial(
        actions.export_period,
        actor,
        first_day,
        last_day,
        system=None if system_name is None else system_named(actor.workspace, system_name),
        commit_list=commit_list,
        date_order=date_order or "",
        date_column=date_column,
        sample_size=sample_size,
        seed=seed,
    )
    return _write_zip(actor, make_export, out, recipient, with_logs)


@report.command("ai-act")
@period_options
@output_options
@pass_actor
def report_ai_act(actor: Actor, **options: Any) -> CommandResult:
    """The log report, for the processes that ended in a period."""
    return _report_period(actor, **options)


@report.command("sample")
@click.option(
    "--size", default=25, show_default=True, help=f"How many changes to draw, up to {actions.LARGEST_SAMPLE:,}."
)
@click.option("--seed", default="", help="The same seed draws the same sample. Default: a random one.")
@period_options
@output_options
@pass_actor
def report_sample(actor: Actor, size: int, seed: str, **options: Any) -> CommandResult:
    """A seeded random sample of a period's changes, with their evidence."""
    return _report_period(actor, sample_size=size, seed=seed, **options)


@report.command("subject")
@click.argument("digest", help="The full commit id or other digest.")
@output_options
@pass_actor
def report_subject(actor: Actor, digest: str, out: Path, recipient: str, with_logs: bool) -> CommandResult:
    """All the evidence about one commit or case."""
    return _write_zip(actor, partial(actions.export_subject, actor, digest), out, recipient, with_logs)


@report.command("incident")
@click.argument("incident_id", type=int, metavar="ID", help="The incident's number.")
@output_options
@pass_actor
def report_incident(actor: Actor, incident_id: int, out: Path, recipient: str, with_logs: bool) -> CommandResult:
    """All the evidence about what one incident reaches."""
    return _write_zip(actor, partial(actions.export_incident, actor, incident_id), out, recipient, with_logs)


@click.group(cls=Group)
def system() -> None:
    """Register the AI systems that reports are about."""


system_argument = click.argument("name", help="The system's name.")


def system_options(*, new: bool) -> Decorator:
    """Each option is named after the field of `System` that it sets."""
    repeated = partial(click.option, multiple=True, metavar="NAME")
    return combine(
        click.option("--purpose", required=new, help="What it is intended to do."),
        click.option("--role", type=click.Choice(System.Role.values), required=new, help="Your organisation's role."),
        click.option(
            "--risk",
            type=click.Choice(System.Risk.values),
            default=System.Risk.UNDECIDED.value if new else None,
            show_default=True,
            help="Its risk class.",
        ),
        repeated("--overseer", "overseers", help="The login or e-mail address of a person who oversees it. Repeats."),
        repeated("--repository", "repositories", help="A repository that it works in; * stands for any text. Repeats."),
        repeated("--agent", "agents", help="An agent or harness, as evidence names it. Repeats."),
        repeated("--process-type", "process_types", help="A type of process, such as code-development. Repeats."),
    )


def _save_system(actor: Actor, existing: System | None, options: dict[str, Any]) -> CommandResult:
    given = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
        if value not in (None, ())
    }
    saved = save_system(actor, existing, **given)
    return CommandResult(f"Saved the AI system {saved}.", SystemSerializer(saved).data)


@system.command("add")
@system_argument
@system_options(new=True)
@pass_actor
def system_add(actor: Actor, **options: Any) -> CommandResult:
    """Register a system. A process belongs to it if it matches each of the repositories, agents and types given."""
    return _save_system(actor, None, options)


@system.command("change")
@system_argument
@system_options(new=False)
@pass_actor
def system_change(actor: Actor, **options: Any) -> CommandResult:
    """Replace the given fields of a system."""
    return _save_system(actor, system_named(actor.workspace, options["name"]), options)


@system.command("remove")
@system_argument
@pass_actor
def system_remove(actor: Actor, name: str) -> CommandResult:
    """Remove a system and its schedules. Its reports stay."""
    remove_system(actor, system_named(actor.workspace, name))
    return CommandResult(f"Removed the AI system {name}.")


@system.command("list")
@pass_actor
def system_list(actor: Actor) -> CommandResult:
    """List the systems."""
    systems = System.objects.of(actor.workspace).order_by("name")
    lines = [f"{one}: {one.get_role_display()}. {one.get_risk_display()}." for one in systems]
    data = {"systems": [described(one) for one in systems]}
    return CommandResult("\n".join(lines) or "No AI system is registered.", data)


@click.group(cls=Group)
def trail() -> None:
    """Export the trail, or sign a checkpoint of it."""


@trail.command("export")
@click.option("--out", type=Path, required=True, metavar="FILE", help="Its ending sets the format.")
@click.option("--who", metavar="NAME", help="Only this user's entries.")
@click.option("--action", help="Only this action, such as hold.place, or all of one kind, such as hold.")
@click.option("--target", help="Only entries about this digest, id or name.")
@click.option("--from", "since", metavar="YYYY-MM-DD", help="The first UTC day.")
@click.option("--to", "until", metavar="YYYY-MM-DD", help="The last UTC day.")
@pass_actor
def trail_export(actor: Actor, out: Path, **filters: str | None) -> CommandResult:
    """Write the entries as .csv, .xlsx or .jsonl."""
    suffix = out.suffix[1:].lower()
    if suffix not in FORMATS:
        raise Invalid(f"--out must end in one of: {', '.join(FORMATS)}.")
    chunks = export_trail(actor, TrailFilter(filters), suffix)
    with out.open("wb") as file:
        file.writelines(chunks)
    return CommandResult(f"Wrote {out}.", {"out": str(out)})


checkpoint_out = click.option("--out", type=Path, metavar="FILE", help="Also write the checkpoint here.")


def _checkpoint_result(envelope: Envelope, out: Path | None) -> CommandResult:
    if out:
        out.write_bytes(envelope.body)
    sequence = envelope.statement.claims.predicate["sequence"]
    text = f"Signed checkpoint {envelope.digest}, which covers entry {sequence:,}."
    return CommandResult(text, {"evidence": envelope.digest, "sequence": sequence})


@trail.command("checkpoint")
@checkpoint_out
@pass_actor
def trail_checkpoint(actor: Actor, out: Path | None) -> CommandResult:
    """Sign the trail as it is now. Registries connected with --write get the checkpoint at their next sync."""
    return _checkpoint_result(sign_checkpoint(actor), out)


@trail.command("accept-break")
@click.option("--reason", required=True, help="Why entries were lost. It is signed.")
@checkpoint_out
@pass_actor
def trail_accept_break(actor: Actor, reason: str, out: Path | None) -> CommandResult:
    """After restoring an older backup, sign for the loss of the entries that later checkpoints cover."""
    return _checkpoint_result(accept_break(actor, reason), out)
