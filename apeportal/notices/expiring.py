"""Warning ahead of a token's end, so that no pipeline stops by surprise."""

from django.db import transaction
from django.urls import reverse

from apeportal.accounts.tokens import describe_end, ending_tokens
from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.workspaces.models import Workspace


def announce_ending_tokens(workspace: Workspace) -> None:
    """Once for each end. A sign-in that renews a token gives it a new end."""
    for token in ending_tokens(workspace):
        if token.announced_end == token.ends_at:
            continue
        page = reverse("home") if token.lapses_first else reverse("member", args=[token.member_id])
        with transaction.atomic():
            token.announced_end = token.ends_at
            token.save(update_fields=["announced_end"])
            notify(workspace, Topic.TOKENS, describe_end(token), token.remedy, page, [token.member.user.email])
