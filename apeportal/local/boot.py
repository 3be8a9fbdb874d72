"""Starting up: loading Django, connecting to the database, and migrating it."""

import contextlib
import gc
import time
from typing import TYPE_CHECKING

import django
from django.apps import apps
from django.conf import settings
from django.db import OperationalError, connection

from apeportal.core.processes import collecting_hardly_ever
from apeportal.errors import Unavailable
from apeportal.local import postgres
from apeportal.local.schema import apply_migrations

if TYPE_CHECKING:
    from apeportal.workspaces.actors import Actor

RECOVERY_SECONDS = 60


def load_django() -> None:
    if not apps.ready:
        with collecting_hardly_ever():
            django.setup()
        gc.freeze()  # modules are never garbage, so no collection need look at them, not even the one at exit


def _connect() -> None:
    # Another process may have started the embedded server, which refuses connections while it recovers.
    deadline = time.monotonic() + (RECOVERY_SECONDS if settings.EMBEDDED_DATABASE else 0)
    while True:
        try:
            return connection.ensure_connection()
        except OperationalError as error:
            if time.monotonic() >= deadline:
                raise Unavailable(f"The database does not answer: {error}") from None
            time.sleep(0.2)


def is_database_absent() -> bool:
    return settings.EMBEDDED_DATABASE and not (postgres.data_folder() / "PG_VERSION").exists()


def connect(*, create: bool = True) -> None:
    """Starts the embedded database if need be, and checks nothing."""
    if not create and is_database_absent():
        raise Unavailable(f"The database in {postgres.data_folder()} is missing.")
    if settings.EMBEDDED_DATABASE:
        postgres.join()
    _connect()


def start_database(*, migrate: bool = True) -> None:
    """Connects, migrates and does the start-up work.

    Refuses, having changed nothing, if the database, the root secret or the log store is missing or foreign.
    """
    from apeportal.db.locks import exclusively
    from apeportal.local import identity
    from apeportal.storage import ownership
    from apeportal.wiring import finish_start_up

    # Asked twice, since another first start may make the database and then label the store in between.
    if is_database_absent() and ownership.is_used() and is_database_absent():
        raise identity.missing_database()
    connect()
    with exclusively("migrate", wait=True):
        identity.check_parts()
        if not migrate:
            return
        apply_migrations()
        identity.adopt_parts()
    finish_start_up()


def check_parts() -> None:
    """Checks the root secret and the log store. A web or worker process may start long after `up` checked them."""
    load_django()
    from apeportal.local import identity

    with contextlib.suppress(OperationalError):  # such a process outlasts a database that is restarting
        identity.require_own_secret()
        identity.require_own_store()
    connection.close()


def operator(workspace: str) -> "Actor":
    """Whoever can run commands on the data folder, acting in that workspace."""
    load_django()
    from apeportal.workspaces.actors import Actor
    from apeportal.workspaces.models import Workspace

    start_database()
    return Actor.operator(Workspace.named(workspace))
