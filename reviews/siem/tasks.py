"""Sending the feed to webhooks, signed as Standard Webhooks says. A cursor moves only once a batch is acknowledged."""

import base64
import hmac
import time

import httpx
import msgspec
from django.utils import timezone

from apeportal.errors import Unavailable
from apeportal.jobs.routines import hand_off
from apeportal.notices.actions import next_attempt
from apeportal.storage import secrets
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json, sha256
from reviews.siem.feed import Cursor, events_after
from reviews.siem.models import Webhook

EVENTS_IN_A_BATCH = 200
TIMEOUT = 15.0
# Then the scheduler starts it again, so that a long backlog keeps no thread for good.
LONGEST_RUN = 60


def _post(client: httpx.Client, webhook: Webhook, events: list[Json]) -> None:
    body = msgspec.json.encode(events)
    message_id, now = f"msg_{sha256(body)[:32]}", str(int(time.time()))
    signature = hmac.digest(secrets.reveal(webhook.key), f"{message_id}.{now}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    if webhook.authorization:
        headers["Authorization"] = secrets.reveal(webhook.authorization).decode()
    try:
        # The answer's body is not read: it could be endless.
        with client.stream("POST", secrets.reveal(webhook.address).decode(), content=body, headers=headers) as answer:
            if not answer.is_success:
                raise Unavailable(f"{webhook.host} answered {answer.status_code}.")
    except httpx.TimeoutException:
        raise Unavailable(f"{webhook.host} gave no answer in {TIMEOUT:g} seconds.") from None
    except httpx.HTTPError:
        raise Unavailable(f"{webhook.host} could not be reached, or its certificate is not trusted.") from None


def deliver_to(workspace: Workspace, webhook_id: int) -> None:
    row = Webhook.objects.of(workspace).filter(pk=webhook_id)
    deadline = time.monotonic() + LONGEST_RUN
    while time.monotonic() < deadline and (webhook := row.filter(due_at__lte=timezone.now()).first()):
        events, cursor = events_after(workspace, Cursor.read(webhook.cursor), EVENTS_IN_A_BATCH)
        if not events:
            return
        try:
            with httpx.Client(timeout=TIMEOUT) as client:
                _post(client, webhook, events)
        except Unavailable as failure:
            attempts = webhook.attempts + 1
            row.update(error=str(failure), attempts=attempts, due_at=next_attempt(attempts))
        else:
            row.update(cursor=str(cursor), error="", attempts=0, delivered_at=timezone.now())


def deliver(workspace: Workspace) -> None:
    for webhook in Webhook.objects.of(workspace).filter(due_at__lte=timezone.now()):
        hand_off(deliver_to, webhook)
