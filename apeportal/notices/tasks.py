"""Scheduled work: delivering stored notices, and warning of tokens that end."""

from django.db import transaction
from django.db.models import F, QuerySet
from django.urls import reverse
from django.utils import timezone

from apeportal.accounts.actions import describe_end, ending_tokens
from apeportal.core.batching import in_batches
from apeportal.jobs.routines import hand_off
from apeportal.notices.actions import next_attempt, notify, send
from apeportal.notices.models import Channel, Notice, Topic
from apeportal.workspaces.models import Workspace

# Hourly, for a month. Today shows the failing channel all that time.
MOST_ATTEMPTS = 30 * 24
MOST_IN_ONE_MESSAGE = 20


def _merged(notices: list[Notice]) -> tuple[str, str]:
    if len(notices) == 1:
        return notices[0].title, notices[0].body
    return f"{len(notices)} notices from apeportal", "\n\n".join(f"{notice.title}\n{notice.body}" for notice in notices)


def _deliver_to(channel: Channel, recipient: str, due: QuerySet[Notice]) -> None:
    """Sends one recipient's due notices. A burst goes as a few long messages, so that it floods nobody."""
    for notices in in_batches(due, MOST_IN_ONE_MESSAGE):
        if not send(channel, *_merged(notices), recipient):
            attempts = min(notice.attempts for notice in notices) + 1
            due.filter(attempts__gte=MOST_ATTEMPTS).delete()
            due.update(attempts=F("attempts") + 1, due_at=next_attempt(attempts))
            return
        Notice.objects.filter(pk__in=[notice.pk for notice in notices]).delete()


def deliver_through(workspace: Workspace, channel_id: int) -> None:
    if channel := Channel.objects.of(workspace).filter(pk=channel_id).first():
        due = channel.notices.filter(due_at__lte=timezone.now())
        for recipient in due.values_list("recipient", flat=True).distinct():
            _deliver_to(channel, recipient, due.filter(recipient=recipient))


def deliver(workspace: Workspace) -> None:
    for channel in Channel.objects.of(workspace).filter(notices__due_at__lte=timezone.now()).distinct():
        hand_off(deliver_through, channel)


def announce_ending_tokens(workspace: Workspace) -> None:
    """Sends one notice for each token that will soon end. A sign-in that renews a token gives it a new end."""
    for token in ending_tokens(workspace):
        if token.announced_end == token.ends_at:
            continue
        page = reverse("home") if token.lapses_first else reverse("member", args=[token.member_id])
        with transaction.atomic():
            token.announced_end = token.ends_at
            token.save(update_fields=["announced_end"])
            notify(workspace, Topic.TOKENS, describe_end(token), token.remedy, page, [token.member.user.email])
