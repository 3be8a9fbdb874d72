"""The command `webhook`."""

import os

import click

from apeportal.commandline import CommandResult, Group, pass_actor
from apeportal.workspaces.actors import Actor
from reviews.siem.actions import add_webhook, remove_webhook
from reviews.siem.models import Webhook


@click.group(cls=Group)
def webhook() -> None:
    """Send verdicts, findings, sign-offs, incidents and the trail to a SIEM, as OCSF."""


@webhook.command("add")
@click.argument("name", help="What to call it.")
@click.argument("url", help="https, or http on loopback. An Authorization header comes from $APEPORTAL_WEBHOOK_AUTH.")
@click.option("--from-start", is_flag=True, help="Also send everything that has happened so far.")
@pass_actor
def webhook_add(actor: Actor, name: str, url: str, from_start: bool) -> CommandResult:
    """Add a receiver, and print the secret with which it checks signatures. `up` does the sending."""
    secret = add_webhook(actor, name, url, os.environ.get("APEPORTAL_WEBHOOK_AUTH", ""), from_start)
    return CommandResult(secret, {"secret": secret})


@webhook.command("remove")
@click.argument("name", help="The webhook's name.")
@pass_actor
def webhook_remove(actor: Actor, name: str) -> CommandResult:
    """Stop sending to a receiver."""
    remove_webhook(actor, name)
    return CommandResult(f"Removed {name}.")


@webhook.command("list")
@pass_actor
def webhook_list(actor: Actor) -> CommandResult:
    """List the receivers, each with its last delivery or its error."""
    rows = list(Webhook.objects.of(actor.workspace).order_by("name").values("name", "host", "delivered_at", "error"))
    lines = [f"{row['name']}\t{row['host']}\t{row['error'] or row['delivered_at'] or 'nothing sent'}" for row in rows]
    return CommandResult("\n".join(lines) or "There is no webhook.", {"webhooks": rows})
