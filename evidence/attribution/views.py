"""The change beside its sessions, for the pages of a review and of a commit."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apeportal.errors import NotFound
from apeportal.web.numbers import number_in
from apeportal.web.pages import download, page
from apeportal.workspaces.actors import READERS, Actor
from evidence.attribution.agent_trace import MEDIA_TYPE, agent_trace
from evidence.attribution.diff import FileDiff, file_diffs, lines_by_event
from evidence.attribution.selectors import Authorship, authorship_of
from evidence.attribution.summary import Summary
from evidence.explorer.sittings import note_reading
from evidence.findings.scanner import hide_secrets
from evidence.formats.changes import CUT_NOTES, title_of
from evidence.records.changes import CitedChange
from evidence.records.models import Log
from evidence.records.selectors import Dossier, dossiers, find_subject
from evidence.records.sessions import Outline, Recording

# With more bytes of change and logs than this, the page comes first and the diff follows.
LARGEST_IN_PAGE = 2 * 2**20


def find_authorship(actor: Actor, digest: str, change: str = "") -> Authorship:
    """With the commit's own change, or with the one that a page has begun to show."""
    (dossier,) = dossiers(actor.workspace, [find_subject(actor.workspace, digest)])
    return authorship_of(actor, dossier, lambda cited: change in ("", cited.log.digest), whole_range=False)


def _context(actor: Actor, found: Authorship) -> dict[str, Any]:
    for log in found.logs:
        note_reading(actor, log)
    context: dict[str, Any] = {"authorship": found, "summary": Summary(found)}
    if change := found.change:
        traced, added = found.counts
        context |= {
            "change": change,
            "message_body": hide_secrets(change.message.strip().partition("\n")[2].strip()),
            "range_titles": [(commit.id, hide_secrets(title_of(commit.message))) for commit in change.commits],
            "cut_note": CUT_NOTES[change.cut] if change.cut else "",
            "diffs": file_diffs(found),
            "lines_by_event": lines_by_event(found),
            "added": sum(file.added for file in change.files),
            "removed": sum(file.removed for file in change.files),
            "traced": traced,
            "unknown": added - traced,
        }
    return context


def _recordings(logs: Sequence[Log]) -> list[Recording]:
    sessions = defaultdict(list)
    for log in logs:
        sessions[log.session_id].append(log)
    return [recording for members in sessions.values() for recording in Outline(members).recordings]


def change_context(
    actor: Actor, dossier: Dossier, logs: Sequence[Log], statements: Collection[str] | None = None
) -> dict[str, Any]:
    """For `attribution/summary.html` and `workbench.html`. A review shows only a change that its `statements` cite."""

    def counts(cited: CitedChange) -> bool:
        return statements is None or cited.statement.digest in statements

    found = authorship_of(actor, dossier, counts, whole_range=True)
    context: dict[str, Any] = _context(actor, found) if found.size <= LARGEST_IN_PAGE else {"authorship": found}
    if (summary := context.get("summary")) and summary.behind:
        asked, _ = summary.behind[0]  # a long session may have done much else first
        context["focus"] = {"log": asked.log.digest, "event": asked.event}
    return context | {"recordings": _recordings(logs)}


@page(*READERS)
def change(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment: the summary and the diff, where they were too costly to come with the page."""
    return render(
        request,
        "attribution/later.html",
        _context(actor, find_authorship(actor, digest, request.GET.get("change", ""))),
    )


@page(*READERS)
def lines(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment: one file's lines, or more of them."""
    found = find_authorship(actor, digest, request.GET.get("change", ""))
    number = number_in(request, "file") or 0
    if number >= len(files := found.files):
        raise NotFound(found.refusal or "This change has no such file.")
    diff = FileDiff(found, number, *files[number], start=number_in(request, "start") or 0)
    return render(request, "attribution/lines.html", {"diff": diff})


def agent_trace_file(actor: Actor, digest: str) -> HttpResponse:
    found = find_authorship(actor, digest)
    name = f"commit-{found.subject.value[:10]}.agent-trace.json"
    return download(msgspec.json.encode(agent_trace(found)), name, MEDIA_TYPE)


@page(*READERS)
def agent_trace_download(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    return agent_trace_file(actor, digest)
