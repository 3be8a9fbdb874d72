"""Adding and removing the webhooks that get the feed."""

import base64
import os
import re

from django.utils import timezone

from apeportal.core.urls import read_receiver_url
from apeportal.errors import Conflict, Invalid
from apeportal.storage import secrets
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from reviews.siem import feed
from reviews.siem.models import Webhook

LONGEST_NAME = 100
LONGEST_SETTING = 2000


def add_webhook(actor: Actor, name: str, url: str, authorization: str = "", from_start: bool = False) -> str:
    """Returns the secret with which the receiver checks signatures. It cannot be shown again."""
    actor.require(Role.ADMIN)
    name, url, authorization = name.strip(), url.strip(), authorization.strip()
    if not 0 < len(name) <= LONGEST_NAME:
        raise Invalid(f"A webhook needs a name, of up to {LONGEST_NAME} characters.")
    if max(len(url), len(authorization)) > LONGEST_SETTING:
        raise Invalid(f"A webhook's address and its authorization each have up to {LONGEST_SETTING:,} characters.")
    if re.search(r"[^ -~]", authorization):
        raise Invalid("The authorization has a character that no header can carry.")
    host = read_receiver_url(url, "webhook").host
    cursor = feed.Cursor() if from_start else feed.present(actor.workspace)
    key = os.urandom(32)
    with actor.acting(Role.ADMIN):
        if Webhook.objects.of(actor.workspace).filter(name=name).exists():
            raise Conflict(f"Another webhook is named {name!r}.")
        Webhook.objects.create(
            workspace=actor.workspace,
            name=name,
            host=host,
            address=secrets.conceal(url.encode()),
            key=secrets.conceal(key),
            authorization=secrets.conceal(authorization.encode()) if authorization else None,
            cursor=str(cursor),
        )
        record(actor, "webhook.add", name, host=host, from_start=from_start)
    return f"whsec_{base64.b64encode(key).decode()}"


def remove_webhook(actor: Actor, name: str) -> None:
    with actor.acting(Role.ADMIN):
        Webhook.objects.of(actor.workspace).find(name=name).delete()
        record(actor, "webhook.remove", name)


def retry_webhook(actor: Actor, name: str) -> None:
    """Ends the wait after a failure."""
    with actor.acting(Role.ADMIN):
        webhook = Webhook.objects.of(actor.workspace).find(name=name)
        Webhook.objects.filter(pk=webhook.pk).update(due_at=timezone.now(), attempts=0)
        record(actor, "webhook.retry", name)
