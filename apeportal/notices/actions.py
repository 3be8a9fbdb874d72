"""Notices, and the channels that they go to. A notice is stored with the act that caused it, and sent later."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from apeportal.core.retry import backoff
from apeportal.core.text import printable
from apeportal.db.prepared import select
from apeportal.errors import Conflict, Invalid, Unavailable
from apeportal.notices.models import Channel, Notice
from apeportal.storage import secrets
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace

LONGEST_NAME = 100
LONGEST_ADDRESS = 2000


def page_address(workspace: Workspace, path: str) -> str:
    """The full URL of a page. `path` is what `reverse` gave, inside a request or outside one."""
    prefix = f"/w/{workspace.name}/"
    return settings.PUBLIC_URL + prefix + path.removeprefix(prefix).lstrip("/")


def next_attempt(attempts: int) -> datetime:
    """When to send again, after this many failed attempts."""
    return timezone.now() + timedelta(seconds=backoff(attempts, first=10, longest=3600))


def notify(workspace: Workspace, topic: str, title: str, body: str, path: str, people: Collection[str] = ()) -> None:
    """Stores a notice for each channel that takes this `Topic`. Call it inside the act's transaction.

    `people` are the e-mail addresses of those concerned. A notice leaves the portal for good, so give it no log text
    and no search term.
    """
    body = printable(f"{body}\n{page_address(workspace, path)}".strip())
    title = " ".join(printable(title).split())
    notices = []
    for channel in select(Channel, "WHERE workspace_id = %s", [workspace.pk]):
        if channel.topics and topic not in channel.topics:
            continue
        recipients = sorted(set(people) - {""}) if channel.personal else [""]
        for recipient in recipients:
            notices.append(Notice(workspace=workspace, channel=channel, recipient=recipient, title=title, body=body))
    Notice.objects.bulk_create(notices)


def service_at(address: str, recipient: str = "") -> Any:
    """Apprise's plugin for the address, or None. With a recipient, it mails that person and nobody else."""
    import apprise  # slow to load

    apprise.logger.disabled = True  # its warnings can quote the address
    options = apprise.plugins.url_to_dict(address)
    if options is None:
        return None
    if recipient:
        options |= {"targets": [recipient], "cc": None, "bcc": None}
    asset = apprise.AppriseAsset(app_id="apeportal", app_desc="apeportal")
    service = apprise.Apprise.instantiate(options.copy(), asset=asset)
    if service is not None and service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        # Left to itself, the service would cut or refuse a long message.
        return apprise.Apprise.instantiate(options | {"overflow": "split"}, asset=asset)
    return service


def send(channel: Channel, title: str, body: str, recipient: str = "") -> bool:
    """Sends one message now, and notes on the channel how that went."""
    import apprise

    service = service_at(secrets.reveal(channel.address).decode(), recipient)
    # Only Apprise itself, not its plugin, escapes text for a service that takes HTML, and catches the plugin's errors.
    sent = bool(service and apprise.Apprise(service).notify(title=title, body=body, body_format="text"))
    row = Channel.objects.filter(pk=channel.pk)
    if sent:
        row.update(error="", delivered_at=timezone.now())
    else:
        row.update(error=f"{channel.service} could not be reached, or refused the message.")
    return sent


def add_channel(actor: Actor, name: str, address: str, topics: Iterable[str] = (), personal: bool = False) -> Channel:
    actor.require(Role.ADMIN)
    if not 0 < len(name) <= LONGEST_NAME:
        raise Invalid(f"A channel needs a name, of up to {LONGEST_NAME} characters.")
    if len(address) > LONGEST_ADDRESS:
        raise Invalid(f"A channel's address has up to {LONGEST_ADDRESS:,} characters.")
    if (service := service_at(address)) is None:
        raise Invalid("That is not an Apprise address, such as mailtos://user:password@example.com or slack://…")
    if personal and not address.lower().startswith("mailto"):
        raise Invalid("Only a mailto:// or mailtos:// address can reach the people concerned.")
    with actor.acting(Role.ADMIN):
        if Channel.objects.of(actor.workspace).filter(name=name).exists():
            raise Conflict(f"Another channel is named {name!r}.")
        channel = Channel.objects.create(
            workspace=actor.workspace,
            name=name,
            service=str(service.service_name),
            address=secrets.conceal(address.encode()),
            topics=list(topics),
            personal=personal,
        )
        record(actor, "channel.add", name, service=channel.service, topics=channel.topics)
    return channel


def remove_channel(actor: Actor, channel: Channel) -> None:
    with actor.acting(Role.ADMIN):
        channel.delete()
        record(actor, "channel.remove", channel.name)


def try_channel(actor: Actor, channel: Channel) -> None:
    actor.require(Role.ADMIN)
    recipient = actor.person.email if channel.personal else ""
    if not send(channel, "A test from apeportal", f"Notices of workspace {actor.workspace} arrive here.", recipient):
        raise Unavailable(f"{channel.name} could not be reached, or refused the message. Check its address.")
