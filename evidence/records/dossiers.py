"""Everything that is held about a subject, for many subjects in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import F, QuerySet

from apeportal.errors import Invalid
from apeportal.workspaces.compiled import compiled
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import is_digest, read_digest
from evidence.formats.statements import EvidenceKind, Resource
from evidence.records.models import About, Citation, Log, Statement, Subject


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
        return [resource for resource in statement.claims.subjects if self.subject.value in resource.digests.values()]


def full_digest(value: str) -> str:
    if not is_digest(digest := read_digest(value)):
        raise Invalid(f"{value[:200]!r} is not a full digest, such as the 40 hex digits of a commit id.")
    return digest


def find_subject(workspace: Workspace, value: str) -> Subject:
    return Subject.objects.of(workspace).find(value=read_digest(value))


@compiled("text")
def _links(workspace: Workspace, values: Collection[str]) -> QuerySet[Any]:
    links = About.objects.of(workspace).filter(subject__workspace=workspace, subject__value__in=values)
    return links.select_related("statement").annotate(value=F("subject__value")).order_by("statement_id")


@compiled("bigint")
def _citations(workspace: Workspace, statements: Collection[int]) -> QuerySet[Citation]:
    return Citation.objects.of(workspace).filter(statement__in=statements).select_related("log").order_by("pk")


def _statements_about(workspace: Workspace, values: Collection[str]) -> dict[str, list[Statement]]:
    found = defaultdict(list)
    for link in _links(workspace, values):
        found[link.value].append(link.statement)
    return found


def dossiers(workspace: Workspace, subjects: Sequence[Subject]) -> list[Dossier]:
    about = _statements_about(workspace, [subject.value for subject in subjects])
    citing = {statement.pk for statements in about.values() for statement in statements}
    citations = defaultdict(list)
    for citation in _citations(workspace, citing):
        citations[citation.statement_id].append(citation)
    about_logs = _statements_about(workspace, {c.log.digest for cited in citations.values() for c in cited})
    found = [Dossier(subject, about[subject.value]) for subject in subjects]
    for dossier in found:
        for statement in dossier.statements:
            dossier.citations[statement] = [c.log for c in citations[statement.pk] if _counts(c, statement, dossier)]
        dossier.about_logs = {
            log.digest: about_logs[log.digest] for log in dossier.logs if log.digest != dossier.subject.value
        }
    return found


def _counts(citation: Citation, statement: Statement, dossier: Dossier) -> bool:
    """A subject is its own log only once a log with its digest is known to exist."""
    if not citation.as_subject:
        return True
    is_this_subject = any(resource.sha256 == citation.log.digest for resource in dossier.resources(statement))
    return is_this_subject and citation.log.state != Log.State.MISSING


def subjects_citing(workspace: Workspace, logs: Collection[Log]) -> dict[int, list[Subject]]:
    """By log id, the subjects of the process evidence, verified or not, that cites it."""
    links = About.objects.of(workspace).filter(
        lists=True, statement__kind=EvidenceKind.PROCESS, statement__citations__log__in=logs
    )
    cited = "statement__citations__"
    found: dict[int, list[Subject]] = defaultdict(list)
    for link in links.select_related("subject").annotate(
        log_id=F(cited + "log_id"), log_digest=F(cited + "log__digest"), as_subject=F(cited + "as_subject")
    ):
        if (not link.as_subject or link.log_digest == link.subject.value) and link.subject not in found[link.log_id]:
            found[link.log_id].append(link.subject)
    return found
