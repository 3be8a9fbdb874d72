"""Connecting registries, and syncing them."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django import db
from django.core.validators import slug_re
from django.utils import timezone

from apeportal.accounts.models import full_admins
from apeportal.db.locks import exclusively
from apeportal.errors import Conflict, Forbidden, Invalid, Refusal, Unavailable
from apeportal.jobs.models import Cancelled, Job
from apeportal.jobs.routines import hand_off
from apeportal.jobs.runner import describe_crash, jobs_of, start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.records.copies import TO_BE_READ_AGAIN, VANISHED
from evidence.records.models import Log
from evidence.records.tally import Tally
from evidence.registries.lookup import is_folder, open_registry
from evidence.registries.protocol import Ability, Credentials, Registry, Throttled
from evidence.sync.failures import note_failure
from evidence.sync.models import Connection, Drift
from evidence.sync.publish import publish
from evidence.sync.pull import Pull

NO_CREDENTIALS = Credentials()
RESERVED_NAMES = ("new",)
SYNCS_AT_ONCE = 8
LONGEST_URL = 2000
LONGEST_USER = 500
LONGEST_SECRET = 20_000


def _runs_the_server(actor: Actor) -> bool:
    """Whether the actor is at the command line, or is an admin of every workspace."""
    if actor.user is None:
        return True
    administered = full_admins().filter(user=actor.user).values("workspace")
    return not Workspace.objects.exclude(pk__in=administered).exists()


def _check_url(actor: Actor, url: str) -> None:
    if len(url) > LONGEST_URL:
        raise Invalid(f"A registry's URL has up to {LONGEST_URL:,} characters.")
    # Only a command has a working folder that its user knows.
    is_relative = is_folder(url) and not url.startswith(("/", "file:///"))
    if is_relative and actor.via != "command":
        raise Invalid("Start a folder's path with /, or a URL with s3://, oci:// or artifactory://.")


def _check_credentials(credentials: Credentials) -> None:
    if len(credentials.user) > LONGEST_USER:
        raise Invalid(f"A user name or access key id has up to {LONGEST_USER} characters.")
    if len(credentials.secret) > LONGEST_SECRET:
        raise Invalid(f"A secret has up to {LONGEST_SECRET:,} characters.")
    if credentials.user and not credentials.secret:
        raise Invalid("Give the secret that goes with this name.")


def _open_and_test(actor: Actor, url: str, credentials: Credentials) -> Registry:
    """Opens and tests a registry, before any lock is taken."""
    actor.require(Role.ADMIN)
    _check_credentials(credentials)
    # The server's disk and its own AWS identity reach beyond one workspace.
    as_the_server = is_folder(url) or (url.strip().lower().startswith("s3:") and not credentials.secret)
    if as_the_server and not _runs_the_server(actor):
        raise Forbidden(
            "A folder on the server, or S3 without keys of its own, can be connected only at the command line "
            "or by an admin of every workspace."
        )
    registry = open_registry(url, credentials)
    if Ability.READ not in registry.abilities:
        raise Invalid("A portal only takes uploads. For Artifactory write artifactory://, and for OCI write oci://.")
    registry.check()
    return registry


def connect(
    actor: Actor,
    name: str,
    url: str,
    *,
    writes: bool = False,
    erases: bool = False,
    credentials: Credentials = NO_CREDENTIALS,
) -> Connection:
    if not slug_re.match(name) or len(name) > 50 or name in RESERVED_NAMES:
        raise Invalid("A registry's name is up to 50 letters, digits, hyphens and underscores, and is not 'new'.")
    _check_url(actor, url)
    registry = _open_and_test(actor, url, credentials)
    with actor.acting(Role.ADMIN):
        connected = Connection.objects.of(actor.workspace)
        if connected.filter(name=name).exists():
            raise Conflict(f"A registry named {name} is already connected.")
        if twin := connected.filter(url=registry.url).first():
            raise Conflict(f"That registry is already connected as {twin.name}. Change that connection instead.")
        connection = Connection(
            workspace=actor.workspace, name=name, url=registry.url, kind=registry.kind, writes=writes, erases=erases
        )
        connection.keep_credentials(credentials)
        connection.save()
        record(actor, "registry.add", name, url=registry.url, writes=writes, erases=erases)
    return connection


def change(
    actor: Actor, connection: Connection, *, writes: bool, erases: bool, credentials: Credentials = NO_CREDENTIALS
) -> None:
    """Changes a registry's settings. Its URL never changes, or its credentials could be sent to another host."""
    fields = ["writes", "erases"]
    if any(credentials):
        _open_and_test(actor, connection.url, credentials)
        connection.keep_credentials(credentials)
        fields.append("credentials")
    with actor.acting(Role.ADMIN):
        connection.writes = writes
        connection.erases = erases
        if not writes:
            connection.publishing_error = ""
            fields.append("publishing_error")
        connection.save(update_fields=fields)
        record(actor, "registry.change", connection.name, writes=writes, erases=erases, credentials=any(credentials))


def disconnect(actor: Actor, connection: Connection) -> None:
    """Disconnects a registry, after which a running sync stores nothing more.

    What was imported stays, and so does the note of where its copies are.
    """
    with actor.acting(Role.ADMIN):
        connection.require_connected()
        record(actor, "registry.remove", connection.name, url=connection.url)
        connection.delete()


def check(actor: Actor, connection: Connection) -> str:
    actor.require(Role.ADMIN)
    return f"{connection.name} answers, and can be read. {connection.open().check()}".strip()


def _pull(actor: Actor, connection: Connection, full: bool, progress: Callable[[int], Any] | None) -> Tally:
    row = Connection.objects.filter(pk=connection.pk)
    began = timezone.now()
    clock = time.monotonic()
    if full:
        connection.copies.exclude(stamp__in=["", VANISHED]).update(stamp=TO_BE_READ_AGAIN)
    try:
        pull = Pull(actor, connection, progress)
        tally = pull.run()
    except Refusal as refusal:
        note_failure(connection, "error", refusal)
        raise
    except Cancelled:
        raise
    except Exception as error:
        note_failure(connection, "error", Unavailable(describe_crash(f"Syncing {connection.name}", error)))
        raise
    finally:
        row.update(tried_at=timezone.now())
    # A sync that was mostly fetching is no guide to how long the next listing will take.
    seconds = {} if pull.files * 10 > pull.listed else {"seconds": time.monotonic() - clock}
    row.update(synced_at=began, error="", files=pull.listed, **seconds)
    return tally


def sync(
    actor: Actor, connection: Connection, *, full: bool = False, progress: Callable[[int], Any] | None = None
) -> Tally:
    """Pulls, then publishes. `full` reads every file again, whatever the listing says of it."""
    actor.require(Role.ADMIN)
    with exclusively(f"sync {connection.pk}", wait=True):
        connection = Connection.objects.of(actor.workspace).find(pk=connection.pk)
        if connection.is_paused:
            raise Unavailable(f"The registry asked to be left alone until {connection.paused_until:%H:%M:%S} UTC.")
        try:
            tally = _pull(actor, connection, full, progress)
        except Refusal as refusal:
            if not isinstance(refusal, Throttled):  # one unreadable file must not hold back the sign-offs
                with contextlib.suppress(Refusal):
                    publish(connection)
            raise
        publish(connection)
        return tally


def _has_awaited_logs(connection: Connection) -> bool:
    awaited = Log.objects.of(connection.workspace).filter(state__in=Log.ABSENT).values("digest")
    return connection.copies.filter(digest__in=awaited).exclude(stamp=VANISHED).exists()


def _sync_on_thread(actor: Actor, connection: Connection, full: bool) -> Tally:
    with contextlib.closing(db.connection):
        return sync(actor, connection, full=full)


def sync_many(actor: Actor, connections: Sequence[Connection], *, full: bool = False) -> tuple[Tally, dict[str, str]]:
    """Syncs registries side by side, so that one which fails or hangs stops no other.

    Returns the sum of what they took, and each failure by the registry's name.
    """
    tallies = {}
    errors = {}
    with ThreadPoolExecutor(SYNCS_AT_ONCE) as pool:
        others = {connection: pool.submit(_sync_on_thread, actor, connection, full) for connection in connections[1:]}
        for connection in connections:
            try:
                if connection in others:
                    tallies[connection] = others[connection].result()
                else:
                    tallies[connection] = sync(actor, connection, full=full)
            except Refusal as refusal:
                errors[connection.name] = str(refusal)
    for connection, tally in tallies.items():
        # A log of no known format is taken once it is cited, maybe by evidence in a registry that was synced later.
        if tally.rejected and _has_awaited_logs(connection):
            with contextlib.suppress(Refusal):
                again = sync(actor, connection)
                tally.logs.new += again.logs.new
                tally.rejected = again.rejected
    return sum(tallies.values(), Tally()), errors


def sync_one(workspace: Workspace, connection_id: int) -> None:
    """Syncs a registry if it is due and no sync of it is running."""
    connection = Connection.objects.of(workspace).filter(pk=connection_id).first()
    with exclusively(f"sync {connection_id}") as idle:
        if connection and connection.is_due and idle:
            with contextlib.suppress(Refusal):  # the row keeps the error
                sync(Actor.portal(workspace), connection)


def sync_failing(workspace: Workspace, connection_id: int) -> None:
    """As `sync_one`. It is work of another name, so that registries which hang cannot take every thread."""
    sync_one(workspace, connection_id)


def sync_all(workspace: Workspace) -> None:
    """Has a worker sync each registry that is due."""
    for connection in Connection.objects.of(workspace).order_by("tried_at"):
        if connection.is_due:
            hand_off(sync_failing if connection.error else sync_one, connection)


def sync_job(job: Job) -> dict[str, Any]:
    connection = Connection.objects.of(job.workspace).find(pk=job.arguments["connection"])
    tally = sync(job.actor, connection, full=job.arguments["full"], progress=job.progress)
    return dataclasses.asdict(tally) | {"rejected": len(tally.rejected)}


def running_job(connection: Connection) -> Job | None:
    jobs = jobs_of(connection.workspace, sync_job).filter(state__in=Job.UNFINISHED)
    return jobs.filter(arguments__connection=connection.pk).first()


def start_sync(actor: Actor, connection: Connection, *, full: bool = False) -> Job:
    """Starts a job that syncs the registry, or returns the one that is running."""
    with actor.acting(Role.ADMIN):
        return running_job(connection) or start_job(
            actor, f"Sync {connection.name}", sync_job, connection=connection.pk, full=full
        )


def accept_drift(actor: Actor, connection: Connection, up_to: int) -> int:
    """Closes the open drifts as far as the one with id `up_to`, so that none is closed unseen."""
    with actor.acting(Role.ADMIN):
        count = connection.drifts.filter(state=Drift.State.OPEN, pk__lte=up_to).update(state=Drift.State.ACCEPTED)
        if count:
            record(actor, "registry.accept-drift", connection.name, files=count)
    return count
