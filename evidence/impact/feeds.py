"""Feeds: addresses from which advisories are read on a schedule."""

from datetime import timedelta
from urllib.parse import urlsplit

import httpx
from django.db.models import Q
from django.utils import timezone

from apeportal.core.text import storable
from apeportal.errors import Invalid, Refusal, TooLarge, Unavailable
from apeportal.jobs.models import Job
from apeportal.jobs.runner import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.json_records import LARGEST_FILE
from evidence.impact.advisories import add_advisories, resembling_inventory
from evidence.impact.models import Advisory, Feed
from evidence.impact.saved_searches import save_search
from evidence.impact.search.hits import Search
from evidence.impact.search.query import ADVISORY, Query

FEED_INTERVAL = timedelta(hours=1)
LONGEST_DOWNLOAD = timedelta(minutes=15)


def watch_feed(actor: Actor, url: str) -> Feed:
    """Reads advisories from an address, now and on a schedule. Only an admin may make the portal fetch from one."""
    url = storable(url).strip()
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and httpx.URL(url).host and "@" not in parts.netloc
    except (ValueError, httpx.InvalidURL):
        is_usable = False
    if not is_usable or len(url) > 2000:
        raise Invalid("A feed is an http or https address, without a password, of an OSV record, a list or a zip.")
    with actor.acting(Role.ADMIN):
        feed, _ = Feed.objects.get_or_create(workspace=actor.workspace, url=url)
        record(actor, "feed.watch", feed.pk, host=parts.hostname)
        start_job(actor, f"Read advisories from {parts.hostname}", read_new_feed, feed=feed.pk)
    return feed


def unwatch_feed(actor: Actor, feed: Feed) -> None:
    with actor.acting(Role.ADMIN):
        record(actor, "feed.unwatch", feed.pk)
        feed.delete()


def _download(feed: Feed) -> tuple[bytes | None, str]:
    """The body, or None if it has not changed, and its ETag."""
    headers = {"If-None-Match": feed.etag} if feed.etag else {}
    deadline = timezone.now() + LONGEST_DOWNLOAD
    try:
        with httpx.stream("GET", feed.url, headers=headers, timeout=60) as response:
            if response.status_code == httpx.codes.NOT_MODIFIED:
                return None, feed.etag
            if not response.is_success:
                moved = f" It points to {response.headers['Location'][:300]}." if response.has_redirect_location else ""
                raise Unavailable(f"The feed answered with status {response.status_code}.{moved}")
            body = bytearray()
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > LARGEST_FILE or timezone.now() > deadline:
                    raise TooLarge(f"The feed is over the limit of {LARGEST_FILE >> 20} MB or of {LONGEST_DOWNLOAD}.")
            etag = response.headers.get("ETag", "")
            return bytes(body), etag if etag.isascii() else ""
    except httpx.HTTPError as error:
        raise Unavailable(f"The feed could not be reached ({type(error).__name__}).") from None


def announce_hits(workspace: Workspace) -> None:
    """Saves a search for each advisory that now has a hit, which tells people of it.

    An advisory can come before the evidence that it hits, so each is tried until it does.
    """
    waiting = resembling_inventory(workspace).filter(announced=False, withdrawn_at=None)
    for identifier in waiting.values_list("identifier", flat=True):
        query = Query(ADVISORY, identifier)
        if next(Search(workspace, query).hits(expected=100), None):
            save_search(Actor.portal(workspace), query, announce=True)
            Advisory.objects.of(workspace).filter(identifier=identifier).update(announced=True)


def read_feed(feed: Feed) -> None:
    actor = Actor.portal(feed.workspace)
    began = timezone.now()
    outcome = {}
    try:
        data, etag = _download(feed)
        if data is not None:
            added = add_advisories(actor, data)
            outcome = {
                "etag": etag,
                "error": f"{added.refused:,} refused. {added.refusals[0]}" if added.refused else "",
            }
    except Refusal as refusal:
        outcome = {"etag": "", "error": storable(str(refusal))}
    Feed.objects.filter(pk=feed.pk).update(read_at=began, **outcome)
    announce_hits(feed.workspace)


def read_new_feed(job: Job) -> None:
    for feed in Feed.objects.filter(pk=job.arguments["feed"]):
        read_feed(feed)


def read_due_feeds(workspace: Workspace) -> None:
    for feed in Feed.objects.of(workspace).filter(Q(read_at=None) | Q(read_at__lt=timezone.now() - FEED_INTERVAL)):
        read_feed(feed)
