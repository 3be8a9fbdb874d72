"""The database, the root secret and the log store know each other."""

import contextlib
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from django.db import connection

from apeportal.errors import Unavailable
from apeportal.local import postgres
from apeportal.storage import ownership, store
from apeportal.trail.models import Entry
from apeportal.workspaces.models import Identity
from evidence.records.models import Log
from reviews.operations.backups import EMPTY_THE_DATABASE
from reviews.retention import ledger
from tests.portal import a_run
from tests.programs import Installation, free_port
from tests.reviews.retention.officers import Officers, mentioning, state

RELEASED = Path(__file__).parents[2] / "stored" / "0.1.0"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(portal, *words):
    return portal.command(*(words or ["trust", "export"]), status=2)["error"]


def lose_database():
    with connection.cursor() as cursor:
        cursor.execute(EMPTY_THE_DATABASE)


@contextlib.contextmanager
def moved_away(path):
    away = path.rename(path.with_name("away"))
    yield
    away.rename(path)


def as_before_labels(settings):
    Identity.objects.all().delete()
    (settings.HOME / "logs" / store.LABEL).unlink()
    shutil.rmtree(settings.HOME / "logs/ledger/default/seals", ignore_errors=True)


@pytest.fixture
def released(portal, settings):
    """The test's portal, replaced by an installation of release 0.1.0 that has not been upgraded."""
    lose_database()
    database = connection.settings_dict
    target = ["--host", database["HOST"], "--username=postgres", "--dbname", database["NAME"]]
    subprocess.run([postgres.program("pg_restore"), *target, RELEASED / "database.dump"], check=True)
    shutil.rmtree(settings.HOME / "logs")
    shutil.copytree(RELEASED / "logs", settings.HOME / "logs")
    shutil.copy(RELEASED / "secret", settings.HOME)
    connection.close()
    return portal


@pytest.mark.parametrize(("part", "named"), [("secret", "root secret is missing"), ("logs", "is missing or empty")])
def test_a_missing_part_is_refused_by_name_and_nothing_changes(portal, settings, tmp_path, part, named):
    portal.commit()
    with moved_away(settings.HOME / part):
        before = files(settings.HOME), Entry.objects.count()
        for words in (["audit"], ["gate", "a" * 40], ["init"], ["backup", tmp_path / "backup"]):
            said = refusal(portal, *words)
            assert named in said and str(settings.HOME / part) in said and "apeportal recover" in said
        assert (files(settings.HOME), Entry.objects.count()) == before
        assert not (settings.HOME / part).exists() and not (tmp_path / "backup").exists()
    assert portal.command("audit")["problems"] == []


def test_another_secret_is_refused(portal, monkeypatch):
    monkeypatch.setenv("APEPORTAL_SECRET", "somebody else's")
    assert "root secret in APEPORTAL_SECRET is not the one" in refusal(portal)


def test_up_makes_no_new_database_beside_a_portals_store(portal, settings):
    said = Installation(settings.HOME).run("up", "--port", free_port(), status=2).stderr
    assert f"The database in {settings.HOME / 'postgres'} is missing" in said
    assert not (settings.HOME / "postgres").exists()


def test_a_worker_refuses_a_missing_store(portal, tmp_path):
    elsewhere = portal.installation(APEPORTAL_LOG_STORE=str(tmp_path / "typo"))
    assert "is missing or empty" in elsewhere.run("serve", "worker", status=2).stderr
    assert not (tmp_path / "typo").exists()


def test_a_store_that_vanishes_under_a_running_portal_is_not_made_anew(portal, settings):
    with moved_away(settings.HOME / "logs"):
        with pytest.raises(Unavailable, match=r"log store .* is missing"):
            store.put(b"text")
        assert not (settings.HOME / "logs").exists()


@pytest.mark.parametrize(("field", "named"), [("portal", "another portal"), ("store", "a copy of this portal")])
def test_the_ledger_of_a_foreign_store_deletes_nothing(portal, field, named):
    portal.commit(run := mentioning())
    portal.command("backup", backup := portal.folder / "backup")
    Officers(portal).erase(run)
    assert state(run) == "erased"
    label = ownership.read_label()
    shutil.move(store.address(), foreign := portal.folder / "foreign")
    portal.command("restore", backup, "--replace")
    shutil.rmtree(store.address())
    shutil.move(foreign, store.address())
    if field == "portal":
        ownership.write_label(ownership.Label(uuid.uuid4(), label.store, label.proof))
    assert f"belongs to {named}" in refusal(portal)
    assert f"belongs to {named}" in refusal(portal, "recover", "store", "--lost")
    assert state(run) == "present"


def test_an_entry_without_this_portals_seal_deletes_nothing_even_after_a_restore(portal, tmp_path):
    portal.commit(run := a_run())
    portal.command("backup", tmp_path / "backup")
    loss = f'{{"digest": "{run.digest}", "state": "erased", "cause": "erasure", "ground": "None"}}'
    store.write({"ledger/default/a.json": f'{{"losses": [{loss}]}}'.encode(), "ledger/default/newest/a.json": b""})
    portal.command("trust", "export")
    assert (state(run), Entry.objects.filter(action=ledger.FOREIGN).count()) == ("present", 1)
    portal.command("restore", tmp_path / "backup", "--replace")
    assert state(run) == "present"


def test_a_moved_store_keeps_working(portal, settings, tmp_path):
    portal.commit()
    moved = (settings.HOME / "logs").rename(tmp_path / "moved")
    settings.STORAGES = settings.STORAGES | {"logs": settings.STORAGES["logs"] | {"OPTIONS": {"location": str(moved)}}}
    assert portal.command("audit")["problems"] == []
    (moved / store.LABEL).unlink()
    assert f"has lost its {store.LABEL}" in refusal(portal)
    portal.command("recover", "store")
    assert portal.command("audit")["problems"] == []


def test_an_upgrade_adopts_only_parts_that_belong_together(released, settings, monkeypatch):
    def is_upgraded():
        return Identity._meta.db_table in connection.introspection.table_names()

    with moved_away(settings.HOME / "secret"):
        assert "root secret is missing" in refusal(released)
    with monkeypatch.context() as patch:
        patch.setenv("APEPORTAL_SECRET", "somebody else's")
        assert "is not the one" in refusal(released)
    with moved_away(settings.HOME / "logs"):
        assert "is missing or empty" in refusal(released)
        store.write_unchecked({store.new_name(): b"Another portal's."})
        assert "another portal's" in refusal(released)
        shutil.rmtree(settings.HOME / "logs")
    assert not is_upgraded()
    released.command("init")
    assert is_upgraded() and ownership.entries_without_seal() == []


def test_a_ledger_from_before_seals_is_replayed_over_an_older_backup(portal, settings, tmp_path):
    portal.commit(erased := mentioning(), kept := mentioning())
    backup = tmp_path / "backup"
    shutil.copytree(settings.HOME / "logs", backup / "logs", ignore=shutil.ignore_patterns(store.LABEL))
    shutil.copy(settings.HOME / "secret", backup)
    database = connection.settings_dict
    source = ["--host", database["HOST"], "--username=postgres", f"--exclude-table-data={Identity._meta.db_table}"]
    subprocess.run(
        [postgres.program("pg_dump"), *source, "-Fc", "-f", backup / "database.dump", database["NAME"]], check=True
    )
    Officers(portal).erase(erased)
    assert state(erased) == "erased"
    for upgraded_first in (True, False):
        as_before_labels(settings)
        if upgraded_first:
            portal.command("init")
        portal.command("restore", backup, "--replace")
        assert (state(erased), state(kept)) == ("erased", "present")


def test_going_on_without_the_secret(portal, settings, tmp_path):
    commit = portal.commit(erased := mentioning(), kept := mentioning())
    portal.command("backup", tmp_path / "backup", "--with-secret")
    Officers(portal).erase(erased)
    old_key = portal.command("trust", "export")["pem"]
    assert "Nothing is lost" in refusal(portal, "recover", "secret", "--lost")
    (settings.HOME / "secret").unlink()
    assert "--lost" in refusal(portal, "recover", "secret")
    assert "signing key" in portal.command("recover", "secret", "--lost")["lost"][0]
    assert portal.command("trust", "export")["pem"] != old_key
    assert (portal.command("audit")["problems"], portal.gate(commit)[0]) == ([], "pass")
    Officers(portal).erase(kept)
    portal.command("restore", tmp_path / "backup", "--replace")
    assert (state(erased), state(kept)) == ("erased", "erased")


def test_going_on_without_the_store(portal, settings, tmp_path):
    commit = portal.commit(erased := mentioning(), lost := mentioning())
    portal.command("backup", tmp_path / "backup")
    Officers(portal).erase(erased)
    shutil.rmtree(settings.HOME / "logs")
    assert "--lost" in refusal(portal, "recover", "store")
    portal.command("recover", "store", "--lost")
    assert (state(lost), portal.gate(commit)[0]) == ("missing", "block")
    portal.take(lost.data, erased.data)
    assert (state(erased), portal.gate(commit)[0], portal.command("audit")["problems"]) == ("erased", "pass", [])
    portal.command("restore", tmp_path / "backup", "--replace")
    assert state(erased) == "erased"


def test_going_on_without_the_database(portal):
    portal.commit(erased := mentioning())
    Officers(portal).erase(erased)
    lose_database()
    assert "database" in refusal(portal) and connection.introspection.table_names() == []
    assert "--lost" in refusal(portal, "recover", "database")
    portal.command("recover", "database", "--lost")
    portal.take(erased.data)
    assert Log.objects.get().state == "erased"
