"""Whose reported executions count at the gate, and for which repositories."""

from apeportal.accounts.people import member_named
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.addresses import repository_name
from evidence.formats.repositories import read_pattern
from evidence.runtime.models import Allowance


def allow_reporter(actor: Actor, reporter: str, repository: str) -> Allowance:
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
    """What they have already reported stops counting too."""
    with actor.acting(Role.ADMIN):
        allowances = Allowance.objects.of(actor.workspace)
        allowance = allowances.find(reporter__username__iexact=reporter, repository=repository_name(repository))
        allowance.delete()
        actor.workspace.revise()
        record(actor, "reporter.disallow", allowance.reporter.username, repository=allowance.repository)
