import contextlib
import csv
import hashlib
import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from django.db import connection, transaction
from django.utils import timezone
from python_calamine import CalamineWorkbook

from apeportal.trail.chain import chain_problems, chain_queued, record
from apeportal.trail.models import Entry, QueuedEntry


def test_the_page_filters_and_shows_text_as_text(portal):
    record(portal.actor("ines", "reviewer"), "review.sign-off", 7, reason="<b>x</b>")
    record(portal.operator, "review.open", 77)
    record(portal.operator, "log.read", "abcdef12" * 8)
    pages, tomorrow = portal.pages("auditor"), timezone.now().date() + timedelta(days=1)

    def targets(query):
        return [entry.target for entry in pages.get(f"/trail/?{query}").context["page"].rows]

    assert targets("action=review") == ["77", "7"]
    assert targets("who=INES") == targets("target=7") == targets("action=review.sign-off") == ["7"]
    assert targets("target=ABCDEF12ab") == ["abcdef12" * 8]
    assert (targets(f"since={tomorrow}"), targets(f"until={tomorrow}&action=review")) == ([], ["77", "7"])
    assert "&lt;b&gt;x" in pages.get("/trail/").text
    assert pages.get("/trail/?since=soon").status_code == 400
    assert portal.pages("ines").get("/trail/").status_code == 403


def test_an_export_can_be_checked_by_its_own_hashes(portal, tmp_path):
    record(portal.operator, "hold.place", "=cmd()", note="Jürgen", share=0.5)
    portal.another_workspace()
    portal.command("trail", "export", "--out", tmp_path / "trail.jsonl")
    entries, previous = [json.loads(line) for line in (tmp_path / "trail.jsonl").read_text().splitlines()], ""
    assert entries[-1]["target"] == "=cmd()"
    for entry in entries:
        *covered, digest = entry.values()
        assert hashlib.sha256(json.dumps(covered, sort_keys=True, separators=(",", ":")).encode()).hexdigest() == digest
        assert entry["previous"] == previous
        previous = digest
    sheet = portal.pages("auditor").post("/trail/?action=hold", {"format": "csv"}).getvalue().decode("utf-8-sig")
    assert [row["target"] for row in csv.DictReader(io.StringIO(sheet))] == ["'=cmd()"]
    portal.command("trail", "export", "--action=hold", "--out", tmp_path / "trail.XLSX")
    book = CalamineWorkbook.from_path(tmp_path / "trail.XLSX")
    header, row = book.get_sheet_by_name("trail", load_merged_cells=False).to_python()
    assert dict(zip(header, row, strict=True)) == entries[-1] | {"details": '{"note": "Jürgen", "share": "0.5"}'}
    assert Entry.objects.filter(action="trail.export").count() == 3


def test_the_api_pages_through_every_entry(portal):
    api, url, seen = portal.api("auditor"), "trail/?limit=2", []
    while url:
        answer = api.get(url).json()
        seen, url = seen + [entry["sequence"] for entry in answer["results"]], answer["next"]
    assert seen == list(range(1, Entry.objects.count() + 1)) and len(seen) > 2


def test_readers_and_writers_at_once_leave_one_chain_with_every_act(portal):
    def act(name):
        for number in range(40):
            with transaction.atomic() if name == "writer" else contextlib.nullcontext():
                record(portal.operator, "race", f"{name} {number}")
        connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(act, ("one", "two", "three", "writer")))
    chain_queued(portal.workspace)
    assert Entry.objects.filter(action="race").values("target").distinct().count() == 160
    assert Entry.objects.filter(action="race").count() == 160
    assert list(chain_problems(portal.workspace)) == []


def test_a_queued_act_is_chained_before_a_later_one(portal):
    QueuedEntry.objects.create(workspace=portal.workspace, at=timezone.now(), actor="ada", via="page", action="first")
    record(portal.operator, "second")
    assert list(Entry.objects.order_by("-sequence").values_list("action", flat=True)[:2]) == ["second", "first"]
    assert list(chain_problems(portal.workspace)) == []
