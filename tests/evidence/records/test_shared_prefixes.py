"""A snapshot's file holds only what is new, and nothing else about a log shows it."""

import contextlib
import gzip
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.db.locks import exclusively
from apeportal.errors import Gone
from apeportal.storage import cipher, store
from evidence.formats.matching import Finder
from evidence.formats.values import sha256
from evidence.records import arrangement, bodies, compaction, text_scan, text_search
from evidence.records.logs import body
from evidence.records.models import Log
from evidence.records.prepared import PreparedLog
from evidence.records.text_search import scan
from evidence.records.tickets import ticket_for
from evidence.records.uploads import receive_rest_of_log
from reviews.operations import backups, recovery
from reviews.retention.deletion import remove_bodies
from reviews.retention.erasure.mentions import MentionCounter, MentionFinder
from reviews.retention.erasure.search import mentioning
from reviews.retention.erasure.tasks import follow_up
from reviews.retention.models import Erasure
from tests.reviews.retention.officers import NAME, Officers, state
from tests.snapshots import Growing
from tests.stored_logs import assert_holds_only, delete, files, forget, import_folder, pieces, row, upload


def elsewhere(function, *arguments):
    """Runs it on another connection, as another process would."""

    def run():
        with contextlib.closing(connection):
            return function(*arguments)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def once_before(monkeypatch, owner, name, interruption):
    original = getattr(owner, name)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        elsewhere(interruption)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize("seed", range(4))
def test_each_byte_is_stored_once_in_whatever_order_snapshots_come_and_go(portal, seed):
    chance = random.Random(seed)
    whole = Growing(seed).turns(8)[-1]
    waiting = [whole[:end] for end in chance.sample(range(400, len(whole)), 10)]  # most end inside a line
    stored = []
    while waiting or stored:
        if waiting and (len(stored) < 3 or chance.random() < 0.6):
            batch = [waiting.pop() for _ in range(min(chance.randint(1, 3), len(waiting)))]
            assert portal.take(*batch).logs.new == len(batch)
            stored += batch
        else:
            going = chance.sample(stored, chance.randint(1, min(len(stored), 3)))
            keys = {bytes(row(data).key) for data in going}
            delete(portal, *going)
            stored = [data for data in stored if data not in going]
            assert keys.isdisjoint(bytes(log.key) for log in Log.objects.exclude(key=None))
        assert_holds_only(*stored)


def test_a_folders_snapshots_are_stored_as_their_helper_cut_them(portal, monkeypatch):
    snapshots = Growing(words=15_000).turns(4)
    monkeypatch.setattr(PreparedLog, "data", None)
    assert import_folder(portal, *snapshots).logs.new == 4
    assert_holds_only(*snapshots)


def test_a_helpers_cut_yields_to_what_is_stored_or_deleted(portal):
    first, second, third, fourth, fifth, sixth = Growing(words=15_000).turns(6)
    upload(portal, second, fourth)
    delete(portal, second)
    import_folder(portal, first, second, third, fifth, sixth)
    assert_holds_only(first, third, fourth, fifth, sixth)


def test_a_helpers_cut_does_not_build_on_a_damaged_copy(portal):
    first, second = Growing(words=15_000).turns(2)
    upload(portal, first)
    store.delete(row(first).blob)
    import_folder(portal, first, second)
    assert (row(second).prefix, body(row(second))) == (None, second)


def test_an_upload_with_a_ticket_fetches_each_earlier_piece_once(portal, monkeypatch):
    *earlier, last = Growing().turns(4)
    upload(portal, *earlier)
    fetched, read = [], store.read
    monkeypatch.setattr(store, "read", lambda name: fetched.append(name) or read(name))
    receive_rest_of_log(
        portal.operator, last[len(earlier[-1]) :], sha256(last), ticket_for(portal.operator, sha256(earlier[-1]))
    )
    assert [name for name in fetched if name in files()] == [row(data).blob for data in earlier]
    assert_holds_only(*earlier, last)


def test_a_claimed_id_is_only_a_hint(portal):
    session = Growing()
    first, second = session.turns(2)
    session.data = first
    fork = session.turn("Go another way.")
    impostor = first.replace(b"rounding", b"roundinG") + second[len(first) :]
    upload(portal, second, impostor, fork, first)
    assert [row(data).prefix for data in (first, second, fork, impostor)] == [None, row(first), row(first), None]
    assert body(row(fork), len(first) + 5) == fork[len(first) + 5 :]
    assert body(row(fork), 5) == fork[5:]
    other = portal.another_workspace()
    upload(other, longer := session.turn())
    assert row(longer).prefix is None
    delete(portal, first)
    assert [body(row(data)) for data in (second, fork, impostor)] == [second, fork, impostor]


def test_a_compressed_log_shares_if_it_was_appended_to(portal):
    first, second = Growing().turns(2)
    packed = gzip.compress(first)
    appended = packed + gzip.compress(second[len(first) :])
    upload(portal, appended, packed, anew := gzip.compress(second))
    assert (row(appended).prefix, row(anew).prefix) == (row(packed), None)
    assert [body(row(data)) for data in (packed, appended, anew)] == [packed, appended, anew]
    hits = {log.digest: counts["rounding"] for log, counts in scan(portal.operator, ["rounding"], Log.objects.all())}
    assert hits == {sha256(packed): 1, sha256(appended): 2, sha256(anew): 2}


def test_a_held_or_unnamed_snapshot_outlives_an_erasure_that_leaves_no_more(portal):
    session = Growing()
    clean, named, later = session.turn(), session.turn(f"Refund {NAME}."), session.turn()
    upload(portal, later, clean, named)
    officers = Officers(portal)
    number = officers.propose(mentions=[NAME])
    assert officers.choose(number, choices={sha256(clean): "keep", sha256(later): "redact"}).status_code == 200
    assert officers.approve(number)["state"] == "done"
    assert [state(data) for data in (clean, named, later)] == ["present", "erased", "redacted"]
    assert body(row(clean)) == clean
    assert b"[redacted]" in b"".join(pieces())
    assert b"Quaxm" not in b"".join(pieces())
    assert files() == {log.blob for log in Log.objects.filter(state="present")}
    assert portal.command("audit")["problems"] == []


def test_a_deletion_that_dies_halfway_hides_its_log_and_is_finished_later(portal, monkeypatch):
    first, second, third, fourth = Growing().turns(4)
    upload(portal, first, second, third, fourth)
    forget(portal, first, second, fourth)
    assert b"".join(pieces()) == body(row(third)) == third
    with pytest.raises(Gone):
        body(row(first))
    assert portal.command("audit")["problems"] == []
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(compaction, "remove_leftovers", lambda workspace: 1 / 0)
        remove_bodies(portal.workspace, Log.objects.all())
    assert pieces() == [third]
    remove_bodies(portal.workspace, Log.objects.all())
    assert_holds_only(third)


def test_a_reader_follows_a_log_that_is_cut_anew(portal, monkeypatch):
    first, second, third = Growing().turns(3)
    upload(portal, third)
    stale = row(third)
    upload(portal, first)
    assert body(stale) == third
    once_before(monkeypatch, store, "get_each", lambda: upload(portal, second))
    assert body(row(third)) == third
    once_before(monkeypatch, text_scan, "read_blob", lambda: delete(portal, first))
    hits = [(log, counts["rounding"]) for log, counts in scan(portal.operator, ["rounding"], Log.objects.all())]
    assert hits == [(row(second), 2), (row(third), 3)]
    delete(portal, third)
    with pytest.raises(Gone):
        body(stale)


def test_an_import_does_not_build_on_what_is_deleted_or_cut_while_it_waits(portal, monkeypatch):
    first, second, third, fourth, fifth = Growing().turns(5)
    upload(portal, first, fifth)
    once_before(monkeypatch, store, "write", lambda: delete(portal, first))
    upload(portal, second)
    assert_holds_only(second, fifth)
    once_before(monkeypatch, store, "write", lambda: upload(portal, fourth))
    upload(portal, third)
    monkeypatch.setattr(compaction, "SETTLED_AFTER", timedelta())
    compaction.compact_when_idle(portal.workspace)
    assert [body(row(data)) for data in (second, third, fourth, fifth)] == [second, third, fourth, fifth]
    assert files() == {row(data).blob for data in (second, third, fourth, fifth)}


def test_a_sound_snapshot_is_not_built_on_a_damaged_one_and_a_lost_one_can_come_again(portal):
    first, second, third = Growing().turns(3)
    upload(portal, first, second)
    store.delete(row(first).blob)
    upload(portal, third)
    assert body(row(third)) == third
    assert len(portal.command("audit", status=1)["problems"]) == 2
    list(scan(portal.operator, ["rounding"], Log.objects.all(), damaged=(damaged := [])))
    assert damaged == [row(second), row(first)]
    forget(portal, first)
    portal.command("recover", "store", "--lost")
    assert [state(data) for data in (first, second, third)] == ["expired", "missing", "present"]
    upload(portal, second)
    remove_bodies(portal.workspace, Log.objects.all())
    assert_holds_only(second, third)


def test_a_snapshot_that_is_deleted_under_its_reader_is_gone(portal, monkeypatch):
    first, second, third, fourth = Growing().turns(4)
    upload(portal, first, second, third, fourth)
    stale = row(second)
    delete(portal, second)
    with pytest.raises(Gone):
        body(stale)
    once_before(monkeypatch, bodies, "pieces_of", lambda: delete(portal, third))
    hits = scan(portal.operator, ["rounding"], Log.objects.filter(digest=sha256(fourth)))
    assert [(log, counts["rounding"]) for log, counts in hits] == [(row(fourth), 4)]


def test_recovery_gives_up_a_snapshot_whose_prefix_it_has_given_up_already(portal, monkeypatch):
    first, second, third = Growing().turns(3)
    upload(portal, first, second, third)
    store.delete(row(second).blob)
    monkeypatch.setattr(recovery, "batches", lambda things: batches(things, 1))
    portal.command("recover", "store", "--lost")
    assert [state(data) for data in (first, second, third)] == ["present", "missing", "missing"]
    upload(portal, third, second)
    assert_holds_only(first, second, third)


def test_an_erasure_is_neither_done_nor_signed_for_while_a_backup_keeps_a_key_alive(portal):
    session = Growing()
    named, later = session.turn(f"Refund {NAME}."), session.turn()
    upload(portal, named, later)
    officers = Officers(portal)
    number = officers.propose(mentions=[NAME])
    assert officers.choose(number, choices={sha256(later): "keep"}).status_code == 200
    with ThreadPoolExecutor(1) as backup:
        lock = exclusively(arrangement.FILES_STAY, wait=True)
        backup.submit(lock.__enter__).result()
        try:
            assert officers.approve(number)["state"] == "incomplete"
        finally:
            backup.submit(lock.__exit__, None, None, None).result()
            backup.submit(lambda: connection.close()).result()
    assert row(named).key
    assert Erasure.objects.get(pk=number).receipt is None
    follow_up(portal.workspace)
    erasure = Erasure.objects.get(pk=number)
    assert erasure.state == "done"
    assert [log["sha256"] for log in erasure.receipt.statement.claims.predicate["logs"]] == [sha256(named)]
    assert_holds_only(later)


def test_only_the_newest_logs_of_a_recording_are_fetched_however_many_claim_its_id(portal, monkeypatch):
    def with_the_id(session):
        session.id = Growing().id
        return session

    snapshots = Growing().turns(6)
    portal.take(*snapshots[:5], *(with_the_id(Growing(seed, days_ago=seed)).turn() for seed in range(1, 9)))
    fetched, with_columns = [], arrangement.with_columns
    monkeypatch.setattr(arrangement, "MOST_KIN", 3)
    monkeypatch.setattr(arrangement, "with_columns", lambda logs: fetched.extend(logs) or with_columns(logs))
    upload(portal, snapshots[5])
    assert len(fetched) == 3
    assert body(row(snapshots[5])) == snapshots[5]
    assert row(snapshots[5]).prefix in fetched


def test_a_backup_is_whole_whatever_comes_and_goes_meanwhile(portal, monkeypatch, tmp_path):
    first, second, third, fourth = Growing().turns(4)
    dump = backups._run

    def dump_amid_changes(*arguments):
        elsewhere(upload, portal, first, fourth)
        dump(*arguments)
        elsewhere(lambda: (upload(portal, second, third), delete(portal, first)))

    with monkeypatch.context() as patch:
        patch.setattr(backups, "_run", dump_amid_changes)
        portal.command("backup", tmp_path / "backup")
    monkeypatch.setattr(compaction, "SETTLED_AFTER", timedelta(0))
    compaction.compact_when_idle(portal.workspace)
    assert_holds_only(second, third, fourth)
    portal.command("restore", tmp_path / "backup", "--replace")
    assert state(first) == "expired"
    assert_holds_only(fourth)


def test_a_backup_comes_back_over_a_store_that_was_cut_anew_since(portal, tmp_path):
    first, second, third, fourth, fifth, sixth = Growing().turns(6)
    upload(portal, second, third, fifth, sixth)
    forget(portal, second)
    portal.command("backup", tmp_path / "backup")
    upload(portal, first, fourth)
    delete(portal, fifth, first)
    assert_holds_only(third, fourth, sixth)
    portal.command("restore", tmp_path / "backup", "--replace")
    assert [state(data) for data in (first, second, fifth)] == ["expired"] * 3
    assert_holds_only(third, sixth)
    assert portal.command("audit")["problems"] == []


def test_logs_of_an_earlier_release_are_cut_and_compressed_further(portal, monkeypatch):
    snapshots = Growing(words=15_000).turns(3)
    for data in reversed(snapshots):
        upload(portal, data)
        Log.objects.update(length=None, is_compact=False)
    assert pieces() == snapshots
    compaction.compact_when_idle(portal.workspace)
    assert pieces() == snapshots  # they have only just come
    Log.objects.update(received_at=timezone.now() - timedelta(days=1))
    compaction.compact_when_idle(portal.workspace)
    assert_holds_only(*snapshots)
    assert len(store.read(row(snapshots[0]).blob)) < 0.95 * len(cipher.encrypt(snapshots[0], cipher.new_key()))
    monkeypatch.setattr(arrangement, "plan_for_stored", None)
    compaction.compact_when_idle(portal.workspace)


@pytest.mark.parametrize("finder", [Finder, MentionCounter])
def test_a_scan_counts_what_is_in_each_whole_log_wherever_its_seams_are(portal, finder):
    session = Growing(words=2)
    session.turn("Ann Smith and ann smith")
    session.data += b'Ann\nSmith, in plain text\n\n{"cut": "Ann Smith\n{"escaped": "Ann \\u0053mith"}\r\nAnn Smith\n'
    whole = session.turn("Ann Smith")
    snapshots = [
        whole[:end] for end in range(300, len(whole) + 1) if b"Ann" in whole[end - 9 : end + 1] or end % 50 == 0
    ]
    portal.take(*snapshots)
    assert sum(map(len, pieces())) == len(snapshots[-1])
    for wanted in (snapshots, snapshots[::7]):
        batch = text_search._with_earlier(text_search._pieces(Log.objects.filter(digest__in=map(sha256, wanted))))
        _, hits = text_scan.scan_stored(store.reader(), ["Ann Smith"], batch, finder)
        counts = finder(["Ann Smith"]).counts
        assert {pk: numbers[0] for pk, numbers in hits} == {row(data).pk: counts(data)["Ann Smith"] for data in wanted}


def test_an_erasures_search_reads_a_shared_beginning_once(portal, monkeypatch):
    session = Growing()
    snapshots = [session.turn(prompt) for prompt in ("Joann Smithson", "Hello", "Smith, Ann", "Ann Smith", "Hello")]
    upload(portal, *snapshots)
    expected = [MentionFinder(["Ann Smith"]).search(data) for data in snapshots]
    assert [found.closest for found in expected] == ["fragment", "fragment", "variant", "mention", "mention"]
    erasure = Erasure.objects.get(pk=Officers(portal).propose(mentions=["Ann Smith"]))
    searched, search = [], MentionFinder.search
    monkeypatch.setattr(MentionFinder, "search", lambda self, data: searched.append(data) or search(self, data))
    assert dict(mentioning(erasure, Log.objects.all(), [])) == dict(zip(map(row, snapshots), expected, strict=True))
    assert b"".join(searched).count(b"Joann") == 1


def test_bytes_stored_and_searched_grow_with_a_sessions_length(portal, monkeypatch):
    snapshots = Growing().turns(100)
    searched = []
    counts = Finder.counts
    monkeypatch.setattr(Finder, "counts", lambda self, data: searched.append(len(data)) or counts(self, data))

    def cost(logs):
        portal.take(*logs)
        searched.clear()
        hits = [log.pk for log, _ in scan(portal.operator, ["rounding"], Log.objects.all())]
        assert hits == list(Log.objects.order_by("-pk").values_list("pk", flat=True))
        return sum(len(store.read(name)) for name in files()), sum(searched)

    few, many = cost(snapshots[:10]), cost(random.Random(0).sample(snapshots[10:], 90))
    assert many[0] < 11 * few[0]
    assert many[1] < 12 * few[1]
