"""What admins set for runtimes: replay adapters, and whose executions count at the gate."""

from django.utils import timezone

from apeportal.accounts.actions import member_named
from apeportal.core.urls import read_receiver_url
from apeportal.errors import Conflict, Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.addresses import repository_name
from evidence.formats.patterns import read_pattern
from evidence.runtime.models import Adapter, Allowance

DEFAULT_TIMEOUT = 900
LONGEST_TIMEOUT = 86_400


def _check_address(address: str) -> None:
    url = read_receiver_url(address, "adapter")
    if url.userinfo or url.query:
        raise Invalid("The address takes no password and no query. The adapter checks each request's signature.")


def add_adapter(actor: Actor, name: str, url: str, reporter: str, timeout: int = DEFAULT_TIMEOUT) -> Adapter:
    name = name.strip()
    url = url.strip()
    _check_address(url)
    if not 0 < len(name) <= 100:
        raise Invalid("An adapter needs a name of up to 100 characters.")
    if not 0 < timeout <= LONGEST_TIMEOUT:
        raise Invalid(f"The timeout is from 1 to {LONGEST_TIMEOUT:,} seconds.")
    with actor.acting(Role.ADMIN):
        user = member_named(actor.workspace, reporter).user
        adapters = Adapter.objects.of(actor.workspace)
        if adapters.filter(name=name, removed_at=None).exists():
            raise Conflict(f"Another adapter is named {name!r}.")
        adapter = adapters.create(workspace=actor.workspace, name=name, url=url, reporter=user, timeout=timeout)
        record(actor, "adapter.add", name, url=url, reporter=user.username)
    return adapter


def remove_adapter(actor: Actor, name: str) -> None:
    """Stops calling an adapter. Its replays stay on record."""
    with actor.acting(Role.ADMIN):
        adapter = Adapter.objects.of(actor.workspace).find(name=name, removed_at=None)
        adapter.removed_at = timezone.now()
        adapter.save()
        record(actor, "adapter.remove", name)


def allow_reporter(actor: Actor, reporter: str, repository: str) -> Allowance:
    """Lets the executions that this user reports count at the gate, in the repositories of a pattern."""
    repository = read_pattern(repository)
    with actor.acting(Role.ADMIN):
        user = member_named(actor.workspace, reporter).user
        allowance, new = Allowance.objects.get_or_create(
            workspace=actor.workspace, reporter=user, repository=repository
        )
        if new:
            actor.workspace.revise()
            record(actor, "reporter.allow", user.username, repository=repository)
    return allowance


def disallow_reporter(actor: Actor, reporter: str, repository: str) -> None:
    """Withdraws an allowance. What the user has already reported stops counting too."""
    with actor.acting(Role.ADMIN):
        allowances = Allowance.objects.of(actor.workspace)
        allowance = allowances.find(reporter__username__iexact=reporter, repository=repository_name(repository))
        allowance.delete()
        actor.workspace.revise()
        record(actor, "reporter.disallow", allowance.reporter.username, repository=allowance.repository)
