"""A developer's own sessions, which they can read whatever their roles and limits."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from apeportal.accounts.models import Membership
from apeportal.core.text import storable
from apeportal.db.sight import whole
from apeportal.web.pages import View, page
from apeportal.workspaces.actors import READERS, Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import read_digest, spellings
from evidence.formats.statements import EvidenceKind
from evidence.records.copies import VOUCHED_FOR
from evidence.records.models import ERASED, Citation, Log, Statement

# A collector sends a session's first files within this time of each other, in any order.
SENT_TOGETHER = timedelta(minutes=10)


def names_here(actor: Actor) -> set[str]:
    """What an admin of this workspace says the person is called. These names give access."""
    member = Membership.objects.of(actor.workspace).select_related("user").get(user=actor.person)
    return {name for identity in member.identities for name in spellings(identity)}


def _with_unclaimed_agent(workspace: Workspace, sessions: Collection[int], names: set[str]) -> set[int]:
    """The sessions with an id that is not theirs by evidence, nor by the label or the parent of its first logs.

    So a later log that only repeats an id, or names it as its parent, gains its uploader nothing.
    """
    logs = Log.objects.of(workspace).filter(session__in=sessions, state=Log.State.PRESENT).order_by("received_at")
    columns = ("session", "claimed_id", "parent_id", "owner", "attested", "received_at")
    first_seen: dict[tuple[int, str], datetime] = {}
    theirs = []
    children = defaultdict(list)
    for log in logs.exclude(claimed_id__in=("", ERASED)).values_list(*columns, named=True):
        agent = (log.session, log.claimed_id)
        is_among_first = log.received_at - first_seen.setdefault(agent, log.received_at) <= SENT_TOGETHER
        if log.attested or (is_among_first and names & spellings(log.owner)):
            theirs.append(agent)
        elif is_among_first:
            children[log.session, log.parent_id].append(agent)
    while theirs:
        agent = theirs.pop()
        first_seen.pop(agent, None)
        theirs += children.pop(agent, [])
    return {session for session, _ in first_seen}


@whole()
def owned_sessions(workspace: Workspace, sessions: Collection[int], names: set[str]) -> set[int]:
    """Those whose every owner goes by one of these names. Anyone can add a log to a session, so one is not enough.

    The owners are those that signed evidence gives or, where it gives none, the labels of the logs that it cites.
    Revoked evidence adds its owner, and is not enough alone. Only with nothing verified does every log's label count.
    """
    citations = Citation.objects.of(workspace).filter(log__session__in=sessions, statement__kind=EvidenceKind.PROCESS)
    columns = ("log__session", "statement", "statement__trust", "statement__owner", "log__owner")
    stated: dict[tuple[int, int], set[str]] = defaultdict(set)
    attested = set()
    for session, statement, trust, owner, label in citations.filter(VOUCHED_FOR).values_list(*columns).distinct():
        stated[session, statement] |= {owner or label} - {""}
        if trust == Statement.Trust.VERIFIED:
            attested.add(session)
    claims = [(session, owners) for (session, _), owners in stated.items()]
    labelled = Log.objects.of(workspace).filter(session__in=set(sessions) - attested).exclude(owner="")
    labels = list(labelled.values_list("session", "owner").distinct())
    claims += [(session, {label}) for session, label in labels]
    others = {session for session, owners in claims if not (owners and all(names & spellings(o) for o in owners))}
    owned = (attested | {session for session, _ in labels}) - others
    return owned - _with_unclaimed_agent(workspace, owned, names) if owned else owned


def _own_session(actor: Actor, digest: str) -> int | None:
    # A collector's token lies on a laptop or a runner, within an agent's reach.
    if actor.user is None or (actor.via == "token" and actor.roles == {Role.COLLECTOR}):
        return None
    with whole():
        log = Log.objects.of(actor.workspace).filter(digest=storable(read_digest(digest))).only("session").first()
    return log.session_id if log and owned_sessions(actor.workspace, [log.session_id], names_here(actor)) else None


@contextlib.contextmanager
def reading_session(actor: Actor, digest: str) -> Iterator[Actor]:
    """Admits a reader, or the owner of this log's session, and yields the actor to use.

    No limit holds for the owner, so show only what is about that session.
    """
    if not actor.may_everywhere(*READERS) and (session := _own_session(actor, digest)):
        with whole():
            yield replace(actor, own_session=session)
    else:
        actor.require(*READERS)
        yield actor


def session_page(view: View) -> View:
    """As `@page(*READERS)`, for a page about the log with the `digest` in its address. It admits the owner too."""

    @page()
    @functools.wraps(view)
    def admitted(request: HttpRequest, actor: Actor, digest: str, **arguments: Any) -> HttpResponseBase:
        with reading_session(actor, digest) as reader:
            return view(request, reader, digest, **arguments)

    return admitted
