"""Set retention rules, and delete the logs that have expired."""

import argparse

from apeportal.commandline import Answer, subcommands
from apeportal.errors import Unavailable
from apeportal.jobs.models import Job
from evidence.formats.values import Json
from reviews.retention.actions import abandon_change, confirm_change, draft_rule, preview_change
from reviews.retention.expiry import start_sweep
from reviews.retention.models import Rule
from reviews.retention.vacuum import rewrite_tables


def _result(job_id: int | None) -> Json:
    if (job := Job.objects.get(pk=job_id or 0)).state != Job.State.DONE:
        raise Unavailable(job.error or f"The job was {job.state}.")
    return job.result


def _previewed(args: argparse.Namespace, rule: Rule) -> Answer:
    found = _result(rule.preview_id)
    text = "Logs that the next sweep would delete: {logs}, with {copies} registry copies."
    text += " Within 30 days: {soon} more. Kept by holds and requests: {held}."
    (confirm_change if args.confirm else abandon_change)(args.actor, rule)
    outcome = f"Rule {rule.pk} is {rule.state}." if args.confirm else "Nothing has changed. Add --confirm to go ahead."
    return Answer(f"{text.format(**found)}\n{outcome}", found | {"id": rule.pk, "confirmed": args.confirm})


def add(args: argparse.Namespace) -> Answer:
    """Show what a new rule would delete and, with --confirm, put it in force."""
    return _previewed(args, draft_rule(args.actor, args.months, args.repository, args.process_type, args.remove_copies))


def end(args: argparse.Namespace) -> Answer:
    """Show what the other rules would delete without this one and, with --confirm, end it."""
    rule = Rule.objects.of(args.actor.workspace).filter(state__in=Rule.IN_FORCE).find(pk=args.rule)
    preview_change(args.actor, rule)
    return _previewed(args, rule)


def _describe(rule: Rule) -> str:
    copies = "removes registry copies" if rule.removes_copies else "leaves registry copies"
    return f"{rule.pk}  {rule.months} months  {rule.repository or '*'}  {rule.process_type or '*'}  {copies}"


def list_rules(args: argparse.Namespace) -> Answer:
    """List the rules in force."""
    in_force = Rule.objects.of(args.actor.workspace).filter(state__in=Rule.IN_FORCE).order_by("pk")
    rules = list(in_force.values("id", "months", "repository", "process_type", "removes_copies"))
    lines = [_describe(rule) for rule in in_force]
    return Answer("\n".join(lines) or "There is no rule, so nothing expires.", {"rules": rules})


def sweep(args: argparse.Namespace) -> Answer:
    """Delete the logs that have expired now, without waiting for the hourly sweep."""
    found = _result(start_sweep(args.actor).pk)
    return Answer(f"Expired: {found['expired']}.", found)


def rewrite(args: argparse.Namespace) -> Answer:
    """Rewrite the large tables in which an erasure blanked a name. Pages and the gate wait meanwhile."""
    tables = rewrite_tables()
    return Answer(f"Rewritten: {', '.join(tables)}." if tables else "No table needs it.", {"tables": tables})


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    adding, ending = action(add), action(end)
    adding.add_argument("--months", type=int, required=True, help="calendar months, six or more")
    adding.add_argument("--repository", default="", help="a name, in which * stands for any text; default: any")
    adding.add_argument("--process-type", default="", help="such as code-development; default: any")
    adding.add_argument("--remove-copies", action="store_true", help="also in registries connected with --erase")
    ending.add_argument("rule", type=int, metavar="ID", help="as `retention list` prints it")
    for changing in (adding, ending):
        changing.add_argument("--confirm", action="store_true", help="make the change")
    action(list_rules, "list")
    action(sweep)
    action(rewrite)
