from collections import defaultdict
from typing import Any

from django.contrib.postgres.aggregates import ArrayAgg
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render

from apeportal.web.lists import PAGE, PAGE_SIZE, Listing, address, listing
from apeportal.web.pages import download, page, streamed_download
from apeportal.workspaces.actors import READERS, Actor
from apeportal.workspaces.models import Workspace
from evidence.attribution.shares import SECONDS_FOR_SHARES
from evidence.formats.components import Kind
from evidence.records.models import Subject
from evidence.records.selectors import find_subject
from evidence.releases.deployments import running
from evidence.releases.models import Build, History, Tag
from evidence.releases.whereabouts import gaps_of, whereabouts
from reviews.shipping import selectors
from reviews.shipping.actions import CYCLONEDX, EXPORTERS, export_bill, export_bundle
from reviews.shipping.record import record_of, unverified_sources

UNCOUNTED_SHOWN = 10


def _frame(workspace: Workspace, tab: str) -> dict[str, Any]:
    uncounted = selectors.uncounted(workspace)
    return {"tab": tab, "uncounted": uncounted[:UNCOUNTED_SHOWN], "uncounted_total": uncounted.count()}


def _environments_by_digest(workspace: Workspace) -> dict[str, list[str]]:
    found = defaultdict(set)
    for one in running(workspace):
        for digest in one.shipped:
            found[digest].add(one.environment)
    return {digest: sorted(names) for digest, names in found.items()}


def _tags_by_commit(workspace: Workspace, commits: list[str]) -> dict[str, str]:
    tags = Tag.objects.of(workspace).filter(commit__in=commits).values("commit")
    names = tags.annotate(names=ArrayAgg("name", distinct=True)).values_list("commit", "names")
    return {commit: ", ".join(sorted(own)) for commit, own in names}


@page(*READERS)
def releases(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace = actor.workspace
    rows = selectors.ReleaseFilter(workspace, request.GET, selectors.releases(workspace)).qs
    found = listing(request, rows, {"name": "name", "repository": "history__repository", "size": "size"}, "-size")
    built = defaultdict(set)
    for build in Build.objects.of(workspace).filter(commit__in=[tag.commit for tag in found.rows]).exclude(artifact=""):
        built[build.commit].add(build.artifact)
    environments = _environments_by_digest(workspace)
    context = {
        "page": found,
        "rows": [(tag, len(built[tag.commit]), environments.get(tag.commit, [])) for tag in found.rows],
    }
    return render(request, "shipping/releases.html", context | _frame(workspace, "releases"))


@page(*READERS)
def artifacts(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace = actor.workspace
    rows = selectors.ShippedFilter(workspace, request.GET, selectors.artifacts(workspace)).qs
    found = listing(request, rows, {"name": "name", "repository": "repository", "received": "statement"}, "-received")
    tags = _tags_by_commit(workspace, [build.commit for build in found.rows])
    environments = _environments_by_digest(workspace)
    context = {
        "page": found,
        "rows": [(b, tags.get(b.commit, b.tag), environments.get(b.artifact, [])) for b in found.rows],
    }
    return render(request, "shipping/artifacts.html", context | _frame(workspace, "artifacts"))


@page(*READERS)
def environments(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace = actor.workspace
    found = running(workspace)
    tags = _tags_by_commit(workspace, [commit for one in found for commit in one.commits])
    context = {"rows": [(one, tags.get(one.commits[0], "")) for one in found]}
    return render(request, "shipping/environments.html", context | _frame(workspace, "environments"))


@page(*READERS)
def histories(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace = actor.workspace
    found = listing(
        request, History.objects.of(workspace), {"repository": "repository", "sent": "stated_at"}, "repository"
    )
    context = {"page": found, "rows": [(history, list(gaps_of(history))) for history in found.rows]}
    return render(request, "shipping/histories.html", context | _frame(workspace, "histories"))


@page(*READERS)
def release(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    workspace = actor.workspace
    found = selectors.find_release(workspace, digest, request.GET.get("repository", ""))
    record = record_of(workspace, *found, seconds=SECONDS_FOR_SHARES)
    shown = Paginator(record.commits, PAGE_SIZE).get_page(request.GET.get(PAGE))
    previous = address(request, page=shown.previous_page_number()) if shown.has_previous() else ""
    following = address(request, page=shown.next_page_number()) if shown.has_next() else ""
    judged = record.shown
    subjects = {row.commit: judged[row.commit][0] for row in shown if row.commit in judged}
    Subject.share_titles(list(subjects.values()))
    context = {
        "record": record,
        "contents": record.judged.contents,
        "page": Listing([(row, subjects.get(row.commit)) for row in shown], "", previous, following),
        "components": [(label, group) for label, group in record.components if group[0].kind != Kind.CONTEXT],
        "unverified_sources": unverified_sources(workspace, record.digest),
        "may_export": actor.may(*EXPORTERS),
    }
    return render(request, "shipping/release.html", context)


@page(*READERS)
def commit_whereabouts(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment of a commit's page. It is empty where nothing is known."""
    subject = find_subject(actor.workspace, digest)
    where = whereabouts(actor.workspace, {subject.value: subject.repository})[subject.value]
    is_known = where.merged is not None or where.releases or where.artifacts or where.environments
    return render(request, "shipping/whereabouts.html", {"where": is_known and where, "commit": subject.value})


@page(*EXPORTERS)
def bundle(request: HttpRequest, actor: Actor, digest: str) -> HttpResponseBase:
    name, pieces = export_bundle(actor, digest, request.GET.get("repository", ""))
    return streamed_download(pieces, name, "application/zip")


@page(*READERS)
def bill(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    name, data = export_bill(actor, digest, request.GET.get("repository", ""))
    return download(data, name, CYCLONEDX)
