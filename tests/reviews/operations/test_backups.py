import shutil
import uuid

import pytest
from django.db import connection

from apeportal.storage import ownership, store
from evidence.records import workings
from evidence.records.models import Log, TrustedKey, Working
from reviews.operations import backup_files
from reviews.operations.backups import EMPTY_THE_DATABASE
from reviews.retention.erasure import preview
from reviews.retention.erasure.letter import write_letter
from reviews.retention.models import Erasure
from tests.portal import ORDERS, a_run
from tests.reviews.retention.officers import Officers, mentioning, state


def stored(settings):
    return {f"{path.parent.name}/{path.name}" for path in settings.HOME.glob("logs/??/*")}


def test_restoring_deletes_the_files_of_what_it_discards_and_no_others(portal, settings, tmp_path):
    portal.commit()
    kept = stored(settings)
    workings.save(Log.objects.get(), {"a": b"A backup leaves this out."})
    portal.command("backup", tmp_path / "backup")
    portal.commit()
    foreign, _ = store.put(b"Another portal's, in the same store.")
    assert portal.command("restore", tmp_path / "backup", "--replace")["orphans"] == 1
    assert stored(settings) == kept | {foreign}
    assert not Working.objects.exists()
    assert portal.command("audit")["problems"] == []


def test_a_lost_database_is_restored_beside_its_ledger(portal, settings, tmp_path):
    erased, kept = mentioning(), mentioning()
    portal.commit(erased, kept)
    portal.command("backup", tmp_path / "backup")
    Officers(portal).erase(erased)
    portal.commit()
    with connection.cursor() as cursor:
        cursor.execute(EMPTY_THE_DATABASE)
    assert portal.command("restore", tmp_path / "backup", "--prune")["orphans"] == 0
    assert (state(erased), state(kept)) == ("erased", "present")
    assert stored(settings) == {Log.objects.get(digest=kept.digest).blob}


def test_a_letter_after_a_restore_is_not_written_from_the_previews_counts(portal, tmp_path, monkeypatch):
    monkeypatch.setattr(preview, "COUNTED_AT_ONCE", 1)
    portal.commit(*(runs := [mentioning(), mentioning()]))
    number = (officers := Officers(portal)).propose(*runs)
    portal.command("backup", tmp_path / "backup")
    officers.approve(number)
    portal.command("restore", tmp_path / "backup", "--replace")
    assert "Task records erased: 2." in write_letter(Erasure.objects.get(pk=number))


def test_the_folder_alone_reveals_nothing(portal, settings, tmp_path):
    portal.commit(erased := mentioning(), kept := mentioning())
    Officers(portal).erase(erased)
    portal.command("backup", backup := tmp_path / "backup")
    log = Log.objects.get(digest=kept.digest)
    assert {path.name for path in backup.iterdir()} == {"logs", "portal.enc", "portal.json"}
    assert {path.name for path in (backup / "logs").glob("*/*")} == {name[3:] for name in stored(settings)}
    everything = b"".join(path.read_bytes() for path in backup.rglob("*") if path.is_file())
    for telling in (settings.SECRET_KEY, "PGDMP", "default", erased.digest, bytes(log.key).hex()):
        assert telling.encode() not in everything
    secret = (settings.HOME / "secret").rename(tmp_path / "kept elsewhere")
    assert "--secret" in portal.command("restore", backup, "--replace", status=2)["error"]
    portal.command("restore", backup, "--replace", "--secret", secret)
    assert portal.command("audit")["problems"] == []


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-1])])
def test_a_backup_and_a_restore_check_their_files(portal, settings, tmp_path, damage):
    portal.commit(run := mentioning())
    blob = Log.objects.get().blob
    portal.command("backup", sound := tmp_path / "sound")
    damage(settings.HOME / "logs" / blob)
    assert run.digest in portal.command("backup", tmp_path / "second", status=2)["error"]
    assert list((tmp_path / "second").iterdir()) == []

    damage(shutil.copytree(sound, tmp_path / "rotten") / "logs" / blob)
    assert blob in portal.command("restore", tmp_path / "rotten", "--replace", status=2)["error"]
    portal.command("restore", sound, "--replace")
    assert portal.command("audit")["problems"] == []


def test_a_later_backup_supplies_the_deletions_of_a_lost_store(portal, settings, tmp_path):
    portal.commit(erased := mentioning())
    portal.command("backup", tmp_path / "monday")
    Officers(portal).erase(erased)
    portal.command("backup", tmp_path / "tuesday")
    shutil.rmtree(settings.HOME / "logs")
    portal.command("restore", tmp_path / "monday", "--replace", "--ledger-from", tmp_path / "tuesday")
    assert state(erased) == "erased"


def test_a_key_that_was_revoked_after_the_backup_stays_revoked(portal, settings, tmp_path):
    commit = portal.commit()
    portal.command("backup", tmp_path / "monday")
    portal.command("trust", "revoke", "collector")
    store.write({"ledger/default/keys/forged": b'{"is_revoked": true}'})
    portal.command("backup", tmp_path / "tuesday")
    shutil.rmtree(settings.HOME / "logs")
    portal.command("restore", tmp_path / "monday", "--replace", "--ledger-from", tmp_path / "tuesday")
    assert portal.gate(commit)[0] == "block"
    assert portal.command("audit")["problems"] == []


def test_a_key_stays_changed_and_retired_and_what_arrived_in_time_counts_again(portal, tmp_path):
    def attested(name):
        run, commit = a_run(), name * 40
        files = {"log": run.data, "evidence": portal.producer.sign(portal.statement([run], commit))}
        return commit, portal.registry(files, name)

    portal.command("backup", tmp_path / "monday")
    (in_time, first), (too_late, second) = attested("a"), attested("b")
    portal.command("import", first)
    portal.command("trust", "change", "collector", "--for", "process", "--repository", ORDERS)
    portal.command("trust", "retire", "collector")
    portal.command("restore", tmp_path / "monday", "--replace")
    key = TrustedKey.objects.get(name="collector")
    assert (key.state, key.purposes, key.repositories) == ("retired", ["process"], [ORDERS])
    for folder in (first, second):
        portal.command("import", folder)
    assert [portal.gate(commit, ORDERS)[0] for commit in (in_time, too_late)] == ["pass", "block"]
    assert portal.command("audit")["problems"] == []


def test_a_backup_is_not_restored_into_another_portals_store(portal, tmp_path):
    portal.command("backup", tmp_path / "backup")
    ownership.write_label(ownership.Label(uuid.uuid4(), uuid.uuid4(), "theirs"))
    assert "another portal" in portal.command("restore", tmp_path / "backup", "--replace", status=2)["error"]


@pytest.mark.parametrize("given, used", [("s3cret\n", "s3cret\n"), ("s3cret", "s3cret"), ("", "s3cret")])
def test_an_older_backup_is_opened_with_the_secret_as_the_portal_is_given_it(tmp_path, given, used):
    (tmp_path / "secret").write_text("s3cret\n")
    (tmp_path / "database.dump").touch()
    with backup_files.opened(tmp_path, [given]) as backup:
        assert backup.secret == used
