"""Saved searches: their matches, how those change, and signed snapshots of them."""

import io

import msgspec
from django.db.models import Count, Q
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.db.bulk import save_many
from apeportal.db.locks import exclusively, is_long_write_on, writing
from apeportal.errors import Conflict, Invalid
from apeportal.jobs.models import Job
from apeportal.jobs.runner import start_job
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import Resource, portal_predicate
from evidence.formats.values import Json, sha256, timestamp
from evidence.impact.models import Difference, Match, SavedSearch, Snapshot, Status
from evidence.impact.search.component_match import advisories_named
from evidence.impact.search.coverage import count_now, coverage
from evidence.impact.search.hits import AT_ONCE, EVERYWHERE, Hit, Search
from evidence.impact.search.query import ADVISORY, Query
from evidence.impact.search.sql import Narrowing
from evidence.records.keys import issue
from evidence.records.models import Subject

RESPONDERS = (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)
EXAMPLES = 100
EXAMPLES_IN_NOTICE = 10
STORED_AT_ONCE = 20_000
LONGEST_TITLE = 200
IMPACT_RESULT = portal_predicate("impact-result")

# What a hit and its match have in common: the id of a subject, or else of a log.
MatchKey = tuple[int | None, int | None]


def read_words(text: str, what: str, longest: int = LONGEST_TITLE) -> str:
    """Text that a person typed, ready to store. `what` names it in the error."""
    text = storable(text).strip()
    if not 0 < len(text) <= longest:
        raise Invalid(f"Give {what} of 1 to {longest:,} characters.")
    return text


def match_key(hit: Hit) -> MatchKey:
    return (hit.id, None) if hit.subject else (None, hit.id)


def search_of(saved: SavedSearch) -> Search:
    return Search(saved.workspace, Query.stored(saved.query))


def save_without_running(actor: Actor, query: Query, name: str = "") -> SavedSearch:
    """Saving the same query again gives the search that is already saved."""
    name = read_words(name or str(query)[:LONGEST_TITLE], "a name")
    Search(actor.workspace, query)  # refuses an unknown advisory or key
    with actor.acting(*READERS):
        saved = SavedSearch.objects.of(actor.workspace).filter(query=query.parameters).first()
        if not saved:
            saved = SavedSearch.objects.create(
                workspace=actor.workspace, name=name, query=query.parameters, saved_by=actor.name
            )
            record(actor, "search.save", saved.pk, selector=query.selector)
    return saved


def save_search(actor: Actor, query: Query, name: str = "", *, announce: bool = False) -> SavedSearch:
    return rerun(save_without_running(actor, query, name), announce=announce)


def is_in_use(saved: SavedSearch) -> bool:
    return saved.incidents.exists() or saved.snapshots.exists()


def roles_to_forget(actor: Actor, saved: SavedSearch) -> tuple[Role, ...]:
    return READERS if saved.saved_by == actor.name else RESPONDERS


def forget_search(actor: Actor, saved: SavedSearch) -> None:
    with actor.acting(*roles_to_forget(actor, saved)):
        if is_in_use(saved):
            raise Conflict("This search cannot be deleted, because an incident or a frozen result uses it.")
        record(actor, "search.forget", saved.pk)
        saved.delete()


def _announce(saved: SavedSearch, difference: Difference) -> None:
    lines = [f"{difference.new} new, {difference.changed} changed, {difference.gone} gone."]
    lines += [f"Now {saved.affected} affected and {saved.possible} possible."]
    for change in difference.examples[:EXAMPLES_IN_NOTICE]:
        name = change["subject"] or f"log {change['log']}"
        lines.append(f"{name}: {change['before'] or 'no hit'} -> {change['after'] or 'no hit'}")
    place = saved.incidents.filter(closed_at=None).first() or saved
    notify(
        saved.workspace, Topic.INCIDENTS, f"Impact changed: {saved.name}", "\n".join(lines), place.get_absolute_url()
    )


class SearchRun:
    """One run of a saved search. It looks only at subjects that have changed, unless an advisory or a label has."""

    def __init__(self, saved: SavedSearch) -> None:
        self.saved = saved
        self.clock = saved.workspace.clock
        self.search = search_of(saved)
        is_whole = not saved.ran_at or saved.basis != self.search.basis
        self.narrowing = EVERYWHERE if is_whole else Narrowing(changed_after=saved.clock)
        self.difference = Difference(workspace=saved.workspace, search=saved, new=0, changed=0, gone=0, examples=[])
        # Not yet stored: matches to add, by subject and log, and the ids of those to delete.
        self.fresh: dict[MatchKey, Match] = {}
        self.outdated: list[int] = []

    @property
    def is_quick(self) -> bool:
        has_many = self.narrowing == EVERYWHERE and self.saved.affected + self.saved.possible > AT_ONCE
        return not has_many and self.search.is_quick(self.narrowing)

    def _matches_in_doubt(self) -> set[int]:
        """The matches that are gone unless this run finds them again."""
        ids = self.saved.matches.values_list("pk", flat=True)
        if self.narrowing == EVERYWHERE:
            return set(ids)
        changed = Subject.objects.of(self.saved.workspace).filter(revision__gt=self.saved.clock)
        return {*ids.filter(subject=None), *ids.filter(subject__in=changed)}

    def _add_example(self, subject: str | None, logs: list[str], before: str | None, after: str | None) -> None:
        examples = self.difference.examples
        if len(examples) < EXAMPLES:
            examples.append({"subject": subject, "log": None if subject else logs[0], "before": before, "after": after})

    def _compare(self, hits: list[Hit]) -> list[int]:
        """Notes which of the hits are new or changed. Returns the ids of the matches that they had."""
        keyed = {match_key(hit): hit for hit in hits}
        subjects, logs = zip(*keyed, strict=True)
        rows = self.saved.matches.filter(Q(subject__in=subjects) | Q(subject=None, log__in=logs))
        stored = {(match.subject_id, match.log_id): match for match in rows}
        for (subject, log), hit in keyed.items():
            old = stored.get((subject, log))
            if old and (old.status, set(old.logs)) == (hit.status, set(hit.logs)):
                continue
            self.fresh[subject, log] = Match(
                workspace_id=self.saved.workspace_id,
                search_id=self.saved.pk,
                subject_id=subject,
                log_id=log,
                status=hit.status,
                logs=hit.logs,
            )
            if old:
                self.outdated.append(old.pk)
                self.difference.changed += 1
            else:
                self.difference.new += 1
            self._add_example(hit.subject, hit.logs, old.status if old else None, hit.status)
        return [match.pk for match in stored.values()]

    def _store(self) -> bool:
        """Stores the changes so far. Call under the write lock. False if the search has been deleted meanwhile."""
        saved = self.saved
        row = SavedSearch.objects.filter(pk=saved.pk)
        if not row.exists():
            return False
        if self.fresh or self.outdated:
            Match.objects.filter(pk__in=self.outdated).delete()
            save_many(list(self.fresh.values()))
            counts = dict(saved.matches.values_list("status").annotate(Count("pk")))
            saved.affected = counts.get(Status.AFFECTED, 0)
            saved.possible = counts.get(Status.POSSIBLE, 0)
            row.update(affected=saved.affected, possible=saved.possible)
            self.fresh = {}
            self.outdated = []
        return True

    def finish(self, announce: bool) -> None:
        """Runs the search, stores its matches, and tells people what has changed."""
        saved = self.saved
        difference = self.difference
        # Read first: a subject that changes during the search is then at worst found twice, and never dropped.
        gone = self._matches_in_doubt()
        for _, hits in self.search.batches(self.narrowing):
            if not SavedSearch.objects.filter(pk=saved.pk).exists():  # cancelled
                return
            if hits:
                gone.difference_update(self._compare(hits))
            if len(self.fresh) >= STORED_AT_ONCE:
                with writing(saved.workspace):
                    if not self._store():
                        return
        lost = Match.objects.filter(pk__in=sorted(gone)[:EXAMPLES]).values_list("subject__value", "logs", "status")
        for subject, logs, status in lost:
            self._add_example(subject, logs, status, None)
        difference.gone = len(gone)
        self.outdated += gone
        with writing(saved.workspace):
            if not self._store():
                return
            if difference.examples and (announce or saved.ran_at):
                difference.save()
                _announce(saved, difference)
            saved.clock = self.clock
            saved.basis = self.search.basis
            saved.ran_at = timezone.now()
            saved.save(update_fields=["clock", "basis", "ran_at"])


def _reread(saved: SavedSearch) -> SavedSearch:
    return SavedSearch.objects.select_related("workspace").filter(pk=saved.pk).first() or saved


def rerun(saved: SavedSearch, *, announce: bool = False) -> SavedSearch:
    """Brings the matches up to date. Call outside the write lock. A first run is reported only with `announce`."""
    with exclusively(f"saved search {saved.pk}", wait=True):
        saved = _reread(saved)
        if not saved.is_current:
            SearchRun(saved).finish(announce)
    return saved


def rerun_if_quick(saved: SavedSearch) -> SavedSearch:
    """As `rerun`, for pages.

    A long run, or one during a long write, is left to the schedule. Until then the search is not `is_current`.
    """
    with exclusively(f"saved search {saved.pk}") as ours:
        saved = _reread(saved)
        if ours and not saved.is_current and not is_long_write_on(saved.workspace):
            run = SearchRun(saved)
            if run.is_quick:
                run.finish(announce=False)
    return saved


def rerun_all(workspace: Workspace) -> None:
    for saved in SavedSearch.objects.of(workspace).only("pk"):
        rerun(saved)


def _result(search: Search, job: Job | None) -> tuple[bytes, dict[str, int]]:
    """Every hit as a JSON file, and the number of hits by status."""
    file = io.BytesIO()
    counts = dict.fromkeys(Status.values, 0)
    comma = b""
    file.write(b'{"results":[')
    for _, hits in search.batches():
        if job:
            job.progress(sum(counts.values()))
        for hit in hits:
            file.write(comma + msgspec.json.encode({"subject": hit.subject, "status": hit.status, "logs": hit.logs}))
            counts[hit.status] += 1
            comma = b","
    file.write(b"]}")
    return file.getvalue(), counts


def freeze(actor: Actor, saved: SavedSearch, job: Job | None = None) -> Snapshot:
    """Signs the search's result as it is now. A `job` is told of the progress."""
    actor.require(*RESPONDERS)
    saved.workspace.refresh_from_db()
    count_now(saved.workspace)  # or a large workspace's coverage could be minutes old
    search = search_of(saved)
    covered = coverage(search).without_names()
    result, counts = _result(search, job)
    records = advisories_named(actor.workspace, search.query.name) if search.query.selector == ADVISORY else []
    predicate: Json = {
        "query": saved.query,
        "advisories": [{"id": advisory.identifier, "sha256": sha256(advisory.data)} for advisory in records],
        "counts": counts,
        "coverage": covered,
        "frozenBy": actor.name,
        "frozenAt": timestamp(timezone.now()),
    }
    with actor.acting(*RESPONDERS):
        subject = Resource("impact-result.json", {"sha256": sha256(result)})
        envelope = issue(actor.workspace, IMPACT_RESULT, [subject], predicate)
        record(actor, "search.freeze", saved.pk, evidence=envelope.digest)
        return saved.snapshots.create(
            workspace=actor.workspace, envelope=envelope, result=result, hits=sum(counts.values()), frozen_by=actor.name
        )


def start_freeze(actor: Actor, saved: SavedSearch) -> None:
    """A short result is frozen at once. A long one becomes a job."""
    actor.require(*RESPONDERS)
    if search_of(saved).is_quick():
        freeze(actor, saved)
        return
    with actor.acting(*RESPONDERS):
        saved.freezing = start_job(actor, "Freeze a search's result", run_freeze, search=saved.pk)
        saved.save(update_fields=["freezing"])


def run_freeze(job: Job) -> None:
    saved = SavedSearch.objects.of(job.workspace).find(pk=job.arguments["search"])
    # A job that runs again after a crash may have frozen the result already.
    if not saved.snapshots.filter(frozen_at__gt=job.created_at, frozen_by=job.actor.name).exists():
        freeze(job.actor, saved, job)
