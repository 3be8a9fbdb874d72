"""Scheduled work on the queue."""

from django.utils import timezone

from apeportal.db.locks import writing
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.workspaces.models import Workspace
from reviews.gate.models import Review
from reviews.gate.reviews import reviewers_addresses


def announce_overdue(workspace: Workspace) -> None:
    """Sends one notice for each review that is overdue. Time running out decides nothing."""
    waiting = Review.objects.of(workspace).filter(state=Review.State.OPEN, overdue_announced=False)
    overdue = waiting.filter(due_at__lt=timezone.now())
    if not overdue.exists():
        return
    with writing(workspace):
        for review in overdue.select_related("subject", "assignee")[:500]:
            title = f"Review {review.pk} is overdue: {review.subject.value[:10]}"
            people = reviewers_addresses(review)
            notify(workspace, Topic.REVIEWS, title, "It still needs a decision.", review.get_absolute_url(), people)
            waiting.filter(pk=review.pk).update(overdue_announced=True)
