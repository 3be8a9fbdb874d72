import functools

from django.contrib import messages
from django.db.models import Exists, Max, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.errors import Invalid, Refusal
from apeportal.web.edits import edited
from apeportal.web.lists import Listing, listing
from apeportal.web.numbers import number_in
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.addresses import read_digest
from evidence.records.models import Envelope, Log
from evidence.registries.lookup import is_folder
from evidence.sync import actions, selectors
from evidence.sync.forms import ConnectionForm, SettingsForm
from evidence.sync.models import Connection, Drift, Publication
from evidence.sync.serializers import RegistrySerializer

TABS = ("drift", "published", "rejected")


@page(*READERS)
def registries(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = [(row, RegistrySerializer(row).data) for row in Connection.objects.of(actor.workspace).order_by("name")]
    return render(request, "sync/registries.html", {"rows": rows, "manages": actor.may(Role.ADMIN)})


@page(Role.ADMIN)
def connect(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = ConnectionForm(request.POST or None)
    if connection := submitted(form, functools.partial(actions.connect, actor)):
        actions.start_sync(actor, connection)
        messages.success(request, f"Connected {connection.name}.")
        return redirect(connection)
    return render(request, "sync/connect.html", {"form": form})


def _act(request: HttpRequest, actor: Actor, connection: Connection) -> None:
    action = request.POST.get("action", "")
    up_to = number_in(request, "up_to")
    if action == "test":
        messages.success(request, actions.check(actor, connection))
    elif action in ("sync", "full"):
        actions.start_sync(actor, connection, full=action == "full")
    elif action == "accept" and up_to is not None:
        messages.success(request, f"Changes accepted: {actions.accept_drift(actor, connection, up_to):,}.")
    else:
        raise Invalid("There is no such action.")


def _published(request: HttpRequest, connection: Connection) -> Listing:
    """A page of the portal's envelopes, each with its publication at this registry, if it has one."""
    issued = Envelope.objects.of(connection.workspace).filter(issued=True).select_related("statement")
    shown = listing(request, issued.defer("body"), {"issued": "pk"}, "-issued")
    sent = {row.envelope_id: row for row in connection.publications.filter(envelope__in=shown.rows)}
    shown.rows = [(envelope, sent.get(envelope.pk)) for envelope in shown.rows]
    return shown


def _drifts(request: HttpRequest, connection: Connection) -> Listing:
    stored = {"workspace": connection.workspace_id, "digest": OuterRef("expected")}
    rows = connection.drifts.exclude(state=Drift.State.SUPERSEDED).annotate(
        is_log=Exists(Log.objects.filter(**stored)), is_envelope=Exists(Envelope.objects.filter(**stored))
    )
    return listing(request, rows, {"file": "path", "noticed": "noticed_at", "state": "state"}, "-noticed")


@page(*READERS)
def registry(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    connection = Connection.objects.of(actor.workspace).find(name=name)
    if request.method == "POST":
        actor.require(Role.ADMIN)
        try:
            _act(request, actor, connection)
        except Refusal as refusal:
            messages.error(request, str(refusal))
        return redirect(connection)
    tab = request.GET.get("tab")
    if tab == "published":
        shown = _published(request, connection)
    elif tab == "rejected":
        shown = listing(request, selectors.rejected(connection), {"file": "path"}, "file")
    else:
        shown = _drifts(request, connection)
    context = {
        "connection": connection,
        "summary": RegistrySerializer(connection).data,
        "rejected": selectors.rejected(connection).count(),
        "last_drift": connection.drifts.filter(state=Drift.State.OPEN).aggregate(last=Max("pk"))["last"],
        "job": actions.running_job(connection),
        "manages": actor.may(Role.ADMIN),
        "tab": tab if tab in TABS else TABS[0],
        "page": shown,
    }
    return render(request, "sync/registry.html", context)


@page(Role.ADMIN)
def change(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    connection = Connection.objects.of(actor.workspace).find(name=name)
    if "disconnect" in request.POST:
        actions.disconnect(actor, connection)
        messages.success(request, f"Disconnected {name}. What was imported from it stays.")
        return redirect("registries")
    given = request.POST if request.method == "POST" else None
    form = SettingsForm(given)
    if is_folder(connection.url):
        del form.fields["user"], form.fields["secret"]

    def stored() -> dict[str, bool]:
        now = Connection.objects.of(actor.workspace).find(name=name)
        return {"writes": now.writes, "erases": now.erases}

    if edited(actor, form, stored, functools.partial(actions.change, actor, connection)):
        messages.success(request, "Saved.")
        return redirect(connection)
    return render(request, "sync/settings.html", {"form": form, "connection": connection})


@page(*READERS)
def publications(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    """A fragment: where one of the portal's envelopes has arrived."""
    envelope = Envelope.objects.of(actor.workspace).only("pk", "digest", "issued").find(digest=read_digest(digest))
    connected = list(Connection.objects.of(actor.workspace).order_by("name")) if envelope.issued else []
    sent = {row.connection_id: row for row in Publication.objects.filter(connection__in=connected, envelope=envelope)}
    rows = [(row, sent.get(row.pk)) for row in connected if row.writes or row.pk in sent]
    waiting = any(row.writes and not (publication and publication.arrived_at) for row, publication in rows)
    return render(request, "sync/publications.html", {"envelope": envelope, "rows": rows, "waiting": waiting})
