"""Saved searches: their matches, and how those change."""

from uuid import UUID

from django.db.models import Count, Q
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.db.bulk import save_many
from apeportal.db.locks import exclusively, is_long_write_on, writing
from apeportal.db.sight import current_limit, whole
from apeportal.errors import Conflict, Invalid
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.impact.activity import catch_up
from evidence.impact.models import Difference, Incident, Match, MatchKey, SavedSearch, Status
from evidence.impact.search.candidates import Narrowing
from evidence.impact.search.component_match import UnknownAdvisory, match_components
from evidence.impact.search.hits import AT_ONCE, EVERYWHERE, Hit, Search
from evidence.impact.search.matches import ComponentMatches
from evidence.impact.search.query import Query
from evidence.impact.selectors import found_compromised
from evidence.records.models import Subject

RESPONDERS = (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)
EXAMPLES = 100
EXAMPLES_IN_NOTICE = 10
STORED_AT_ONCE = 20_000
LONGEST_TITLE = 200


def read_words(text: str, what: str, longest: int = LONGEST_TITLE) -> str:
    """Text that a person typed, ready to store. `what` names it in the error."""
    text = storable(text).strip()
    if not 0 < len(text) <= longest:
        raise Invalid(f"Give {what} of 1 to {longest:,} characters.")
    return text


def match_key(hit: Hit) -> MatchKey:
    if hit.execution:
        return None, None, hit.execution
    return (hit.id, None, None) if hit.subject else (None, hit.id, None)


def match_of(workspace_id: int, hit: Hit) -> Match:
    """Not stored, and of no search or incident yet."""
    subject, log, execution = match_key(hit)
    return Match(
        workspace_id=workspace_id,
        subject_id=subject,
        log_id=log,
        execution_id=execution and UUID(execution),
        status=hit.status,
        logs=hit.logs,
        commit=hit.subject or "",
        repository=hit.repository if hit.subject else "",
        ended_at=hit.ended_at,
    )


def search_of(saved: SavedSearch, *, catching_up: bool = False) -> Search:
    """The search, with the commits that its open incident has found compromised.

    `catching_up` first indexes what executions have just reported, so it is for callers outside the write lock.
    """
    is_behind = catching_up and not catch_up(saved.workspace)
    query = Query.stored(saved.query)
    try:
        matched = match_components(saved.workspace, query)
    except UnknownAdvisory:
        matched = ComponentMatches(notes=[f"{query.name} has been deleted, so it matches nothing."])
    return Search(saved.workspace, query, matched, is_behind=is_behind, compromised=lambda: found_compromised(saved))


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
        name = change["subject"] or (f"log {change['log']}" if change["log"] else f"execution {change['execution']}")
        lines.append(f"{name}: {change['before'] or 'no hit'} -> {change['after'] or 'no hit'}")
    title = f"Impact changed: {saved.name}"
    place: Incident | SavedSearch = saved
    incident = saved.incidents.order_by("pk").last()
    if incident and not incident.closed_at:
        place = incident
    elif incident and difference.new + difference.changed:
        title = f"Hits since incident {incident.pk} was closed: {incident.title}"
        place = incident
    notify(saved.workspace, Topic.INCIDENTS, title, "\n".join(lines), place.get_absolute_url())


class SearchRun:
    """One run of a saved search. It looks only at subjects that have changed, unless an advisory or a label has."""

    def __init__(self, saved: SavedSearch) -> None:
        self.saved = saved
        self.clock = saved.workspace.clock
        self.search = search_of(saved)
        is_whole = not saved.ran_at or saved.basis != self.search.basis
        self.narrowing = EVERYWHERE if is_whole else Narrowing(changed_after=saved.clock)
        self.difference = Difference(workspace=saved.workspace, search=saved, new=0, changed=0, gone=0, examples=[])
        # Not yet stored: matches to add or replace, by subject and log, and the ids of those to delete.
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

    def _add_example(
        self, subject: str | None, logs: list[str], execution: object, before: str | None, after: str | None
    ) -> None:
        if len(self.difference.examples) < EXAMPLES:
            example = {"subject": subject, "log": None if subject or execution else logs[0]}
            if execution:
                example["execution"] = str(execution)
            self.difference.examples.append(example | {"before": before, "after": after})

    def _compare(self, hits: list[Hit]) -> list[int]:
        """Notes which of the hits are new or changed. Returns the ids of the matches that they had."""
        keyed = {match_key(hit): hit for hit in hits}
        subjects, logs, executions = zip(*keyed, strict=True)
        others = Q(log__in=logs) | Q(log=None, execution__in=executions)
        rows = self.saved.matches.filter(Q(subject__in=subjects) | Q(others, subject=None))
        stored = {match.key: match for match in rows}
        for key, hit in keyed.items():
            old = stored.get(key)
            new = match_of(self.saved.workspace_id, hit)
            new.search_id = self.saved.pk
            if old and (old.status, set(old.logs)) == (new.status, set(new.logs)):
                if (old.repository, old.ended_at) != (new.repository, new.ended_at):
                    new.pk = old.pk  # nobody need look at it again
                    self.fresh[key] = new
                continue
            self.fresh[key] = new
            if old:
                self.outdated.append(old.pk)
                self.difference.changed += 1
            else:
                self.difference.new += 1
            self._add_example(hit.subject, hit.logs, hit.execution, old.status if old else None, hit.status)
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
        lost = Match.objects.filter(pk__in=sorted(gone)[:EXAMPLES])
        for subject, logs, execution, status in lost.values_list("subject__value", "logs", "execution", "status"):
            self._add_example(subject, logs, execution, status, None)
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


def _as_seen(saved: SavedSearch) -> SavedSearch:
    """It runs on the whole workspace, and a limited reader gets only their own share of its totals."""
    if current_limit() is None:
        return saved
    return SavedSearch.objects.of(saved.workspace).select_related("workspace").find(pk=saved.pk)


def rerun(saved: SavedSearch, *, announce: bool = False) -> SavedSearch:
    """Brings the matches up to date. Call outside the write lock. A first run is reported only with `announce`."""
    with whole(), exclusively(f"saved search {saved.pk}", wait=True):
        catch_up(saved.workspace)
        saved = _reread(saved)
        if not saved.is_current:
            SearchRun(saved).finish(announce)
    return _as_seen(saved)


def rerun_if_quick(saved: SavedSearch) -> SavedSearch:
    """As `rerun`, for pages.

    A long run, or one during a long write, is left to the schedule. Until then the search is not `is_current`.
    """
    with whole(), exclusively(f"saved search {saved.pk}") as ours:
        catch_up(saved.workspace)
        saved = _reread(saved)
        if ours and not saved.is_current and not is_long_write_on(saved.workspace):
            run = SearchRun(saved)
            if run.is_quick:
                run.finish(announce=False)
    return _as_seen(saved)


def rerun_all(workspace: Workspace) -> None:
    for saved in SavedSearch.objects.of(workspace).only("pk"):
        rerun(saved)
