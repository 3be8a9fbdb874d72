"""Work that is kept for a longer snapshot or the next view changes no answer, and goes with its log."""

import gzip
import itertools
import random
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from apeportal.core import budget
from apeportal.errors import Unavailable
from apeportal.storage import cipher, store
from evidence.explorer import kept
from evidence.findings.scan import Screener, screen_log
from evidence.formats.values import sha256
from evidence.records import compaction, pipeline, snapshots, tickets, workings
from evidence.records.last_file import LastFile
from evidence.records.models import Log, Working
from evidence.records.pipeline import examine_all
from evidence.records.tickets import ticket_for
from evidence.records.uploads import receive_rest_of_log
from evidence.registries.folder import Folder
from reviews.assessments import findings
from reviews.assessments.models import Finding
from reviews.operations.backups import back_up
from reviews.retention import inventory, log_analysis
from reviews.retention.log_analysis import Detector, GrowingTies, detect_in_log, ties_of
from reviews.retention.models import Inventory
from tests import costly
from tests.evidence.findings.test_snapshots import any_transcript
from tests.evidence.findings.test_snapshots import snapshots as cut_anywhere
from tests.log_samples import claude_row, lines, tool_result, tool_use
from tests.stored_logs import delete, files, import_folder, row, upload


def turns(count, size=100):
    """Each writes to another address, and every third forces a push."""
    rows = []
    for number in range(count):
        command = "git push --force" if number % 3 == 0 else "ls"
        rows += [
            claude_row("user", f"Write to person{number}@example.org"),
            claude_row("assistant", tool_use("Bash", f"c{number}", command=command)),
            claude_row("user", tool_result(f"output {number} " + "word " * size, f"c{number}")),
        ]
    return lines(*rows)


def take(portal, *logs):
    upload(portal, *logs)
    findings.screen(portal.workspace, [row(data).pk for data in logs])
    inventory.scan_new_logs(portal.workspace)


def assert_as_alone(portal):
    logs = Log.objects.filter(state="present")
    assert all(
        findings.is_finished(one) for one in findings.screenings(portal.workspace, [g.pk for g in logs]).values()
    )
    assert findings.misreported(portal.workspace, [log.pk for log in logs]) == []
    for log in logs:
        alone, stored = detect_in_log(snapshots.content(log)), Inventory.objects.get(log=log)
        assert (stored.counts, stored.positions) == (alone.counts, list(map(list, alone.positions)))


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(snapshots, "LEAST_UNSAVED", 1)


@pytest.fixture
def trips(monkeypatch):
    """For each trip to a helper with snapshots: how many, and whether it took saved progress along."""
    made, run_each = [], budget.run_each

    def noted(function, calls):
        if function is snapshots.run_leg and calls:
            made.append((len(calls), calls[0].arguments[2].saved is not None))
        return run_each(function, calls)

    monkeypatch.setattr(budget, "run_each", noted)
    return made


def test_snapshots_share_a_trip_and_later_ones_go_on_from_saved_progress(portal, eager, trips):
    take(portal, turns(4), turns(2), turns(6))
    take(portal, turns(8))
    assert trips == [(3, False)] * 2 + [(1, True)] * 2
    assert Finding.objects.filter(log=row(turns(8))).count() == 3
    assert set(Working.objects.values_list("log", "name")) == {(row(turns(8)).pk, n) for n in ("Screener", "Detector")}
    assert len(files()) == 4 + 2
    assert_as_alone(portal)


def test_an_upload_with_a_ticket_is_parsed_once_and_only_where_it_is_new(portal, eager, trips, monkeypatch):
    logs = [turns(count) for count in (2, 4, 7)]
    upload(portal, logs[0])
    monkeypatch.setattr(tickets, "prepare_log", None)
    for earlier, data in itertools.pairwise(logs):
        receive_rest_of_log(
            portal.operator, data[len(earlier) :], sha256(data), ticket_for(portal.operator, sha256(earlier))
        )
    assert trips == [(1, False), (1, True)]
    assert (Working.objects.get().log, row(logs[2]).tool_calls) == (row(logs[2]), 7)
    assert Finding.objects.filter(log=row(logs[2])).count() == 3
    assert findings.misreported(portal.workspace, [row(data).pk for data in logs]) == []


def test_a_large_snapshot_with_little_that_is_new_is_not_deferred(portal, monkeypatch):
    monkeypatch.setattr(findings, "QUICK_SIZE", len(turns(3)))
    upload(portal, turns(3), turns(5), turns(10))
    ids = [row(turns(count)).pk for count in (3, 5, 10)]
    findings.screen_quickly(portal.workspace, findings.screenings(portal.workspace, ids).values())
    assert list(map(findings.is_finished, findings.screenings(portal.workspace, ids).values())) == [True, True, False]


def test_a_folders_snapshots_are_parsed_one_after_another(portal):
    first, second = turns(30, 1000), turns(40, 1000)
    other = first.replace(b'"s1"', b'"s2"')
    folder = Folder(portal.registry({"a": second, "b": other, "c": turns(1), "d": first}))
    found = list(examine_all(folder, folder.list(), (), [], cited=False, remote=False, on_every_core=False))
    assert [(file.entry.path, file.log.facts.tool_calls) for file in found] == [
        ("d", 30),
        ("a", 40),
        ("b", 30),
        ("c", 1),
    ]


def test_a_first_import_finds_what_reading_each_large_log_again_would(portal):
    first, second = turns(30, 1000), turns(40, 1000)
    large = [first, second, second + turns(2), first.replace(b'"s1"', b'"s2"')]
    import_folder(portal, *large, turns(1), gzip.compress(random.Random(0).randbytes(2**17)))
    assert set(Log.objects.exclude(pk__in=findings.unscreened(portal.workspace).values("log"))) == set(map(row, large))
    assert Finding.objects.filter(log=row(second)).count() == 14
    assert findings.misreported(portal.workspace, [row(data).pk for data in large]) == []


def test_an_import_stores_a_log_as_read_though_its_findings_take_too_long(portal, monkeypatch):
    monkeypatch.setattr(pipeline, "QUICK_SECONDS", 0.05)
    monkeypatch.setattr(LastFile, "screen", costly.screen_for_ever)
    import_folder(portal, data := turns(30, 1000))
    assert (row(data).tool_calls, row(data).over_budget) == (30, "")
    assert findings.unscreened(portal.workspace).get().log == row(data)


def test_any_order_of_arrival_with_forks_packed_copies_and_deletions(portal, eager):
    chance = random.Random(3)
    rows = any_transcript(chance).splitlines(keepends=True)
    logs = [b"".join(rows[:end]) for end in range(8, len(rows), 6)]
    logs += [logs[3] + turns(2), logs[3] + turns(4), logs[5][:-9], gzip.compress(logs[4]), gzip.compress(logs[4]) * 2]
    chance.shuffle(logs)
    for start in range(0, len(logs), 2):
        take(portal, *logs[start : start + 2])
        if start % 6 == 4:
            delete(portal, logs[start - 1])
    assert Working.objects.exists()
    assert_as_alone(portal)


def test_detection_searches_only_the_blocks_that_are_new(monkeypatch):
    searched, scan = [], log_analysis.scan_for_sensitive
    monkeypatch.setattr(log_analysis, "scan_for_sensitive", lambda text: searched.append(text) or scan(text))
    detector, longer = Detector(), turns(12, 5000)
    detect_in_log(turns(10, 5000), detector)
    detector.shrink()
    searched.clear()
    found = detect_in_log(longer, detector)
    assert re.findall(r"output (\d+)", "".join(searched)) == ["9", "10", "11"]
    assert found == detect_in_log(longer)
    assert [event for _, event, _, _ in found.positions] == list(range(0, 36, 3))


def test_an_erasure_hashes_each_event_of_a_sessions_snapshots_once(monkeypatch):
    chance = random.Random(5)
    for data in (any_transcript(chance) for _ in range(5)):
        earlier = GrowingTies()
        assert all(ties_of(snapshot, earlier) == ties_of(snapshot) for snapshot in cut_anywhere(chance, data))
    ties_of(turns(10), earlier := GrowingTies())
    hashed, event_text = [], log_analysis.event_text
    monkeypatch.setattr(log_analysis, "event_text", lambda event: hashed.append(event) or event_text(event))
    ties_of(turns(11), earlier)
    assert len(hashed) == 3


def test_a_costly_snapshot_does_not_condemn_those_before_it(portal, monkeypatch):
    monkeypatch.setattr(budget, "BASE_SECONDS", 0.5)
    logs = [turns(1), turns(2), turns(2) + lines(claude_row("user", costly.SPINS))]
    upload(portal, *logs)
    outcomes = dict(snapshots.analyse_snapshots(Log.objects.all(), costly.costly_rules, Screener))
    assert [outcomes[row(data)] for data in logs[:2]] == [screen_log(data) for data in logs[:2]]
    assert isinstance(outcomes[row(logs[2])], budget.OverBudget)


@pytest.mark.parametrize("harm", ["lost", "forged", "another log's", "older code's"])
def test_progress_that_cannot_be_trusted_is_not_used(portal, eager, trips, monkeypatch, harm):
    take(portal, turns(1), turns(2))
    for working in Working.objects.all():
        if harm == "another log's":
            Working.objects.update(log=row(turns(1)))
        elif harm == "older code's":
            monkeypatch.setattr(workings, "CODE", "newer")
        else:
            store.delete(working.blob)
        if harm == "forged":
            store.write({working.blob: cipher.encrypt(bytes(100), bytes(working.key))})
    take(portal, turns(4))
    assert trips[2:] == [(1, False)] * 2
    assert_as_alone(portal)


def test_workings_go_with_their_log_or_after_a_day(portal):
    first, second = turns(1), turns(2)
    upload(portal, first, second)
    stale = row(second)
    for data in (first, second):
        workings.save(row(data), {"a": b"older"})
        workings.save(row(data), {"a": b"private"})
    assert Working.objects.count() == 2
    assert not any(b"private" in store.read(name) for name in files())
    delete(portal, second)
    workings.save(stale, {"a": b"from a reading that began before the deletion"})
    workings.discard_old(portal.workspace)
    assert (workings.load(row(first), "a"), workings.load(stale, "a"), len(files())) == (b"private", None, 2)
    Working.objects.update(saved_at=timezone.now() - timedelta(hours=25))
    workings.discard_old(portal.workspace)
    assert (Working.objects.count(), files()) == (0, {row(first).blob})


def test_a_working_is_not_backed_up_and_its_removal_is_checked_outside_the_lock(portal, monkeypatch, tmp_path):
    upload(portal, data := turns(1))
    workings.save(row(data), {"a": b"private"})
    assert back_up(tmp_path / "backup") == 1
    blob, real = Working.objects.get().blob, store.delete
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="still has a file"):
        patch.setattr(store, "delete", lambda name: name == blob or real(name))
        delete(portal, data)
    assert (row(data).state, Working.objects.count(), files()) == ("expired", 0, {blob})
    compaction.compact_when_idle(portal.workspace)
    assert not files()


def test_a_kept_timeline_shows_what_a_fresh_one_does_without_reading_the_log(portal, monkeypatch):
    data = turns(60, 1) + b" " * 3 * 2**20  # so that it has two parts
    upload(portal, turns(30, 1), data)
    client, page = portal.pages("auditor"), f"/sessions/{sha256(data)}/timeline/"

    def views():
        asked = ["", "?event=170", "?kind=finding", "?tool=Bash", "overview/", "text/?event=170&block=0"]
        asked += ["text/?event=169", "text/?event=0"]
        answers = [*(client.get(page + one) for one in asked), client.post(f"{page}rows/", {"q": "output 57"})]
        return [answer.text for answer in answers]

    fresh = views()
    assert "output 56" in fresh[1]
    monkeypatch.setattr(kept, "LARGEST_READ_AFRESH", 1000)
    assert views() == fresh
    with monkeypatch.context() as patch:
        patch.setattr(kept, "analyse", None)
        assert views() == fresh
    store.delete(Working.objects.get(name="events 1").blob)
    assert client.get(f"{page}?event=170").text == fresh[1]
    Log.objects.update(restricted=True)
    assert client.get(page).status_code == 403
    delete(portal, data)
    assert client.get(page).status_code == 410
    assert files() == {row(turns(30, 1)).blob}
