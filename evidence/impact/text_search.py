"""Text search as a job. The term can name a person, so it lives encrypted in the log store, and not for long."""

import contextlib
from dataclasses import asdict, dataclass
from datetime import timedelta

from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from apeportal.db.locks import writing
from apeportal.errors import Gone
from apeportal.jobs.models import Job, JobFile
from apeportal.jobs.runner import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import COMMIT_ALGORITHMS, HEX_LENGTHS
from evidence.formats.matching import read_term
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json
from evidence.impact.activity import executions_containing
from evidence.impact.models import TextHit, TextSearch
from evidence.impact.passages import Excerpt, excerpts_in
from evidence.impact.search.query import Scope
from evidence.records.logs import analyse_for
from evidence.records.models import Citation, Log, Statement
from evidence.records.repositories import within
from evidence.records.text_search import StoredTerms, scan

KEPT_FOR = timedelta(days=7)
# The term is destroyed with any of this many logs that it was found in.
MOST_LOGS_LINKED = 1000
NOT_COMMITS = sorted(HEX_LENGTHS.keys() - set(COMMIT_ALGORITHMS))


@dataclass
class NotSearched:
    """How many logs in the scope could not be searched, by cause."""

    damaged: int
    restricted: int
    deleted: int
    missing: int


@dataclass
class TextCoverage:
    """What a text search looked at. Its job stores this as its result."""

    searched: int
    not_searched: NotSearched


def logs_in(workspace: Workspace, scope: Scope) -> QuerySet[Log]:
    """The logs that may be in the scope. One with no times or no known repository cannot be ruled out by them."""
    logs = Log.objects.of(workspace)
    if scope.since:
        logs = logs.exclude(ended_at__lt=scope.since)
    if scope.until:
        logs = logs.exclude(started_at__gt=scope.until)
    if scope.repositories:
        citing = Citation.objects.filter(log=OuterRef("pk"))
        claimed = Exists(citing.filter(within("statement__about__repository", scope.patterns)))
        named = Q(statement__about__repository__gt="") | Q(statement__about__algorithm__in=NOT_COMMITS)
        verified = citing.filter(statement__kind=EvidenceKind.PROCESS, statement__trust=Statement.Trust.VERIFIED)
        placed = Exists(verified.filter(named, statement__about__is_primary=True))
        logs = logs.filter(claimed | within("repository", scope.patterns) | (Q(repository="") & ~placed))
    return logs


def start_text_search(actor: Actor, term: str, scope: Scope) -> TextSearch:
    term = read_term(term)
    with actor.acting(*READERS, on=()):
        job = start_job(
            actor, "Text search", run_text_search, cancellable=True, on_failure=None, roles=READERS, **scope.parameters
        )
        JobFile.keep(job, "term", term.encode(errors="surrogatepass"))
        search = TextSearch.objects.create(workspace=actor.workspace, job=job, user=actor.user)
        record(actor, "text.search", search.pk, **scope.parameters)
    return search


def find_text_search(actor: Actor, pk: int) -> TextSearch:
    """Finds one of the actor's own searches. Nobody can open another's."""
    return TextSearch.objects.of(actor.workspace).select_related("job").find(pk=pk, user=actor.user)


def term_of(search: TextSearch) -> str:
    if not (file := search.job.files.first()):
        raise Gone("This search was destroyed by an erasure, or with a log that it found.")
    return file.read().decode(errors="surrogatepass")


def terms_of_search(pk: int) -> list[str]:
    return [term_of(TextSearch.objects.find(pk=pk))]


def run_text_search(job: Job) -> Json:
    if not (search := TextSearch.objects.filter(job=job).first()):
        return {}
    scope = Scope.read(job.arguments)
    logs = logs_in(job.workspace, scope)
    executions = executions_containing(job.workspace, term_of(search), scope)
    batch: list[TextHit] = []
    digests: list[str] = []
    damaged: list[Log] = []

    def store_batch(done: int, total: int) -> None:
        with writing(job.workspace) if batch else contextlib.nullcontext():
            job.progress(done, total)
            if TextHit.objects.bulk_create(batch, ignore_conflicts=True):
                job.files.update(logs=digests[:MOST_LOGS_LINKED])  # erasing one of them then destroys the term
        batch.clear()

    terms = StoredTerms(terms_of_search, search.pk)
    for log, counts in scan(job.actor, terms, logs.filter(restricted=False), store_batch, damaged):
        batch.append(TextHit(workspace_id=job.workspace_id, search=search, log=log, occurrences=sum(counts.values())))
        digests.append(log.digest)
    limit = {"limited_to": job.repositories} if job.repositories else {}
    return (
        asdict(TextCoverage(job.done - len(damaged), not_searched(logs, damaged))) | limit | {"executions": executions}
    )


def not_searched(logs: QuerySet[Log], damaged: list[Log]) -> NotSearched:
    counts = logs.aggregate(
        restricted=Count("pk", filter=Q(state=Log.State.PRESENT, restricted=True)),
        deleted=Count("pk", filter=Q(state__in=Log.DELETED)),
        missing=Count("pk", filter=Q(state__in=Log.ABSENT, cited=True)),
    )
    return NotSearched(damaged=len(damaged), **counts)


def readable_hits(search: TextSearch) -> QuerySet[TextHit]:
    return search.hits.filter(log__state=Log.State.PRESENT, log__restricted=False)


def excerpts(actor: Actor, search: TextSearch, log: Log) -> list[Excerpt]:
    """The first place in each event, with secrets masked. The trail records the reading."""
    return analyse_for(actor, log, excerpts_in, term_of(search))


def forget_text_search(search: TextSearch) -> None:
    with writing(search.workspace):
        Job.objects.filter(pk=search.job_id, state__in=Job.UNFINISHED).update(state=Job.State.CANCELLED)
        for file in search.job.files.all():
            file.destroy()
        search.delete()


def forget_old_searches(workspace: Workspace) -> None:
    for search in TextSearch.objects.of(workspace).filter(job__created_at__lt=timezone.now() - KEPT_FOR):
        forget_text_search(search)
