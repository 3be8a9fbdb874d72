"""The list of repositories, and what a typed pattern matches."""

import re
from dataclasses import dataclass

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.errors import Invalid
from apeportal.web.lists import filtered, listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import repository_name
from evidence.formats.patterns import on_any_host, read_pattern
from evidence.records.forms import RepositoryFilter
from evidence.records.models import Repository
from evidence.records.repositories import matching

MOST_PREVIEWED = 10
MOST_NAMED = 5
MOST_SUGGESTED = 50


@dataclass
class Preview:
    """What one typed pattern matches, or why it is refused."""

    pattern: str = ""
    refusal: str = ""
    count: int = 0
    # Some that it matches or, if there are none, some that may be meant.
    names: tuple[str, ...] = ()


def _containing(workspace: Workspace, typed: str, most: int) -> tuple[str, ...]:
    found = Repository.objects.of(workspace).filter(name__contains=repository_name(typed).strip("*"))
    return tuple(found.order_by("name").values_list("name", flat=True)[:most])


def _preview(workspace: Workspace, typed: str, needs_host: bool) -> Preview:
    try:
        pattern = read_pattern(typed, needs_host=needs_host)
    except Invalid as refusal:
        return Preview(refusal=str(refusal), names=_containing(workspace, typed, MOST_NAMED))
    found = matching(workspace, [pattern] if needs_host else on_any_host([pattern]))
    if names := tuple(found.order_by("name").values_list("name", flat=True)[:MOST_NAMED]):
        return Preview(pattern, count=found.count(), names=names)
    last_step = pattern.rstrip("/*").rpartition("/")[2]
    return Preview(pattern, names=_containing(workspace, last_step, MOST_NAMED))


@page(*READERS)
def repositories(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = filtered(RepositoryFilter(request.GET, Repository.objects.of(actor.workspace)))
    return render(request, "records/repositories.html", {"page": listing(request, rows, {"name": "name"}, "name")})


@page(*READERS)
def preview(request: HttpRequest, actor: Actor) -> HttpResponse:
    """What the patterns in the form's control named by `field` match today."""
    typed = re.findall(r"[^\s,;]+", request.GET.get(request.GET.get("field", ""), ""))
    needs_host = "any_host" not in request.GET
    previews = [_preview(actor.workspace, pattern, needs_host) for pattern in typed[:MOST_PREVIEWED]]
    return render(request, "records/pattern_matches.html", {"previews": previews, "more": len(typed) - len(previews)})


@page(*READERS)
def suggestions(request: HttpRequest, actor: Actor) -> HttpResponse:
    names = _containing(actor.workspace, request.GET.get("repository", ""), MOST_SUGGESTED)
    return render(request, "records/repository_options.html", {"names": names})
