"""The commands `hold` and `retention`."""

import getpass
import sys
from datetime import date

import click

from apeportal.accounts.actions import member_named
from apeportal.commandline import CommandResult, Day, Group, pass_actor, read_password
from apeportal.errors import Invalid, Unavailable
from apeportal.jobs.models import Job
from apeportal.workspaces.actors import Actor
from evidence.formats.values import Json
from reviews.retention.actions import (
    RulePreview,
    abandon_change,
    confirm_change,
    draft_rule,
    place_hold,
    preview_change,
    release_hold,
)
from reviews.retention.expiry import start_sweep
from reviews.retention.holds import active_holds
from reviews.retention.models import Hold, Rule
from reviews.retention.vacuum import rewrite_tables


@click.group(cls=Group)
def hold() -> None:
    """Keep logs from deletion."""


reason_option = click.option("--reason", required=True, help="It is kept encrypted, outside the database.")


@hold.command("add")
@click.option("--log", "logs", multiple=True, metavar="DIGEST", help="A log's sha256. Repeats.")
@click.option(
    "--subject",
    "subjects",
    multiple=True,
    metavar="DIGEST",
    help="A commit id or other digest, whose sessions are held. Repeats.",
)
@click.option(
    "--repository",
    "repositories",
    multiple=True,
    metavar="PATTERN",
    help="A repository with its host, in which * stands for any text. Repeats.",
)
@click.option("--from", "first", type=Day(), help="The first UTC day of a period to hold.")
@click.option("--to", "last", type=Day(), help="The period's last day.")
@click.option("--due", type=Day(), help="The day by which a regulator or court must be answered.")
@reason_option
@pass_actor
def hold_add(
    actor: Actor,
    logs: tuple[str, ...],
    subjects: tuple[str, ...],
    repositories: tuple[str, ...],
    first: date | None,
    last: date | None,
    due: date | None,
    reason: str,
) -> CommandResult:
    """Place a hold. It covers whole sessions, and logs that arrive later."""
    placed = place_hold(actor, reason, list(logs), list(subjects), list(repositories), first, last, due)
    return CommandResult(f"Hold {placed.pk} is in force.", {"id": placed.pk})


@hold.command("release")
@click.argument("hold_id", type=int, metavar="ID", help="As `hold list` prints it.")
@click.option("--user", required=True, metavar="NAME", help="The auditor or officer who releases it.")
@click.option("--password-stdin", is_flag=True, help="Read their password from standard input.")
@reason_option
@pass_actor
def hold_release(operator: Actor, hold_id: int, user: str, password_stdin: bool, reason: str) -> CommandResult:
    """End a hold, as an auditor or a compliance officer who gives their password."""
    chosen = Hold.objects.of(operator.workspace).find(pk=hold_id)
    actor = member_named(operator.workspace, user).actor("command")
    if password_stdin:
        password = read_password()
    elif sys.stdin.isatty():
        password = getpass.getpass(f"Password of {actor.name}: ")
    else:
        raise Invalid("There is no terminal to ask for the password. Give it with --password-stdin.")
    release_hold(actor, chosen, reason, password)
    return CommandResult(f"Hold {hold_id} is released.", {"id": hold_id})


@hold.command("list")
@pass_actor
def hold_list(actor: Actor) -> CommandResult:
    """List the holds in force."""
    rows = [{"id": one.pk, "reason": one.reason.text} for one in active_holds(actor.workspace)]
    lines = [f"{row['id']}  {row['reason']}" for row in rows]
    return CommandResult("\n".join(lines) or "There is no hold.", {"holds": rows})


@click.group(cls=Group)
def retention() -> None:
    """Set retention rules, and delete the logs that have expired."""


confirm_option = click.option("--confirm", is_flag=True, help="Make the change. Without it, nothing changes.")


def _job_result(job_id: int | None) -> Json:
    job = Job.objects.get(pk=job_id or 0)
    if job.state != Job.State.DONE:
        raise Unavailable(job.error or f"The job was {job.state}.")
    return job.result


def _confirm_or_abandon(actor: Actor, rule: Rule, confirm: bool) -> CommandResult:
    """Ends a change whose preview has run, and reports the preview."""
    result = _job_result(rule.preview_id)
    preview = RulePreview.from_result(result)
    if confirm:
        confirm_change(actor, rule)
        outcome = f"Rule {rule.pk} is {rule.state}."
    else:
        abandon_change(actor, rule)
        outcome = "Nothing has changed. Add --confirm to go ahead."
    text = (
        f"Logs that the next sweep would delete: {preview.logs}, with {preview.copies} registry copies. "
        f"Within 30 days: {preview.soon} more. Kept by holds and requests: {preview.held}.\n{outcome}"
    )
    return CommandResult(text, result | {"id": rule.pk, "confirmed": confirm})


@retention.command("add")
@click.option("--months", type=int, required=True, help="How many calendar months to keep a log: six or more.")
@click.option(
    "--repository", default="", metavar="PATTERN", help="A name, in which * stands for any text. Default: any."
)
@click.option("--process-type", default="", help="Such as code-development. Default: any.")
@click.option("--remove-copies", is_flag=True, help="Also delete them in registries connected with --erase.")
@confirm_option
@pass_actor
def retention_add(
    actor: Actor, months: int, repository: str, process_type: str, remove_copies: bool, confirm: bool
) -> CommandResult:
    """Show what a new rule would delete and, with --confirm, put it in force."""
    return _confirm_or_abandon(actor, draft_rule(actor, months, repository, process_type, remove_copies), confirm)


@retention.command("end")
@click.argument("rule_id", type=int, metavar="ID", help="As `retention list` prints it.")
@confirm_option
@pass_actor
def retention_end(actor: Actor, rule_id: int, confirm: bool) -> CommandResult:
    """Show what the other rules would delete without this one and, with --confirm, end it."""
    rule = Rule.objects.of(actor.workspace).filter(state__in=Rule.IN_FORCE).find(pk=rule_id)
    preview_change(actor, rule)
    return _confirm_or_abandon(actor, rule, confirm)


def _rule_line(rule: Rule) -> str:
    copies = "removes registry copies" if rule.removes_copies else "leaves registry copies"
    return f"{rule.pk}  {rule.months} months  {rule.repository or '*'}  {rule.process_type or '*'}  {copies}"


@retention.command("list")
@pass_actor
def retention_list(actor: Actor) -> CommandResult:
    """List the rules in force."""
    in_force = Rule.objects.of(actor.workspace).filter(state__in=Rule.IN_FORCE).order_by("pk")
    rows = list(in_force.values("id", "months", "repository", "process_type", "removes_copies"))
    lines = [_rule_line(rule) for rule in in_force]
    return CommandResult("\n".join(lines) or "There is no rule, so nothing expires.", {"rules": rows})


@retention.command("sweep")
@pass_actor
def retention_sweep(actor: Actor) -> CommandResult:
    """Delete the logs that have expired now, without waiting for the hourly sweep."""
    result = _job_result(start_sweep(actor).pk)
    return CommandResult(f"Expired: {result['expired']}.", result)


@retention.command("rewrite")
@pass_actor
def retention_rewrite(actor: Actor) -> CommandResult:
    """Rewrite the large tables in which an erasure blanked a name. Pages and the gate wait meanwhile."""
    tables = rewrite_tables()
    return CommandResult(f"Rewritten: {', '.join(tables)}." if tables else "No table needs it.", {"tables": tables})
