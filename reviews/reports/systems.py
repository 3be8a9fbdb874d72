"""The register of AI systems, and which evidence belongs to each."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Lower
from django.db.models.lookups import In

from apeportal.core.text import storable
from apeportal.errors import Conflict, Invalid, NotFound
from apeportal.jobs.models import Job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind, fold
from evidence.formats.patterns import on_any_host, read_patterns
from evidence.formats.values import Json
from evidence.records.models import Component, Log, Statement, StatementSubject
from evidence.records.process_types import check_process_type
from evidence.records.repositories import within
from reviews.reports.models import System

FIELDS = ("name", "purpose", "role", "risk", "overseers", "repositories", "agents", "process_types")
LONGEST_NAME = 200


def _tidy(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(storable(name).strip() for name in names if name.strip()))


def described(system: System) -> Json:
    """What is registered of a system, as the trail and a report give it."""
    return {name: getattr(system, name) for name in FIELDS}


def save_system(actor: Actor, system: System | None = None, **fields: Any) -> System:
    """Registers a system, or changes the given fields of one."""
    with actor.acting(Role.COMPLIANCE):
        systems = System.objects.of(actor.workspace)
        system = systems.find(pk=system.pk) if system else System(workspace=actor.workspace)
        for name, value in fields.items():
            tidied = storable(value).strip() if isinstance(value, str) else _tidy(value)
            setattr(system, name, tidied)
        if "repositories" in fields:
            system.repositories = read_patterns(system.repositories, needs_host=False)
        if "process_types" in fields:
            for process_type in system.process_types:
                check_process_type(actor.workspace, process_type)
        if not (0 < len(system.name) <= LONGEST_NAME and system.purpose):
            raise Invalid(f"An AI system needs a name of up to {LONGEST_NAME} characters, and a purpose.")
        if systems.filter(name__iexact=system.name).exclude(pk=system.pk).exists():
            raise Conflict(f"There is already an AI system named {system.name}.")
        action = "system.change" if system.pk else "system.add"
        system.save()
        record(actor, action, system.pk, **described(system))
    return system


def remove_system(actor: Actor, system: System) -> None:
    """Removes a system and its schedules. Its reports stay."""
    with actor.acting(Role.COMPLIANCE):
        if system.exports.filter(job__state__in=Job.UNFINISHED).exists():
            raise Conflict("A report on this system is being made. Wait for it, or cancel it.")
        record(actor, "system.remove", system.pk, name=system.name)
        system.delete()


def system_named(workspace: Workspace, name: str) -> System:
    if system := System.objects.of(workspace).filter(name__iexact=name.strip()).first():
        return system
    raise NotFound(f"There is no AI system named {name!r}. `apeportal system list` shows them.")


def _in_repositories(system: System) -> Q:
    return within("repository", on_any_host(system.repositories))


def _by_agents(system: System) -> Q:
    """A filter for what the system's agents did. Few producers name an agent apart from its harness: either matches."""
    named = Component.objects.of(system.workspace).filter(
        kind__in=(Kind.AGENT, Kind.HARNESS), key__in=[fold(name) for name in system.agents]
    )
    return Q(components__overlap=list(named.values_list("pk", flat=True)))


def statements_of(system: System | None, statements: QuerySet[Statement]) -> QuerySet[Statement]:
    """Those of the statements that belong to the system. With no system, all of them."""
    if system and system.repositories:
        statements = statements.filter(
            Exists(StatementSubject.objects.filter(_in_repositories(system), statement=OuterRef("pk")))
        )
    if system and system.agents:
        statements = statements.filter(_by_agents(system))
    if system and system.process_types:
        statements = statements.filter(In(Lower("process_type"), [name.lower() for name in system.process_types]))
    return statements


def logs_of(system: System | None, logs: QuerySet[Log]) -> QuerySet[Log]:
    """Of logs that no evidence cites, those that may be the system's: they show no other repository or agent."""
    if system and system.repositories:
        logs = logs.filter(_in_repositories(system) | Q(repository=""))
    if system and system.agents:
        logs = logs.filter(_by_agents(system) | Q(components=[]))
    return logs
