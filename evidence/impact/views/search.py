"""The pages for impact search, text search, their exports and the component inventory."""

from typing import Any

from django.core.cache import caches
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apeportal.db.sight import current_limit
from apeportal.errors import Gone, Invalid
from apeportal.web.lists import PAGE_SIZE, listing
from apeportal.web.numbers import number_in
from apeportal.web.pages import download, page, streamed_download
from apeportal.workspaces.actors import READERS, Actor
from evidence.formats.components import Kind
from evidence.formats.values import sha256
from evidence.impact.exports import TYPES, ImpactExport, RowFilter, find_export, is_kept, read_export, start_export
from evidence.impact.filters import InventoryFilter
from evidence.impact.frozen import FrozenResult, result_of
from evidence.impact.models import Advisory, Incident, SavedSearch, Snapshot, TextSearch
from evidence.impact.passages import MOST_EXCERPTS
from evidence.impact.saved_searches import RESPONDERS
from evidence.impact.search import inventory
from evidence.impact.search.candidates import Position
from evidence.impact.search.component_match import advisories_named
from evidence.impact.search.coverage import coverage, workspace_coverage
from evidence.impact.search.details import with_details
from evidence.impact.search.exposure import MOST_HITS_DRAWN, exposure, hit_graph
from evidence.impact.search.hits import AT_ONCE, Search
from evidence.impact.search.query import ADVISORY, ANY, FILTERS, SELECTORS, SIGNER, Query, Scope
from evidence.impact.text_search import (
    excerpts,
    find_text_search,
    forget_text_search,
    readable_hits,
    start_text_search,
    term_of,
)
from evidence.records.models import Component
from evidence.records.selectors import KIND_LABELS, subjects_citing

RECENT_TEXT_SEARCHES = 10


def _rows(request: HttpRequest, search: Search) -> dict[str, Any]:
    """The next hits. If the search stops before the page is full, a last row asks for the rest with `shown`."""
    given = request.GET
    shown = number_in(request, "shown") or 0
    limit = PAGE_SIZE - shown % PAGE_SIZE
    hits, rest = search.page(limit, Position.read(given.get("cursor", "")), given.get("status", ""), AT_ONCE)
    rows = with_details(search.workspace, hits)
    return {
        "query": search.query,
        "rows": rows,
        "rest": rest,
        "shown": shown + len(hits),
        "is_full": len(hits) == limit,
    }


def _results(request: HttpRequest, actor: Actor, query: Query) -> dict[str, Any]:
    workspace = actor.workspace
    search = Search.for_request(workspace, query)
    found = _rows(request, search)
    is_unknown = not search.matched.ids_that_hit and query.selector not in (ADVISORY, SIGNER)
    records = advisories_named(workspace, query.name) if query.selector == ADVISORY else []
    named = Advisory.objects.of(workspace).filter(identifier__in=[record.identifier for record in records])
    return found | {
        "graph": hit_graph(query, found["rows"]),
        "graphed": min(MOST_HITS_DRAWN, len(found["rows"])),
        "coverage": coverage(search),
        "near": inventory.near_names(workspace, query.name) if is_unknown else [],
        "advisories": named.defer("record"),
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
        "may_respond": actor.may_everywhere(*RESPONDERS),
        "repositories": ", ".join(given.getlist("repository")),
    }
    try:
        if text.strip() and "q" in given:
            filters = {name: given[name] for name in FILTERS if given.get(name)}
            last = QueryDict(given.get("last"))
            if last and text.strip() not in (last.get(name) for name in SELECTORS):
                # The kind and the range belong to the last name, unless they were changed along with it.
                selector = ANY if selector in last else selector
                if filters.get("versions") == last.get("versions"):
                    filters.pop("versions", None)
            query = Query.read(filters | inventory.read_search_box(actor.workspace, text, selector))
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
    """A fragment with the counts and the chart. It reads every hit, so the page loads it apart."""
    workspace = actor.workspace
    query = Query.read(request.GET)
    key = f"exposure:{workspace.pk}:{workspace.clock}:{sha256(repr((query.encoded, current_limit())).encode())}"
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
    workspace = actor.workspace
    chosen = InventoryFilter(workspace, request.GET, Component.objects.of(workspace)).qs
    sorts = {"name": "entry_key", "kind": "kind", "first": "first", "last": "last"}
    found = listing(request, inventory.group(chosen), sorts, "-last")
    rows = [(entry, KIND_LABELS[Kind(entry.kind)]) for entry in inventory.entries(found.rows)]
    return render(
        request, "impact/components.html", {"page": found, "rows": rows, "kinds": KIND_LABELS, "tab": "components"}
    )


def _term(search: TextSearch) -> str:
    try:
        return term_of(search)
    except Gone:
        return ""


@page(*READERS)
def text_searches(request: HttpRequest, actor: Actor) -> HttpResponse:
    refusal = None
    if request.method == "POST":
        try:
            return redirect(start_text_search(actor, request.POST.get("text", ""), Scope.read(request.POST)))
        except Invalid as error:
            refusal = error
    own = TextSearch.objects.of(actor.workspace).filter(user=actor.user).select_related("job").order_by("-pk")
    context = {
        "recent": [(search, _term(search)) for search in own[:RECENT_TEXT_SEARCHES]],
        "refusal": refusal,
        "term": request.POST.get("text", ""),
        "given": request.POST,
        "tab": "text",
    }
    return render(request, "impact/text_searches.html", context, status=refusal.status if refusal else 200)


@page(*READERS)
def text_search(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    search = find_text_search(actor, pk)
    if request.method == "POST":
        forget_text_search(search)
        return redirect("grep")
    hits = readable_hits(search).select_related("log")
    found = listing(request, hits, {"found": "id", "ended": "log__dated_at", "occurrences": "occurrences"}, "found")
    citing = subjects_citing(actor.workspace, [hit.log for hit in found.rows])
    context = {
        "search": search,
        "job": search.job,
        "term": term_of(search),
        "given": search.job.arguments,
        "page": found,
        "count": hits.count(),
        "rows": [(hit, citing.get(hit.log_id, [])) for hit in found.rows],
        "tab": "text",
    }
    return render(request, "impact/text_search.html", context)


@page(*READERS)
def text_excerpts(request: HttpRequest, actor: Actor, pk: int, digest: str) -> HttpResponse:
    search = find_text_search(actor, pk)
    log = search.hits.select_related("log").find(log__digest=digest).log
    context = {"log": log, "excerpts": excerpts(actor, search, log), "most": MOST_EXCERPTS}
    return render(request, "impact/excerpts.html", context)


@require_POST
@page(*READERS)
def new_export(
    request: HttpRequest, actor: Actor, incident: int | None = None, snapshot: int | None = None
) -> HttpResponseBase:
    """A short result downloads at once. A long one becomes a job."""
    kind = request.POST.get("format", "")
    status = request.GET.get("status", "")
    if snapshot is not None:
        export = ImpactExport(FrozenResult.of_snapshot(Snapshot.objects.of(actor.workspace).find(pk=snapshot)), kind)
    elif incident is not None:
        row = Incident.objects.of(actor.workspace).find(pk=incident)
        only = RowFilter(request.GET.get("triage", "").strip(), request.GET.get("q", "").strip())
        export = ImpactExport(
            result_of(row), kind, status, row, with_notes=actor.may_wherever_they_read(*RESPONDERS), only=only
        )
    else:
        export = ImpactExport(Search.for_request(actor.workspace, Query.read(request.GET)), kind, status)
    if not export.search.is_quick():
        return redirect("impact-export", start_export(actor, export).pk)
    return download(b"".join(piece for _, piece in export.pieces(actor)), f"{export.name}.{kind}", TYPES[kind])


@page(*READERS)
def export(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    job = find_export(actor, pk)
    context = {"job": job, "query": Query.stored(job.arguments["query"]), "is_kept": is_kept(job)}
    return render(request, "impact/export.html", context)


@page(*READERS)
def export_file(request: HttpRequest, actor: Actor, pk: int, name: str) -> HttpResponseBase:
    job = find_export(actor, pk)
    return streamed_download(read_export(job, name), name, TYPES[job.arguments["kind"]])
