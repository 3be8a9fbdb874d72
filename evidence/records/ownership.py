"""A developer's own sessions, which they can read whatever their roles and limits."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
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
from evidence.records.models import Citation, Log, Statement


def names_here(actor: Actor) -> set[str]:
    """What an admin of this workspace says the person is called. These names give access."""
    member = Membership.objects.of(actor.workspace).select_related("user").get(user=actor.person)
    return {name for identity in member.identities for name in spellings(identity)}


@whole()
def owned_sessions(workspace: Workspace, sessions: Collection[int], names: set[str]) -> set[int]:
    """Those whose every owner goes by one of these names. Anyone can add a log to a session, so one is not enough.

    The owners are those that signed evidence gives. Only where there is none do the logs' own labels count.
    """
    citations = Citation.objects.of(workspace).filter(log__session__in=sessions, statement__kind=EvidenceKind.PROCESS)
    signed = citations.exclude(statement__trust=Statement.Trust.UNVERIFIED).exclude(statement__owner="")
    stated = defaultdict(set)
    for session, owner in signed.values_list("log__session", "statement__owner").distinct():
        stated[session].add(owner)
    labelled = defaultdict(set)
    logs = Log.objects.of(workspace).filter(session__in=sessions).exclude(owner="")
    for session, owner in logs.values_list("session", "owner").distinct():
        labelled[session].add(owner)
    return {session for session, owners in (labelled | stated).items() if all(names & spellings(o) for o in owners)}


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
