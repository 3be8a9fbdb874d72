"""The search page, its fragments, and the component inventory."""

import re
from typing import Any

from django.core.cache import caches
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from apeportal.errors import Invalid
from apeportal.web.listing import PAGE_SIZE, listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor
from evidence.formats.values import sha256
from evidence.impact import inventory
from evidence.impact.candidates import Position
from evidence.impact.coverage import coverage, workspace_coverage
from evidence.impact.exports import TYPES
from evidence.impact.exposure import GRAPHED, exposure, graph
from evidence.impact.following import follow
from evidence.impact.models import Advisory, Incident, SavedSearch
from evidence.impact.queries import ADVISORY, ANY, FILTERS, SELECTORS, SIGNER, Query
from evidence.impact.saved import RESPONDERS
from evidence.impact.search import AT_ONCE, Search
from evidence.records.components import KIND_LABELS


def _rows(request: HttpRequest, search: Search) -> dict[str, Any]:
    """If the search stops before the page is full, its last row asks for the rest, with the number `shown`."""
    given = request.GET
    shown = int(given["shown"]) if re.fullmatch(r"[0-9]{1,9}", given.get("shown", "")) else 0
    limit = PAGE_SIZE - shown % PAGE_SIZE
    hits, rest = search.page(limit, Position.read(given.get("cursor", "")), given.get("status", ""), AT_ONCE)
    rows = follow(search.workspace, hits)
    return {
        "query": search.query,
        "rows": rows,
        "rest": rest,
        "shown": shown + len(hits),
        "is_full": len(hits) == limit,
    }


def _results(request: HttpRequest, actor: Actor, query: Query) -> dict[str, Any]:
    workspace, search = actor.workspace, Search.for_request(actor.workspace, query)
    found, is_unknown = _rows(request, search), not search.clues.sightings and query.selector not in (ADVISORY, SIGNER)
    named = Advisory.objects.of(workspace).filter(names__contains=[query.name.upper()]).defer("record")
    return found | {
        "graph": graph(query.name, found["rows"]),
        "graphed": min(GRAPHED, len(found["rows"])),
        "coverage": coverage(search),
        "near": inventory.near_names(workspace, query.name) if is_unknown else [],
        "advisories": named if query.selector == ADVISORY else [],
        "incident": Incident.objects.of(workspace).filter(search__query=query.parameters, closed_at=None).first(),
        "saved": SavedSearch.objects.of(workspace).filter(query=query.parameters).first(),
    }


@page(*READERS)
def impact(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Takes the API's parameters, as in `?tool=NAME`. The box sends `q` and `kind`, which are turned into those."""
    given = request.GET
    selector = next((name for name in SELECTORS if name in given), given.get("kind", ANY))
    text = given.get("q", given.get(selector, ""))
    context: dict[str, Any] = {
        "selectors": SELECTORS,
        "selector": selector,
        "text": text,
        "formats": TYPES,
        "tab": "search",
    }
    context |= {"may_respond": actor.may(*RESPONDERS), "repositories": ", ".join(given.getlist("repository"))}
    try:
        if text.strip() and "q" in given:
            filters = {name: given[name] for name in FILTERS if given.get(name)}
            query = Query.read(filters | inventory.read_box(actor.workspace, text, selector))
            return redirect(f"{reverse('impact')}?{query.encoded}")
        if text.strip():
            context |= _results(request, actor, Query.read(given))
        else:
            context["coverage"] = workspace_coverage(actor.workspace)
    except Invalid as refusal:
        return render(request, "impact/search.html", context | {"refusal": refusal}, status=refusal.status)
    return render(request, "impact/search.html", context)


@page(*READERS)
def more_hits(request: HttpRequest, actor: Actor) -> HttpResponse:
    search = Search.for_request(actor.workspace, Query.read(request.GET))
    return render(request, "impact/hit_rows.html", _rows(request, search))


@page(*READERS)
def summary(request: HttpRequest, actor: Actor) -> HttpResponse:
    """This reads every hit, so the page loads it apart."""
    workspace, query = actor.workspace, Query.read(request.GET)
    key = f"exposure:{workspace.pk}:{workspace.clock}:{sha256(query.encoded.encode())}"
    found = caches["process"].get_or_set(key, lambda: exposure(Search.for_request(workspace, query)))
    template = "impact/consequences.html" if "incident" in request.GET else "impact/summary.html"
    return render(request, template, {"exposure": found, "query": query})


@page(*READERS)
def suggest(request: HttpRequest, actor: Actor) -> HttpResponse:
    text = request.GET.get("q", "").strip()[:200]
    found = inventory.suggestions(actor.workspace, text, request.GET.get("kind", ANY)) if text else []
    return render(request, "impact/suggestions.html", {"suggestions": found})


@page(*READERS)
def components(request: HttpRequest, actor: Actor) -> HttpResponse:
    things = inventory.things(actor.workspace, request.GET.get("q", "").strip(), request.GET.get("kind", ""))
    sorts = {"name": "thing", "kind": "kind", "first": "first", "last": "last"}
    found = listing(request, things, sorts, "-last")
    rows = [(entry, KIND_LABELS[entry["kind"]]) for entry in inventory.described(found.rows)]
    return render(
        request, "impact/components.html", {"page": found, "rows": rows, "kinds": KIND_LABELS, "tab": "components"}
    )
