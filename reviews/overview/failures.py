"""What is failing, for the people who can mend it. Today shows the list."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Exists, OuterRef
from django.urls import reverse
from django.utils import timezone

from apeportal.accounts.actions import describe_end, ending_tokens
from apeportal.jobs.models import Job
from apeportal.jobs.queues import LONG, PROMPT
from apeportal.jobs.routines import failing_routines, silent_queues
from apeportal.notices.models import Channel
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.impact.models import Feed
from evidence.sync.models import NOTHING_FOUND, Connection
from reviews.assessments.models import Evaluator
from reviews.gate.models import GateRequest
from reviews.gate.policies import current_policy, idle_rules
from reviews.siem.models import Webhook

FAILED_JOBS_SHOWN_FOR = timedelta(days=3)
MOST_JOBS = 5
MOST_TOKENS = 5


@dataclass(frozen=True)
class Failure:
    title: str
    cause: str
    # The page on which to mend it. Empty if that is done on the server.
    url: str = ""
    at: datetime | None = None


def failures(actor: Actor) -> list[Failure]:
    workspace = actor.workspace
    found: list[Failure] = []
    if actor.may(Role.ADMIN):
        found += _workers()
        found += _scheduled_work(workspace)
        found += _registries(workspace)
        found += _forges(workspace)
        found += _channels(workspace)
        found += _webhooks(workspace)
        found += _evaluator(workspace)
        found += _feeds(workspace)
        found += _rules(workspace)
    found += _tokens(actor)
    found += _jobs(actor)
    return found


def _workers() -> Iterator[Failure]:
    silent = silent_queues()
    advice = "On the server, check the workers, the scheduler and the broker."
    if PROMPT in silent:
        yield Failure("No worker is running", f"Syncs, commit statuses and notices wait. {advice}")
    elif LONG in silent:
        yield Failure("No worker takes long jobs", f"Searches, reports and erasures wait. {advice}")


def _scheduled_work(workspace: Workspace) -> Iterator[Failure]:
    for routine in failing_routines(workspace):
        yield Failure(f"Scheduled work is failing: {routine.function}", routine.error, at=routine.started_at)


def _registries(workspace: Workspace) -> Iterator[Failure]:
    for registry in Connection.objects.of(workspace).order_by("name"):
        url = registry.get_absolute_url()
        if cause := registry.error or registry.publishing_error:
            yield Failure(f"Registry {registry.name} is failing", cause, url, registry.tried_at)
        elif registry.found_nothing:
            yield Failure(f"Nothing was found in registry {registry.name}", NOTHING_FOUND, url, registry.synced_at)


def _forges(workspace: Workspace) -> Iterator[Failure]:
    unposted = GateRequest.objects.of(workspace).filter(post_at__isnull=False).exclude(error="")
    for error in unposted.values_list("error", flat=True).distinct().order_by("error"):
        yield Failure("Commit statuses are not reaching a forge", error, reverse("forges"))


def _channels(workspace: Workspace) -> Iterator[Failure]:
    failing = Channel.objects.of(workspace).exclude(error="").annotate(waiting=Count("notices"))
    for channel in failing.order_by("name"):
        cause = f"{channel.error} Notices waiting: {channel.waiting:,}." if channel.waiting else channel.error
        yield Failure(f"Channel {channel.name} is failing", cause, reverse("channels"))


def _webhooks(workspace: Workspace) -> Iterator[Failure]:
    for webhook in Webhook.objects.of(workspace).exclude(error="").order_by("name"):
        yield Failure(f"Webhook {webhook.name} is failing", webhook.error, reverse("webhooks"))


def _evaluator(workspace: Workspace) -> Iterator[Failure]:
    for evaluator in Evaluator.objects.of(workspace).exclude(trouble=""):
        yield Failure("The evaluator is failing", evaluator.trouble, reverse("evaluator"))


def _feeds(workspace: Workspace) -> Iterator[Failure]:
    for feed in Feed.objects.of(workspace).exclude(error="").order_by("pk"):
        yield Failure(f"Advisories from {feed.host} cannot be read", feed.error, reverse("advisories"))


def _rules(workspace: Workspace) -> Iterator[Failure]:
    _, policy = current_policy(workspace)
    for name, cause in idle_rules(workspace, policy).items():
        yield Failure(f"The rule {name} does less than it seems to", cause, reverse("rule", args=[name]))


def _tokens(actor: Actor) -> Iterator[Failure]:
    """An admin sees everyone's, and others their own."""
    is_admin = actor.may(Role.ADMIN)
    ending = [token for token in ending_tokens(actor.workspace) if is_admin or token.member.user == actor.user]
    for token in ending[:MOST_TOKENS]:
        yield Failure(describe_end(token), token.remedy, reverse("member", args=[token.member_id]) if is_admin else "")
    if len(ending) > MOST_TOKENS:
        title = f"More tokens are ending: {len(ending) - MOST_TOKENS:,}"
        yield Failure(title, "`apeportal token list` gives every date.")


def _jobs(actor: Actor) -> Iterator[Failure]:
    """Recent failures that nobody has started again. An admin sees everyone's, and others their own."""
    jobs = Job.objects.of(actor.workspace)
    started_again = jobs.filter(function=OuterRef("function"), title=OuterRef("title"), pk__gt=OuterRef("pk"))
    failed = jobs.filter(state=Job.State.FAILED, finished_at__gt=timezone.now() - FAILED_JOBS_SHOWN_FOR)
    failed = failed.exclude(Exists(started_again)).defer("arguments", "result")
    if not actor.may(Role.ADMIN):
        failed = failed.filter(user=actor.user)
    url = f"{reverse('jobs')}?state={Job.State.FAILED}"
    latest = list(failed.order_by("-finished_at")[: MOST_JOBS + 1])
    for job in latest[:MOST_JOBS]:
        yield Failure(f"Job failed: {job.title}", job.error, url, job.finished_at)
    if len(latest) > MOST_JOBS:
        yield Failure("More jobs have failed", "The Jobs page lists them all.", url)
