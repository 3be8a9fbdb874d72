"""Text search. The term is posted, and never stands in an address."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.errors import Gone, Invalid
from apeportal.web.listing import listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor
from evidence.impact import grep
from evidence.impact.models import TextSearch
from evidence.impact.passages import MOST_EXCERPTS
from evidence.impact.queries import Scope
from evidence.records.dossiers import subjects_citing

RECENT = 10


def _term(search: TextSearch) -> str:
    try:
        return grep.term_of(search)
    except Gone:
        return ""


@page(*READERS)
def text_searches(request: HttpRequest, actor: Actor) -> HttpResponse:
    refusal = None
    if request.method == "POST":
        try:
            return redirect(grep.start_text_search(actor, request.POST.get("text", ""), Scope.read(request.POST)))
        except Invalid as error:
            refusal = error
    own = TextSearch.objects.of(actor.workspace).filter(user=actor.user).select_related("job").order_by("-pk")
    context = {
        "recent": [(search, _term(search)) for search in own[:RECENT]],
        "refusal": refusal,
        "term": request.POST.get("text", ""),
        "given": request.POST,
        "tab": "text",
    }
    return render(request, "impact/text_searches.html", context, status=refusal.status if refusal else 200)


@page(*READERS)
def text_search(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    search = grep.find_text_search(actor, pk)
    if request.method == "POST":
        grep.forget_text_search(search)
        return redirect("grep")
    hits = grep.readable_hits(search).select_related("log")
    found = listing(request, hits, {"found": "id", "ended": "log__dated_at", "occurrences": "occurrences"}, "found")
    citing = subjects_citing(actor.workspace, [hit.log for hit in found.rows])
    context = {
        "search": search,
        "job": search.job,
        "term": grep.term_of(search),
        "given": search.job.arguments,
        "page": found,
        "count": hits.count(),
        "rows": [(hit, citing.get(hit.log_id, [])) for hit in found.rows],
        "tab": "text",
    }
    return render(request, "impact/text_search.html", context)


@page(*READERS)
def excerpts(request: HttpRequest, actor: Actor, pk: int, digest: str) -> HttpResponse:
    search = grep.find_text_search(actor, pk)
    log = search.hits.select_related("log").find(log__digest=digest).log
    context = {"log": log, "excerpts": grep.excerpts(actor, search, log), "most": MOST_EXCERPTS}
    return render(request, "impact/excerpts.html", context)
