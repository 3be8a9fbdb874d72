"""Register the AI systems that reports are about."""

import argparse

from apeportal.commandline import Answer, subcommands
from reviews.reports.models import System
from reviews.reports.systems import FIELDS, described, remove_system, save_system, system_named

LISTS = {
    "overseer": ("overseers", "the login or e-mail address of a person who oversees it"),
    "repository": ("repositories", "a repository that it works in; * stands for any text"),
    "agent": ("agents", "an agent or harness, as evidence names it"),
    "process-type": ("process_types", "a type of process, such as code-development"),
}


def _save(args: argparse.Namespace, system: System | None) -> Answer:
    given = {name: value for name in FIELDS if (value := getattr(args, name, None)) is not None}
    system = save_system(args.actor, system, **given)
    return Answer(f"Saved the AI system {system}.", {"id": system.pk} | described(system))


def add(args: argparse.Namespace) -> Answer:
    """Register a system. A process belongs to it if it matches each of the repositories, agents and types given."""
    return _save(args, None)


def change(args: argparse.Namespace) -> Answer:
    """Replace the given fields of a system."""
    return _save(args, system_named(args.actor.workspace, args.name))


def remove(args: argparse.Namespace) -> Answer:
    """Remove a system and its schedules. Its reports stay."""
    remove_system(args.actor, system_named(args.actor.workspace, args.name))
    return Answer(f"Removed the AI system {args.name}.")


def show(args: argparse.Namespace) -> Answer:
    """List the systems."""
    systems = System.objects.of(args.actor.workspace).order_by("name")
    lines = [f"{system}: {system.get_role_display()}. {system.get_risk_display()}." for system in systems]
    return Answer("\n".join(lines) or "No AI system is registered.", {"systems": [described(s) for s in systems]})


def configure(parser: argparse.ArgumentParser) -> None:
    action = subcommands(parser)
    for new, saving in ((True, action(add)), (False, action(change))):
        saving.add_argument("name", help="the system's name")
        saving.add_argument("--purpose", required=new, help="what it is intended to do")
        saving.add_argument("--role", choices=System.Role.values, required=new, help="your organisation's role")
        saving.add_argument(
            "--risk", choices=System.Risk.values, default=System.Risk.UNDECIDED if new else None, help="its risk class"
        )
        for option, (name, what) in LISTS.items():
            saving.add_argument(
                f"--{option}", dest=name, action="append", metavar="NAME", help=f"{what}; can be repeated"
            )
    action(remove).add_argument("name", help="the system's name")
    action(show, "list")
