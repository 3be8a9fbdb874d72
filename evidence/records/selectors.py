"""Reading what is stored about subjects: their evidence, logs, components and owners."""

import copy
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from allauth.account.models import EmailAddress
from django.db.models import F, Min, QuerySet

from apeportal.accounts.models import User
from apeportal.db.prepared import ANY_ID, ANY_TEXT, select
from apeportal.db.sight import whole
from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import is_digest, read_digest, spellings
from evidence.formats.components import Kind, Use
from evidence.formats.statements import EvidenceKind, Resource
from evidence.records.models import Component, Log, Statement, StatementSubject, Subject


@dataclass
class Dossier:
    """All the evidence about one subject, with the logs that it cites."""

    subject: Subject
    statements: list[Statement] = field(default_factory=list)
    # The logs that each of those statements cites.
    citations: dict[Statement, list[Log]] = field(default_factory=dict)
    # Statements whose subject is one of those logs, by its digest.
    about_logs: dict[str, list[Statement]] = field(default_factory=dict)

    @property
    def logs(self) -> list[Log]:
        return list(dict.fromkeys(chain.from_iterable(self.citations.values())))

    @property
    def evidence(self) -> list[Statement]:
        return list(dict.fromkeys(chain(self.statements, *self.about_logs.values())))

    @property
    def verified_components(self) -> set[int]:
        """The ids of the components in verified statements and in the logs that they cite."""
        verified: set[int] = set()
        for statement, logs in self.citations.items():
            if statement.verified:
                verified.update(statement.components, *(log.components for log in logs))
        return verified

    def resources(self, statement: Statement) -> list[Resource]:
        """The statement's own names for this subject."""
        return statement.claims.subjects_by_digest.get(self.subject.value, [])


def full_digest(value: str) -> str:
    digest = read_digest(value)
    if not is_digest(digest):
        raise Invalid(f"{value[:200]!r} is not a full digest, such as the 40 hex digits of a commit id.")
    return digest


def find_subject(workspace: Workspace, value: str) -> Subject:
    return Subject.objects.of(workspace).find(value=read_digest(value))


STATEMENTS_ABOUT = f"""
JOIN (SELECT about.statement_id, array_agg(subject.value) AS digests
        FROM records_about about JOIN records_subject subject ON subject.id = about.subject_id
       WHERE subject.workspace_id = %s AND subject.value = {ANY_TEXT} GROUP BY 1) named
  ON named.statement_id = records_statement.id
"""
# An unverified sign-off stays, since it can link two that count.
ONLY_VOUCHED = "AND (records_statement.trust <> 'unverified' OR records_statement.kind = 'sign-off')"
CITED_LOGS = f"""
JOIN records_citation citation ON citation.log_id = records_log.id
WHERE citation.workspace_id = %s AND citation.statement_id = {ANY_ID}
"""


class Cited(NamedTuple):
    """A citation, with its log."""

    pk: int
    statement_id: int
    as_subject: bool
    log: Log


def _citations(workspace: Workspace, statements: Collection[int]) -> list[Cited]:
    columns = {"citation_id": "citation.id", "cited_by": "citation.statement_id", "as_subject": "citation.as_subject"}
    logs: list[Any] = select(Log, CITED_LOGS, [workspace.pk, list(statements)], defer=("search_text",), **columns)
    return [Cited(log.citation_id, log.cited_by, log.as_subject, log) for log in logs]


def _statements_about(workspace: Workspace, values: Collection[str], vouched_only: bool) -> dict[str, list[Statement]]:
    """By subject digest, oldest first. Each statement is loaded once, however many of these subjects it has."""
    found: dict[str, list[Statement]] = defaultdict(list)
    rest = f"{STATEMENTS_ABOUT} {ONLY_VOUCHED if vouched_only else ''} ORDER BY records_statement.id"
    statements: list[Any] = select(Statement, rest, [workspace.pk, list(values)], digests="named.digests")
    Statement.share_payloads(statements)
    for statement in statements:
        for value in statement.digests:
            found[value].append(statement)
    return found


def dossiers(workspace: Workspace, subjects: Sequence[Subject], *, vouched_only: bool = False) -> list[Dossier]:
    """Each subject's dossier, in a few queries for them all.

    `vouched_only` leaves out unverified evidence, which anyone with a token can make as costly as they like.
    """
    about = _statements_about(workspace, [subject.value for subject in subjects], vouched_only)
    citing = set(chain.from_iterable(about.values()))
    if vouched_only:
        citing = {statement for statement in citing if statement.trust != Statement.Trust.UNVERIFIED}
    listed = defaultdict(list)
    as_subjects = {}
    for citation in _citations(workspace, [statement.pk for statement in citing]):
        if not citation.as_subject:
            listed[citation.statement_id].append(citation)
        elif citation.log.state != Log.State.MISSING:  # a subject is its own log only once that is known to exist
            as_subjects[citation.statement_id, citation.log.digest] = citation
    found = [Dossier(subject, about[subject.value]) for subject in subjects]
    for dossier in found:
        for statement in dossier.statements:
            citations = {citation.pk: citation.log for citation in listed[statement.pk]}
            for resource in dossier.resources(statement) if as_subjects else ():
                if own := as_subjects.get((statement.pk, resource.sha256)):
                    citations[own.pk] = own.log
            dossier.citations[statement] = [citations[pk] for pk in sorted(citations)]
    cited = chain.from_iterable(dossier.logs for dossier in found)
    about_logs = _statements_about(workspace, {log.digest for log in cited}, vouched_only)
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
        log_id=F(cited + "log_id"),
        log_digest=F(cited + "log__digest"),
        as_subject=F(cited + "as_subject"),
        as_change=F(cited + "as_change"),
    ):
        is_its_own = not link.as_subject or link.as_change or link.log_digest == link.subject.value
        if is_its_own and link.subject not in found[link.log_id]:
            found[link.log_id].append(link.subject)
    Subject.share_titles(chain.from_iterable(found.values()))
    return found


KIND_LABELS = {
    Kind.HARNESS: "Harness",
    Kind.AGENT: "Agent",
    Kind.MODEL: "Model",
    Kind.MCP_SERVER: "MCP server",
    Kind.TOOL: "Tool",
    Kind.PACKAGE: "Package",
    Kind.SKILL: "Skill",
    Kind.PLUGIN: "Plugin",
    Kind.CONTEXT: "Context",
}


def components_by_id(workspace: Workspace, ids: Iterable[int]) -> dict[int, Component]:
    found = select(Component, f"WHERE workspace_id = %s AND id = {ANY_ID}", [workspace.pk, list(set(ids))])
    return {component.pk: component for component in found}


def _as_used(component: Component) -> Component:
    used = copy.copy(component)
    used.use = Use.USED
    return used


def grouped(components: Iterable[Component]) -> list[tuple[str, list[Component]]]:
    """Components by kind, for display. Each appears once for each version, and without one only if it has none."""
    things: dict[tuple[str, str], dict[str, Component]] = defaultdict(dict)
    for component in sorted(components, key=lambda c: (c.key, c.use != Use.USED, c.pk)):
        things[component.kind, component.key].setdefault(component.version, component)
    shown = []
    for versions in things.values():
        if "" in versions and versions[""].use == Use.USED:  # a call names no version: the settings do, as connected
            versions = {version: _as_used(component) for version, component in versions.items()}
        shown += [component for version, component in versions.items() if version or len(versions) == 1]
    groups = [(label, [c for c in shown if c.kind == kind]) for kind, label in KIND_LABELS.items()]
    return [group for group in groups if group[1]]


def vouched_links(subjects: Iterable[int] | QuerySet[Any, Any]) -> QuerySet[StatementSubject]:
    """The links to these subjects' process evidence, whether its key is trusted or has been revoked."""
    links = StatementSubject.objects.filter(subject__in=subjects, statement__kind=EvidenceKind.PROCESS)
    return links.exclude(statement__trust=Statement.Trust.UNVERIFIED)


@whole()
def owner_names(subjects: Iterable[int] | QuerySet[Any, Any]) -> dict[str, str]:
    """Every name that trusted evidence, or a log that it cites, gives an owner, with a subject that they own.

    Revoking a key disowns nobody.
    """
    owners = vouched_links(subjects).values_list("statement__owner", "statement__citations__log__owner")
    return {
        name: subject
        for *named, subject in owners.annotate(Min("subject__value"))
        for owner in filter(None, named)
        for name in spellings(owner)
    }


def owned_by_any(rows: QuerySet[Any], names: Collection[str]) -> QuerySet[Any]:
    """The subjects or reviews whose `owner` field gives one of these names, in any of its spellings."""
    owners = rows.order_by().values_list("owner", flat=True).distinct()
    return rows.filter(owner__in=[owner for owner in owners if not spellings(owner).isdisjoint(names)])


def all_names(person: User) -> set[str]:
    """Every name that the person has anywhere in the portal. These names only take rights away."""
    names = set(EmailAddress.objects.filter(user=person).values_list("email", flat=True))
    names.update(*(member.identities for member in person.memberships.select_related("user")))
    return set(chain.from_iterable(map(spellings, names)))
