"""The fleet: who is recording, and the agents' commits that have no session."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.core.text import storable
from apeportal.db.bulk import with_ids
from apeportal.errors import Invalid
from apeportal.web.lists import listing, listing_in_memory
from apeportal.web.pages import page
from apeportal.workspaces.actors import SUPERVISORS, Actor
from evidence.explorer import fleet
from evidence.explorer.fleet import Activity, Developer
from evidence.explorer.search import subjects_among
from evidence.formats.components import fold
from evidence.records.models import Subject

SORTS: dict[str, Callable[[Developer], Any]] = {
    "name": lambda person: person.name,
    "state": lambda person: (list(Activity).index(person.activity), person.name),
    "sessions": lambda person: person.sessions,
    "session": lambda person: person.last_session.timestamp() if person.last_session else 0,
    "commit": lambda person: person.last_commit.timestamp() if person.last_commit else 0,
}
COMMIT_SORTS = {"ended": "ended_at", "owner": "owner", "repository": "repository"}
TONES = {Activity.COMMITTING: "warn", Activity.QUIET: "quiet", Activity.NEVER: "quiet", Activity.RECORDING: "good"}


def _chosen(people: list[Developer], query: str, state: str) -> list[Developer]:
    if state not in ("", *Activity):
        raise Invalid(f"The filter state cannot be read. Choose from: {'; '.join(Activity)}.")
    return [
        person
        for person in people
        if state in ("", person.activity)
        and any(fold(query) in fold(words) for words in (person.name, *map(" ".join, person.programs)))
    ]


@page(*SUPERVISORS)
def developers(request: HttpRequest, actor: Actor) -> HttpResponse:
    sessions, counted_at = fleet.latest_logs(actor.workspace).read()
    without_session, _ = fleet.ids_without_session(actor.workspace).read()
    people = fleet.developers(actor.workspace, sessions)
    chosen = _chosen(people, request.GET.get("q", ""), request.GET.get("state", ""))
    found = listing_in_memory(request, chosen, SORTS, "state")
    counts = Counter(person.activity for person in people)
    context = {
        "page": found,
        "rows": [(person, TONES[person.activity]) for person in found.rows],
        "states": list(Activity),
        "recording": counts[Activity.RECORDING],
        "quiet": counts[Activity.QUIET],
        "committing": counts[Activity.COMMITTING],
        "without_session": len(without_session),
        "counted_at": counted_at,
        "versions": fleet.versions_in_use(people),
    }
    return render(request, "explorer/fleet.html", context)


@page(*SUPERVISORS)
def commits(request: HttpRequest, actor: Actor) -> HttpResponse:
    ids, counted_at = fleet.ids_without_session(actor.workspace).read()
    rows = fleet.commits_without_session(actor.workspace).filter(with_ids(ids))
    if query := storable(request.GET.get("q", "").strip()):
        rows = subjects_among(rows, query)
    found = listing(request, rows, COMMIT_SORTS, "-ended")
    Subject.share_titles(found.rows)
    return render(request, "explorer/fleet_commits.html", {"page": found, "counted_at": counted_at})
