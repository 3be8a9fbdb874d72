from django.db import connection

from apeportal.vault import store
from evidence.records.models import Log
from evidence.retention import previews
from evidence.retention.models import Erasure
from reviews.overview.backups import EMPTY_THE_DATABASE
from tests.evidence.retention.officers import Officers, mentioning, state


def stored(settings):
    return {f"{path.parent.name}/{path.name}" for path in settings.HOME.glob("logs/??/*")}


def test_restoring_deletes_the_files_of_what_it_discards_and_no_others(portal, settings, tmp_path):
    portal.commit()
    portal.command("backup", tmp_path / "backup")
    kept = stored(settings)
    portal.commit()
    foreign, _ = store.put(b"Another portal's, in the same store.")
    assert portal.command("restore", tmp_path / "backup", "--replace")["orphans"] == 1
    assert stored(settings) == kept | {foreign}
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
    monkeypatch.setattr(previews, "COUNTED_AT_ONCE", 1)
    portal.commit(*(runs := [mentioning(), mentioning()]))
    number = (officers := Officers(portal)).propose(*runs)
    portal.command("backup", tmp_path / "backup")
    officers.approve(number)
    portal.command("restore", tmp_path / "backup", "--replace")
    assert "Session logs erased: 2." in previews.letter(Erasure.objects.get(pk=number))
