"""OSV advisories, the feeds that bring them, and the table that links packages to labels in logs."""

import itertools
from dataclasses import dataclass, field
from datetime import timedelta
from urllib.parse import urlsplit

import httpx
from django.db.models import Q, QuerySet
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.core.text import storable
from apeportal.db.bulk import save_many
from apeportal.errors import Invalid, Refusal, TooLarge, Unavailable
from apeportal.jobs.models import Job
from apeportal.jobs.runner import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.components import fold
from evidence.formats.json_records import LARGEST_FILE
from evidence.formats.osv import Record, read_advisories
from evidence.formats.values import sha256, text
from evidence.impact.incidents import changing_what_searches_match
from evidence.impact.models import Advisory, Feed, Label
from evidence.impact.saved_searches import RESPONDERS, read_words, save_search
from evidence.impact.search.hits import Search
from evidence.impact.search.labels import familiar_stems, read_package, stems
from evidence.impact.search.query import ADVISORY, Query

BATCH = 1000
LISTED = 100
FEED_INTERVAL = timedelta(hours=1)
LONGEST_DOWNLOAD = timedelta(minutes=15)


@dataclass
class Added:
    """What became of the advisories in one file."""

    new: int = 0
    revised: int = 0
    # Stored already, in this revision or a later one.
    known: int = 0
    refused: int = 0
    # The first identifiers, and the first refusals.
    advisories: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"Advisories: {self.new:,} new, {self.revised:,} revised, {self.known:,} known, {self.refused:,} refused."
        )


def _supersedes(given: Record, stored: Advisory) -> bool:
    """The later `modified` wins. Some databases leave it blank, and then the later arrival does."""
    is_older = given.modified_at and stored.modified_at and given.modified_at < stored.modified_at
    return not is_older and given.data != bytes(stored.record)


def _store(actor: Actor, records: list[Record], added: Added) -> None:
    workspace = actor.workspace
    changed = {}
    with actor.acting(*RESPONDERS):
        identifiers = [given.identifier for given in records]
        stored = {row.identifier: row for row in Advisory.objects.of(workspace).filter(identifier__in=identifiers)}
        for identifier, given in zip(identifiers, records, strict=True):
            row = stored.get(identifier)
            if not row:
                row = stored[identifier] = Advisory(workspace_id=workspace.pk, identifier=identifier, names=[])
                added.new += 1
            elif _supersedes(given, row):
                row.revisions += 1
                added.revised += 1
            else:
                added.known += 1
                continue
            row.names = list(dict.fromkeys([*given.names, *row.names]))  # to say that an alias is gone
            row.summary = storable(text(given.content.get("summary")))[:500]
            row.record = given.data
            row.modified_at = given.modified_at
            row.withdrawn_at = given.withdrawn_at
            row.packages = sorted({entry.package for entry in given.affected})
            row.stems = sorted(set().union(*map(stems, row.packages)))
            row.received_at = timezone.now()
            changed[identifier] = row
        if changed:
            with changing_what_searches_match(actor):
                save_many(list(changed.values()))
            digests = {name: sha256(bytes(row.record)) for name, row in itertools.islice(changed.items(), LISTED)}
            record(actor, "advisory.add", next(iter(changed)), count=len(changed), records=digests)
    added.advisories = list(dict.fromkeys([*added.advisories, *identifiers]))[:LISTED]


def add_advisories(actor: Actor, data: bytes) -> Added:
    """Stores the OSV records of a file. It takes those that can be read, and is refused if none can."""
    actor.require(*RESPONDERS)
    added = Added()
    for batch in batches(read_advisories(data), BATCH):
        refusals = [storable(str(entry)) for entry in batch if isinstance(entry, Invalid)]
        added.refused += len(refusals)
        added.refusals = [*added.refusals, *refusals][:LISTED]
        if records := [entry for entry in batch if isinstance(entry, Record)]:
            _store(actor, records, added)
    if not added.advisories:
        raise Invalid(added.refusals[0])
    return added


def delete_advisory(actor: Actor, advisory: Advisory) -> None:
    """A search for it then matches nothing. A feed that still has it brings it back when that changes."""
    with actor.acting(*RESPONDERS), changing_what_searches_match(actor):
        Advisory.objects.of(actor.workspace).filter(pk=advisory.pk).delete()
        record(actor, "advisory.delete", advisory.identifier, sha256=sha256(bytes(advisory.record)))


def resembling_inventory(workspace: Workspace) -> QuerySet[Advisory]:
    """Advisories for a package whose name is like something that was seen. Only a search tells if they hit."""
    return Advisory.objects.of(workspace).filter(stems__overlap=list(familiar_stems(workspace)))


def decide_label(actor: Actor, package: str, label: str, confirmed: bool | None) -> None:
    """Confirms or rejects that logs mean this package by that label. None takes the decision back."""
    key = {"package": read_package(read_words(package, "a package", 300)), "label": fold(read_words(label, "a label"))}
    with actor.acting(*RESPONDERS), changing_what_searches_match(actor):
        Label.objects.of(actor.workspace).filter(**key).delete()
        if confirmed is not None:
            Label.objects.create(workspace=actor.workspace, confirmed=confirmed, decided_by=actor.name, **key)
        record(actor, "label.decide", key["package"], label=key["label"], confirmed=confirmed)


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
