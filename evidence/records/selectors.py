"""Reading what is stored about subjects: their evidence, logs, components and owners."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from allauth.account.models import EmailAddress
from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import F, Min, Q, QuerySet

from apeportal.accounts.models import User
from apeportal.errors import Invalid
from apeportal.workspaces.compiled import compiled
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import is_digest, read_digest, spellings
from evidence.formats.components import Kind
from evidence.formats.statements import EvidenceKind, Resource
from evidence.records.models import Citation, Component, Log, Statement, StatementSubject, Subject


@dataclass
class Dossier:
    subject: Subject
    statements: list[Statement] = field(default_factory=list)
    # The logs that each of those statements cites.
    citations: dict[Statement, list[Log]] = field(default_factory=dict)
    # Statements whose subject is one of those logs, by its digest.
    about_logs: dict[str, list[Statement]] = field(default_factory=dict)

    @property
    def logs(self) -> list[Log]:
        return list(dict.fromkeys(log for logs in self.citations.values() for log in logs))

    @property
    def evidence(self) -> list[Statement]:
        return list(dict.fromkeys([*self.statements, *(s for about in self.about_logs.values() for s in about)]))

    def resources(self, statement: Statement) -> list[Resource]:
        """The statement's own names for this subject."""
        return statement.claims.subjects_by_digest.get(self.subject.value, [])


def full_digest(value: str) -> str:
    if not is_digest(digest := read_digest(value)):
        raise Invalid(f"{value[:200]!r} is not a full digest, such as the 40 hex digits of a commit id.")
    return digest


def find_subject(workspace: Workspace, value: str) -> Subject:
    return Subject.objects.of(workspace).find(value=read_digest(value))


def _about(workspace: Workspace, values: Collection[str]) -> QuerySet[Any]:
    """Each statement once, however many of these subjects it has."""
    statements = Statement.objects.of(workspace)
    statements = statements.filter(about__subject__workspace=workspace, about__subject__value__in=values)
    return statements.annotate(subject_values=ArrayAgg("about__subject__value")).order_by("pk")


@compiled("text")
def _all_about(workspace: Workspace, values: Collection[str]) -> QuerySet[Any]:
    return _about(workspace, values)


@compiled("text")
def _vouched_about(workspace: Workspace, values: Collection[str]) -> QuerySet[Any]:
    """An unverified sign-off stays, since it can link two that count."""
    unverified = Q(trust=Statement.Trust.UNVERIFIED.value) & ~Q(kind=EvidenceKind.SIGN_OFF.value)
    return _about(workspace, values).exclude(unverified)


@compiled("bigint")
def _citations(workspace: Workspace, statements: Collection[int]) -> QuerySet[Citation]:
    return Citation.objects.of(workspace).filter(statement__in=statements).select_related("log").order_by("pk")


def _statements_about(workspace: Workspace, values: Collection[str], vouched_only: bool) -> dict[str, list[Statement]]:
    found = defaultdict(list)
    for statement in (_vouched_about if vouched_only else _all_about)(workspace, values):
        for value in statement.subject_values:
            found[value].append(statement)
    return found


def dossiers(workspace: Workspace, subjects: Sequence[Subject], *, vouched_only: bool = False) -> list[Dossier]:
    """`vouched_only` leaves out unverified evidence, which anyone with a token can make as costly as they like."""
    about = _statements_about(workspace, [subject.value for subject in subjects], vouched_only)
    citing = {statement for statements in about.values() for statement in statements}
    if vouched_only:
        citing = {statement for statement in citing if statement.trust != Statement.Trust.UNVERIFIED}
    listed, as_subjects = defaultdict(list), {}
    for citation in _citations(workspace, [statement.pk for statement in citing]):
        if not citation.as_subject:
            listed[citation.statement_id].append(citation)
        elif citation.log.state != Log.State.MISSING:  # a subject is its own log only once that is known to exist
            as_subjects[citation.statement_id, citation.log.digest] = citation
    found = [Dossier(subject, about[subject.value]) for subject in subjects]
    for dossier in found:
        for statement in dossier.statements:
            citations = set(listed[statement.pk])
            for resource in dossier.resources(statement) if as_subjects else ():
                if own := as_subjects.get((statement.pk, resource.sha256)):
                    citations.add(own)
            dossier.citations[statement] = [citation.log for citation in sorted(citations, key=attrgetter("pk"))]
    about_logs = _statements_about(workspace, {log.digest for dossier in found for log in dossier.logs}, vouched_only)
    for dossier in found:
        dossier.about_logs = {
            log.digest: about_logs[log.digest] for log in dossier.logs if log.digest != dossier.subject.value
        }
    return found


def subjects_citing(workspace: Workspace, logs: Collection[Log]) -> dict[int, list[Subject]]:
    """By log id, the subjects of the process evidence, verified or not, that cites it."""
    links = StatementSubject.objects.of(workspace).filter(
        is_primary=True, statement__kind=EvidenceKind.PROCESS, statement__citations__log__in=logs
    )
    cited = "statement__citations__"
    found: dict[int, list[Subject]] = defaultdict(list)
    for link in links.select_related("subject").annotate(
        log_id=F(cited + "log_id"), log_digest=F(cited + "log__digest"), as_subject=F(cited + "as_subject")
    ):
        if (not link.as_subject or link.log_digest == link.subject.value) and link.subject not in found[link.log_id]:
            found[link.log_id].append(link.subject)
    return found


KIND_LABELS = {
    Kind.HARNESS: "Harness",
    Kind.AGENT: "Agent",
    Kind.MODEL: "Model",
    Kind.MCP_SERVER: "MCP server",
    Kind.TOOL: "Tool",
    Kind.PACKAGE: "Package",
    Kind.CONTEXT: "Context",
}


@compiled("bigint")
def _components(workspace: Workspace, ids: Collection[int]) -> QuerySet[Component]:
    return Component.objects.of(workspace).filter(pk__in=ids)


def components_by_id(workspace: Workspace, ids: Iterable[int]) -> dict[int, Component]:
    return {component.pk: component for component in _components(workspace, set(ids))}


def grouped(components: Iterable[Component]) -> list[tuple[str, list[Component]]]:
    """By kind, for display. Each thing appears once for each of its versions, and without one only if it has none."""
    things: dict[tuple[str, str], dict[str, Component]] = defaultdict(dict)
    for component in sorted(components, key=lambda c: (c.key, c.use != "used", c.pk)):
        things[component.kind, component.key].setdefault(component.version, component)
    shown = [c for versions in things.values() for version, c in versions.items() if version or len(versions) == 1]
    groups = [(label, [c for c in shown if c.kind == kind]) for kind, label in KIND_LABELS.items()]
    return [group for group in groups if group[1]]


def owner_names(subjects: Iterable[int] | QuerySet[Any, Any]) -> dict[str, str]:
    """Every name that trusted evidence, or a log that it cites, gives an owner, with a subject that they own.

    Revoking a key disowns nobody.
    """
    links = StatementSubject.objects.filter(subject__in=subjects, statement__kind=EvidenceKind.PROCESS)
    owners = links.exclude(statement__trust=Statement.Trust.UNVERIFIED).values_list(
        "statement__owner", "statement__citations__log__owner"
    )
    return {
        name: subject
        for *named, subject in owners.annotate(Min("subject__value"))
        for owner in filter(None, named)
        for name in spellings(owner)
    }


def all_names(person: User) -> set[str]:
    """Every name that the person has anywhere in the portal. These names only take rights away."""
    names = set(EmailAddress.objects.filter(user=person).values_list("email", flat=True))
    names.update(*(member.identities for member in person.memberships.select_related("user")))
    return {spelling for name in names for spelling in spellings(name)}
