"""The timeline and its pieces. No text stays in memory between requests, where an erasure could not reach it."""

import base64
from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.html import format_html

from apeportal.errors import Invalid, NotFound
from apeportal.trail.chain import record
from apeportal.web.numbers import number_in
from apeportal.web.templatetags.portal import visible
from apeportal.workspaces.actors import Actor
from evidence.explorer.block_text import BlockText
from evidence.explorer.blocks import Block, blocks_of, written_out
from evidence.explorer.kept import records_behind, timeline_of
from evidence.explorer.rows import TimelinePage, shortened
from evidence.explorer.sittings import note_reading
from evidence.explorer.strip import strip_of
from evidence.explorer.timeline import Timeline, TimelineFilter
from evidence.formats.logs.events import Event
from evidence.formats.matching import read_term
from evidence.records.logs import find_log, require_readable
from evidence.records.models import Log, TrustedKey
from evidence.records.ownership import session_page

# Findings take longer than reading, so a larger log's overview follows in a request of its own.
LARGEST_WITH_OVERVIEW = 300_000
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def _timeline(actor: Actor, log: Log) -> Timeline:
    require_readable(actor, log)
    timeline = timeline_of(log)
    note_reading(actor, log)
    return timeline


def _term(request: HttpRequest) -> str:
    term = request.POST.get("q", "").strip()
    return read_term(term) if term else ""


def _piece(request: HttpRequest, log: Log, timeline: Timeline, *, whole_page: bool) -> TimelinePage:
    asked = request.POST or request.GET
    event = number_in(request, "event" if "event" in request.GET else "linked")
    event = event if event is not None and event < len(timeline.events) else None
    # A tool's name is offered shortened, so that a long or secret one stays out of the address.
    tool = ""
    if "tool" in asked:
        tool = next((name for name, _ in timeline.tool_counts() if shortened(name) == asked["tool"]), "")
    choice = TimelineFilter(asked.get("kind", ""), tool, _term(request), event)
    return TimelinePage(
        log, timeline, choice, number_in(request, "start"), number_in(request, "stop"), whole_page=whole_page
    )


def _overview(timeline: Timeline) -> dict[str, Any]:
    findings = sorted(timeline.findings, key=lambda finding: (not finding.serious, finding.event))
    return {
        "strip": strip_of(timeline),
        "findings": [(finding, timeline.row_of(finding.event)) for finding in findings],
        "reported": timeline.is_reported,  # its findings are the runtime page's
        "over_budget": timeline.screened is None,
        "serious": sum(finding.serious for finding in findings),
    }


def timeline_context(request: HttpRequest, actor: Actor, log: Log, *, whole_page: bool = False) -> dict[str, Any]:
    timeline = _timeline(actor, log)
    session = timeline.session
    piece = _piece(request, log, timeline, whole_page=whole_page)
    keys = TrustedKey.objects.of(actor.workspace)
    context = {
        "log": log,
        "session": session,
        "piece": piece,
        "whole_page": whole_page,
        "tools": [(shortened(name), number) for name, number in timeline.tool_counts()],
        "no_such_event": bool(request.GET.get("event")) and piece.linked is None,
        "signer": session.signer and keys.filter(fingerprint=session.signer, revoked_at=None).first(),
    }
    return context | (_overview(timeline) if log.size <= LARGEST_WITH_OVERVIEW else {})


@session_page
def timeline(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment. `?event=N` opens it at that event."""
    return render(
        request, "explorer/timeline.html", timeline_context(request, actor, find_log(actor.workspace, digest))
    )


@session_page
def rows(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    log = find_log(actor.workspace, digest)
    piece = _piece(request, log, _timeline(actor, log), whole_page=bool(request.POST.get("whole_page")))
    template = "explorer/chosen.html" if piece.is_first else "explorer/rows.html"
    return render(request, template, {"log": log, "piece": piece})


@session_page
def overview(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    log = find_log(actor.workspace, digest)
    return render(request, "explorer/overview.html", {"log": log} | _overview(_timeline(actor, log)))


def _item(things: Any, number: int | None) -> Any:
    if number is None or number >= len(things):
        raise NotFound("This log has no such part.")
    return things[number]


def _record_block(log: Log, events: Sequence[Event], position: int) -> Block:
    pair = events[position].pair
    records = records_behind(log, events, [position] if pair is None else [position, pair])
    return Block("json", "\n".join(map(written_out, records)))


@session_page
def text(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """More of one block of an event or, with no block named, the records that it was read from."""
    log = find_log(actor.workspace, digest)
    position = number_in(request, "event")
    number = number_in(request, "block")
    events = _timeline(actor, log).session.events
    event = _item(events, position)
    assert position is not None
    block = _record_block(log, events, position) if number is None else _item(blocks_of(event), number)
    address = f"{reverse('timeline-text', args=[log.digest])}?event={position}&block={'' if number is None else number}"
    excerpt = BlockText(block, address, _term(request))
    place = number_in(request, "secret")
    if place is None:
        return HttpResponse(
            excerpt.piece(number_in(request, "start") or 0, number_in(request, "stop") or len(block.text))
        )
    if request.method != "POST":
        raise Invalid("Reveal a secret with its button in the timeline.")
    kind, start, end = _item([secret for secret in excerpt.secrets if secret.start == place], 0)
    record(actor, "log.reveal", log.digest, event=position, kind=kind)
    return HttpResponse(format_html('<span class="revealed">{}</span>', visible(block.text[start:end])))


@session_page
def image(request: HttpRequest, actor: Actor, digest: str, event: int, number: int) -> HttpResponse:
    events = _timeline(actor, find_log(actor.workspace, digest)).events
    media_type, encoded = _item(_item(events, event).images, number)
    if media_type not in IMAGE_TYPES:  # an SVG could hold a script
        raise Invalid("Only PNG, JPEG, GIF and WebP images are shown. The event's record holds this one.")
    try:
        return HttpResponse(base64.b64decode(encoded), media_type)
    except ValueError:
        raise Invalid("This image is damaged or was redacted.") from None
