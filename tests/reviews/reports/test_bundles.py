import base64
import io
import json
import os
import subprocess
import warnings
import zipfile
from datetime import date, timedelta
from importlib import import_module

import pytest
from django.db import connection
from django.utils import timezone

from apeportal.jobs import exports
from apeportal.jobs.models import JobFile
from apeportal.notices.actions import add_channel
from apeportal.notices.models import Notice
from apeportal.storage import store
from apeportal.trail.models import Entry
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.statements import SIGN_OFF
from evidence.formats.values import sha256
from evidence.offline.bundles import BUNDLE, MANIFEST, SUMS
from evidence.records.keys import own_key, sign_statement
from evidence.records.models import Log
from reviews.reports import archive as bundling
from reviews.reports import signed_zip
from reviews.reports.actions import add_schedule, run_schedules
from reviews.reports.models import Export, Schedule
from tests.portal import a_run
from tests.programs import Installation, program
from tests.reviews.retention.officers import Officers

ALL_TIME = {"from": "2020-01-01", "to": "2100-01-01"}


@pytest.fixture
def key(portal, tmp_path):
    (tmp_path / "portal.pub").write_text(own_key(portal.workspace).pem)
    return tmp_path / "portal.pub"


def test_verify_fails_on_any_file_that_was_changed_added_or_removed(portal, export, key, tmp_path):
    portal.commit(run := a_run())
    report, path = export("ai-act", "--with-logs"), tmp_path / "again.zip"
    files, (envelope,) = report.files, (data for name, data in portal.producer.files.items())
    assert (files[f"logs/{run.digest}.log"], files[f"evidence/{sha256(envelope)}.json"]) == (run.data, envelope)

    def verify(members, status=1):
        with zipfile.ZipFile(path, "w") as archive, warnings.catch_warnings(action="ignore"):
            for name, data in members:
                archive.writestr(name, data)
        answer = portal.command("verify", path, "--key", key, status=status)
        assert answer["verified"] == (status == 0)
        return answer.get("problems", [answer.get("reason")])

    assert verify([("evidence/", b""), *files.items()], status=0) == []
    for name, data in files.items():
        assert name in verify((files | {name: data + b" "}).items())[0]
        assert name in verify(item for item in files.items() if item[0] != name)[0]
        assert verify([(name, b"{}"), *files.items()])[0] == f"{name} is in the zip 2 times."
    assert verify([*files.items(), ("../notes.txt", b"")]) == ["../notes.txt was added."]

    forger, manifest = PrivateKey.generate(), json.loads(base64.b64decode(json.loads(files[MANIFEST])["payload"]))
    forged = {MANIFEST: dsse.sign(manifest, forger), "keys/mine.pub": forger.public.pem}
    assert "None of the given keys" in verify((files | forged).items())[0]
    other = sign_statement(portal.workspace, manifest | {"predicateType": SIGN_OFF})
    assert "not the manifest" in verify((files | {MANIFEST: other}).items())[0]
    path.write_bytes(report.path.read_bytes()[:200])
    assert "cannot be read" in portal.command("verify", path, "--key", key, status=1)["reason"]


def test_a_stranger_verifies_with_no_database_and_so_does_cosign(portal, export, key, tmp_path):
    portal.commit()
    report, stranger = export(), Installation(tmp_path / "stranger")
    answer = stranger.json("verify", report.path, "--key", key)
    assert answer["envelopes"] == {"given_key": 0, "bundled_key": 1, "unknown_key": 0}
    assert not any((tmp_path / "stranger").glob("*"))
    assert not any(name.startswith("logs/") for name in report.files)
    for name in (MANIFEST, "report.pdf"):
        (tmp_path / name).write_bytes(report.files[name])
    words = f"verify-blob-attestation --key {key} --insecure-ignore-tlog --new-bundle-format=false --type {BUNDLE}"
    subprocess.run([program("cosign"), *words.split(), "--signature", MANIFEST, "report.pdf"], cwd=tmp_path, check=True)


def test_the_api_makes_a_report_and_the_trail_names_each_recipient(portal):
    commit, api = portal.commit(), portal.api("auditor")
    asked = ALL_TIME | {"recipient": "The authority", "commit_list": f"{commit}\n{'f' * 40}"}
    assert portal.api("reviewer").post("reports/", asked).status_code == 403
    pk = api.post("reports/", asked).json()["id"]
    made = api.get(f"reports/{pk}/").json()
    assert (made["state"], made["totals"]["listed_without_evidence"]) == ("ready", 1)
    assert sha256(api.get(f"reports/{pk}/zip/?recipient=Counsel").getvalue()) == made["sha256"]
    entries = Entry.objects.filter(action__startswith="export.").order_by("sequence")
    assert [(entry.actor, entry.action, entry.details["recipient"]) for entry in entries] == [
        ("auditor", "export.request", "The authority"),
        ("auditor", "export.finish", "The authority"),
        ("auditor", "export.download", "Counsel"),
    ]
    assert f"/keys/{own_key(portal.workspace).pk}/" in portal.pages("auditor").get(f"/reports/{pk}/").text
    assert portal.another_workspace().api("auditor").get(f"reports/{pk}/zip/").status_code == 404
    for wrong in (
        {},
        {"from": "2026-02-01", "to": "2026-01-01"},
        {"from": "0001-01-01", "to": "9999-12-31"},
        ALL_TIME | {"subject": commit},
        ALL_TIME | {"kind": "sample", "sample_size": 0},
        ALL_TIME | {"commit_list": "no ids"},
        ALL_TIME | {"commit_list_base64": "é"},
        {"kind": "subject", "subject": commit[:8]},
    ):
        assert api.post("reports/", wrong).status_code == 400, wrong
    assert api.post("reports/", {"kind": "incident", "incident": 10**30}).status_code == 404


def test_deleting_or_restricting_a_log_reaches_stored_zips(portal, monkeypatch):
    monkeypatch.setattr(exports, "PIECE_SIZE", 1000)
    run, api = a_run(400).reply(os.urandom(2000).hex()), portal.api("compliance")
    portal.commit(run)
    plain, with_logs = (api.post("reports/", ALL_TIME | {"with_logs": wanted}).json()["id"] for wanted in (False, True))
    with zipfile.ZipFile(io.BytesIO(api.get(f"reports/{with_logs}/zip/").getvalue())) as archive:
        assert archive.read(f"logs/{run.digest}.log") == run.data
    Log.objects.update(restricted=True)
    assert api.get(f"reports/{with_logs}/zip/").status_code == 403
    while_restricted = api.post("reports/", ALL_TIME | {"with_logs": True}).json()["id"]
    Officers(portal).erase(run)
    assert [api.get(f"reports/{pk}/zip/").status_code for pk in (plain, with_logs, while_restricted)] == [200, 410, 200]
    assert not JobFile.objects.filter(job=Export.objects.get(pk=with_logs).job).exists()


@pytest.mark.parametrize("piece", [1000, exports.PIECE_SIZE])
def test_erasing_a_person_destroys_a_stored_report_that_names_them(portal, monkeypatch, piece):
    monkeypatch.setattr(exports, "PIECE_SIZE", piece)
    portal.commit(a_run(400, tool="mcp:jane-roe-laptop/read"))
    pk = portal.api("auditor").post("reports/", ALL_TIME).json()["id"]
    Officers(portal).erase(mentions=["jane-roe"])
    assert portal.api("auditor").get(f"reports/{pk}/").json()["state"] == "removed"
    assert not JobFile.objects.filter(name__startswith="zip").exists()


def test_an_export_that_an_erasure_overtakes_starts_again(portal, export, monkeypatch):
    portal.commit(run := a_run(400, tool="mcp:jane-roe-laptop/read"))
    typeset = bundling.typeset

    def overtaken(report):
        monkeypatch.setattr(bundling, "typeset", typeset)
        Officers(portal).erase(mentions=["jane-roe"])
        return typeset(report)

    monkeypatch.setattr(bundling, "typeset", overtaken)
    report = export("ai-act", "--with-logs")
    assert report.column("sessions", "state") == ["erased"]
    assert not any(b"jane-roe" in data or data == run.data for data in report.files.values())


def test_a_lost_log_fails_the_export_and_leaves_no_file(portal, tmp_path):
    commit = portal.commit(run := a_run())
    store.delete(Log.objects.get().blob)
    (out := tmp_path / "out").mkdir()
    error = portal.command("report", "subject", commit, "--with-logs", "--out", out / "r.zip", status=2)["error"]
    assert run.digest in error
    assert list(out.iterdir()) == []


def test_a_schedule_reports_once_on_each_period_that_is_over(portal):
    this_year = timezone.now().year
    add_channel(portal.operator, "board", "json://127.0.0.1:8279/", ["reports"])
    add_schedule(portal.actor("auditor"), "year", recipient="The board")
    run_schedules(portal.workspace)
    assert not Export.objects.exists()
    Schedule.objects.update(next_day=date(this_year - 3, 1, 1))
    run_schedules(portal.workspace), run_schedules(portal.workspace)
    over = [year for year in range(this_year - 3, this_year) if (timezone.now() - timedelta(hours=6)).year > year]
    made = Export.objects.exclude(digest="").order_by("pk").values_list("first_day", "last_day", "recipient")
    assert list(made) == [(date(year, 1, 1), date(year, 12, 31), "The board") for year in over]
    notices = Notice.objects.order_by("pk")
    assert [notice.title[-10:] for notice in notices] == [f"{year}-12-31" for year in over]
    assert portal.pages("auditor").get(notices[0].body.split()[-1]).status_code == 200


def test_the_api_keeps_the_register_of_systems(portal):
    api, fields = portal.api("compliance"), {"name": "Orders", "purpose": "Takes orders.", "role": "deployer"}
    assert portal.api("auditor").post("systems/", fields).status_code == 403
    made = api.post("systems/", fields | {"repositories": ["https://Git.example.com/shop/*"]}).json()
    assert (made["risk"], made["repositories"]) == ("undecided", ["git.example.com/shop/*"])
    assert api.post("systems/", fields | {"name": "ORDERS "}).status_code == 409
    for wrong in ({"role": "owner"}, {"name": "x" * 201}, {"purpose": " "}, {"agents": "one"}, {"name": "a\0"}):
        assert api.post("systems/", fields | wrong).status_code == 400, wrong
    path, stranger = f"systems/{made['id']}/", portal.another_workspace().api("compliance")
    assert (stranger.delete(path).status_code, stranger.get("systems/").json()["results"]) == (404, [])
    changed = api.put(path, fields | {"overseers": ["ines"]}, "application/json").json()
    assert portal.api("reviewer").get("systems/").json()["results"] == [changed]
    assert (changed["overseers"], changed["repositories"]) == (["ines"], [])
    report = api.post("reports/", ALL_TIME | {"system": "orders"}).json()["id"]
    assert (api.delete(path).status_code, api.get(f"reports/{report}/zip/").status_code) == (204, 200)


def test_a_large_zip_lists_its_records_in_a_file_that_the_manifest_covers(portal, export, key, tmp_path, monkeypatch):
    monkeypatch.setattr(signed_zip, "MOST_IN_MANIFEST", 1)
    monkeypatch.setattr(exports, "PIECE_SIZE", 1000)
    portal.commit(run := a_run())
    report, log = export("ai-act", "--with-logs"), f"logs/{run.digest}.log"
    assert run.digest not in base64.b64decode(json.loads(report.files[MANIFEST])["payload"]).decode()
    assert portal.command("verify", report.path, "--key", key)["files"] == len(report.files) - 1
    with zipfile.ZipFile(report.path) as archive:
        archive.extractall(tmp_path / "unpacked")
    subprocess.run([program("sha256sum"), "--check", "--quiet", SUMS], cwd=tmp_path / "unpacked", check=True)
    relisted = report.files[SUMS].replace(f"{run.digest}  ".encode(), f"{sha256(b'{}')}  ".encode())
    for changes, named in (({log: b"{}"}, log), ({log: b"{}", SUMS: relisted}, SUMS)):
        with zipfile.ZipFile(report.path, "w") as archive:
            for name, data in (report.files | changes).items():
                archive.writestr(name, data)
        assert f"{named} was changed" in str(portal.command("verify", report.path, "--key", key, status=1))


@pytest.mark.parametrize("groups", [3, 132])
def test_a_zip_written_in_groups_opens_whole_with_or_without_zip64(tmp_path, groups):
    path = tmp_path / "many.zip"
    with path.open("wb") as file:
        streamed = signed_zip.StreamedZip(file.write)
        for group in range(groups):
            with streamed.group() as archive:
                for member in range(500):
                    archive.writestr(f"{group}/{member}", str(member), zipfile.ZIP_STORED)
        streamed.close()
    with zipfile.ZipFile(path) as archive:
        assert len(set(archive.namelist())) == groups * 500
        assert [archive.read(name) for name in ("0/0", f"{groups - 1}/499")] == [b"0", b"499"]
    assert (b"PK\6\6" in path.read_bytes()[-100:]) == (groups * 500 > 0xFFFF)


def test_a_zip_that_the_first_release_stored_opens_and_goes_with_a_person_whom_it_names(portal):
    api = portal.api("auditor")
    pk = api.post("reports/", ALL_TIME).json()["id"]
    job = Export.objects.get().job
    exports.destroy_export(job)
    stored = {"zip-0": b"part of a zip\nfirst ", "zip-1": b"part of a zip\nsecond", "zip rows": b"For Jane Roe"}
    for name, data in stored.items():
        JobFile.keep(job, name, data)
    Export.objects.update(pieces=2, size=12)
    connection.cursor().execute(import_module("apeportal.jobs.migrations.0004_export_pieces").MARK_PIECES)
    assert api.get(f"reports/{pk}/zip/").getvalue() == b"first second"
    Officers(portal).erase(mentions=["Jane Roe"])
    assert (api.get(f"reports/{pk}/zip/").status_code, JobFile.objects.count()) == (410, 0)


def test_the_page_and_the_api_filter_reports_alike(portal):
    api, pages = portal.api("auditor"), portal.pages("auditor")
    pk = api.post("reports/", ALL_TIME | {"recipient": "The board"}).json()["id"]
    for asked, expected in (({"q": "BOARD", "kind": "ai-act"}, [pk]), ({"q": "counsel"}, []), ({"kind": "x"}, [])):
        assert [report["id"] for report in api.get("reports/", asked).json()["results"]] == expected
        assert [report.pk for report in pages.get("/reports/", asked).context["page"].rows] == expected
