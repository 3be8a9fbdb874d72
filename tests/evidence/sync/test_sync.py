import contextlib
import io
import json
import secrets
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django import db

from apeportal.errors import Forbidden
from apeportal.trail.models import Entry as TrailEntry
from evidence.formats.statements import SIGN_OFF, Resource
from evidence.formats.values import sha256
from evidence.records import ingest
from evidence.records.keys import issue
from evidence.records.models import Log
from evidence.registries import http
from evidence.registries.lookup import open_registry
from evidence.registries.protocol import Credentials, Outcome, evidence_path, log_path
from evidence.sync import actions, publish
from evidence.sync.models import Connection, Drift, Publication
from reviews.demo.producer import Producer
from reviews.retention.actions import place_hold
from reviews.retention.registry_copies import erase_copies
from tests.fakes import FakeArtifactory, serving
from tests.portal import a_run
from tests.programs import eventually
from tests.reviews.retention.officers import OLD, Officers, mentioning, predicate
from tests.servers import S3_KEY, S3_SECRET, s3_client

TOKEN = Credentials(secret=FakeArtifactory.TOKEN)


def work(portal, run=None):
    """A commit, and the files that make it pass."""
    run, commit = run or a_run(), secrets.token_hex(20)
    return commit, {run.path: run.data, f"{commit}.json": portal.producer.sign(portal.statement([run], commit))}


def sign_off(portal):
    return issue(portal.workspace, SIGN_OFF, [Resource("", {"gitCommit": secrets.token_hex(20)})], {})


def drift_after_sync(portal, status=0):
    portal.command("registry", "sync", status=status)
    return sum(row["drift"] for row in portal.command("registry", "list")["registries"])


class Remote(FakeArtifactory):
    """`fault(request)` may answer in its place."""

    def __init__(self):
        super().__init__()
        self.fetched, self.fault = [], lambda _: None

    def __call__(self, request):
        if request.method == "GET" and request.path.startswith("/artifactory/agents/"):
            self.fetched.append(request.path.removeprefix("/artifactory/agents/"))
        return self.fault(request) or super().__call__(request)

    def hold(self, files):
        self.files |= {f"agents/{path}": data for path, data in files.items()}


@pytest.fixture
def remote(portal, monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0)
    with serving(fake := Remote()) as host:
        url = f"artifactory+http://{host}/agents?evidence=on"
        actions.connect(portal.operator, "remote", url, writes=True, credentials=TOKEN)
        yield fake


def test_only_what_is_new_is_fetched(portal, remote):
    first, second = work(portal), work(portal)
    remote.hold(first[1])
    portal.command("registry", "sync")
    remote.hold(second[1])
    remote.fetched.clear()
    assert portal.command("registry", "sync")["logs"] == {"new": 1, "known": 1}
    assert sorted(remote.fetched) == sorted(second[1])
    assert portal.gate(second[0]) == ("pass", [])
    portal.command("registry", "sync", "--full")
    assert len(remote.fetched) == 6


@pytest.mark.parametrize("when", ["before it is imported", "later", "later, and no longer served"])
def test_evidence_that_artifactory_has_revoked_stops_counting(portal, remote, when):
    commit, files = work(portal)
    envelope = files.pop(f"{commit}.json")
    remote.hold(files)
    registry = Connection.objects.get().open()
    registry.publish(evidence_path(sha256(envelope)), envelope)
    decision = sign_off(portal)
    registry.publish(evidence_path(decision.digest), bytes(decision.body))
    if when != "before it is imported":
        portal.command("registry", "sync")
        assert portal.gate(commit) == ("pass", [])
    for node in remote.evidence:
        node["revoked"] = True
    if when.endswith("served"):
        del remote.files[remote.evidence[0]["downloadPath"]]
    portal.command("registry", "sync")
    assert portal.gate(commit)[0] == "block"

    portal.take(envelope + b" ")
    portal.command("reindex")
    assert (portal.gate(commit)[0], portal.command("audit")["problems"]) == ("block", [])
    assert "has been revoked in artifactory+http" in portal.pages("admin").get(f"/evidence/{sha256(envelope)}/").text
    assert portal.api("reviewer").get(f"subjects/{commit}/").json()["evidence"][0]["verified"] is False
    decision.statement.refresh_from_db()
    assert decision.statement.verified


def test_a_sync_that_crashes_resumes_where_it_was(portal, remote, monkeypatch):
    for _ in range(3):
        remote.hold(work(portal)[1])
    monkeypatch.setattr(ingest, "FILES_PER_BATCH", 2)
    with pytest.raises(ZeroDivisionError):
        actions.sync(portal.operator, Connection.objects.get(), progress=lambda _: 1 / 0)
    assert "ZeroDivisionError" in Connection.objects.get().error
    remote.fetched.clear()
    portal.command("registry", "sync")
    assert (len(remote.fetched), Log.objects.filter(state="present").count()) == (4, 3)


def test_a_file_that_cannot_be_fetched_is_an_error_until_it_can(portal, remote):
    commit, files = work(portal)
    remote.hold(files)
    envelope = sign_off(portal)
    remote.fault = lambda request: "/logs/" in request.path and (503, b"")
    assert "Files not fetched: 1" in portal.command("registry", "sync", status=2)["errors"]["remote"]
    assert Connection.objects.get().synced_at is None
    assert bytes(envelope.body) in remote.files.values()
    remote.fault = lambda _: None
    portal.command("registry", "sync")
    assert portal.gate(commit) == ("pass", [])
    assert portal.command("registry", "list")["registries"][0]["state"] == "in sync"


@pytest.mark.parametrize("listing", [(500, b""), (200, {"results": []})])
def test_a_failed_or_falsely_empty_listing_is_no_drift(portal, remote, listing):
    commit, files = work(portal)
    remote.hold(files)
    portal.command("registry", "sync")
    remote.fault = lambda request: request.path.endswith("aql") and listing
    assert drift_after_sync(portal, status=0 if listing[0] == 200 else 2) == 0
    assert portal.gate(commit) == ("pass", [])


def test_a_registry_that_asks_for_a_long_pause_gets_it(portal, remote):
    asked = []
    remote.fault = lambda request: asked.append(request) or (429, b"", {"Retry-After": "600"})
    sign_off(portal)
    actions.sync_all(portal.workspace)
    actions.sync_all(portal.workspace)
    publish.publish_all(portal.workspace)
    assert "left alone" in portal.command("registry", "sync", status=2)["errors"]["remote"]
    assert len(asked) == 1


def test_drift_is_reported_and_ours_is_kept(portal):
    commit, files = work(portal, run := a_run())
    folder = portal.registry(files)
    portal.command("registry", "add", "main", folder)
    portal.command("registry", "sync")
    (folder / run.path).write_bytes(run.data.replace(b"Fixed", b"Broke"))
    (folder / f"{commit}.json").unlink()
    assert [drift_after_sync(portal) for _ in range(2)] == [2, 2]
    drift = portal.command("registry", "drift", "main", status=1)["drift"]
    assert {row["path"]: row["change"] for row in drift} == {run.path: "changed", f"{commit}.json": "vanished"}
    assert portal.gate(commit) == ("pass", [])
    assert TrailEntry.objects.filter(action="registry.drift").count() == 2
    (folder / run.path).write_bytes(run.data)
    assert drift_after_sync(portal) == 1
    portal.command("registry", "drift", "main", "--accept")
    assert drift_after_sync(portal) == 0


def test_importing_a_connected_registry_hides_neither_drift_nor_a_latecomer(portal):
    portal.take((erased := a_run()).data)
    Log.objects.update(state=Log.State.ERASED, key=None)
    portal.command("registry", "add", "main", folder := portal.registry({"a.json": a_run().data}), "--erase")
    portal.command("registry", "sync")
    (folder / "a.json").write_bytes(b"other")
    (late := folder / "late.json").write_bytes(erased.data)
    portal.command("import", folder)
    assert (late.exists(), drift_after_sync(portal), late.exists()) == (True, 1, False)


def test_a_single_file_takes_no_uploads_beside_it(portal):
    folder = portal.registry({"a.json": a_run().data})
    actions.connect(portal.operator, "one", str(folder / "a.json"), writes=True)
    sign_off(portal)
    assert "is a file" in portal.command("registry", "sync", status=2)["errors"]["one"]
    assert [path.name for path in folder.iterdir()] == ["a.json"]


def test_a_folder_that_is_gone_is_an_error_and_no_drift(portal):
    portal.command("registry", "add", "main", folder := portal.registry(work(portal)[1]), "--write")
    portal.command("registry", "sync")
    shutil.rmtree(folder)
    sign_off(portal)
    assert drift_after_sync(portal, status=2) == 0
    assert not folder.exists()


def test_a_half_written_file_or_a_growing_session_is_taken_later_and_is_no_drift(portal):
    commit, files = work(portal)
    growing = a_run()
    folder = portal.registry({path: data[:40] for path, data in files.items()} | {"live.json": growing.data})
    portal.command("registry", "add", "main", folder)
    assert len(portal.command("registry", "sync")["rejected"]) == 2
    for path, data in (files | {"live.json": growing.reply("And more.").data}).items():
        (folder / path).write_bytes(data)
    answer = portal.command("registry", "sync")
    assert (answer["rejected"], Drift.objects.filter(state="open").count(), portal.gate(commit)) == (
        [],
        0,
        ("pass", []),
    )


def test_evidence_finds_a_log_of_no_known_format_in_another_registry(portal):
    cited = [{"uri": "a.txt", "digest": {"sha256": sha256(b"plain text")}}]
    envelope = portal.producer.sign(portal.statement([a_run()], "a" * 40, sessionsLogs=cited))
    portal.command("registry", "add", "a-logs", portal.registry({"a.txt": b"plain text"}, "logs"))
    portal.command("registry", "add", "b-evidence", portal.registry({"e.json": envelope}, "evidence"))
    answer = portal.command("registry", "sync")
    assert (answer["logs"]["new"], answer["rejected"], Log.objects.get().state) == (1, [], "present")


def test_an_upload_whose_answer_was_lost_is_not_made_twice(portal, remote):
    envelope, pages = sign_off(portal), portal.pages("auditor")
    fragment = f"/w/default/evidence/{envelope.digest}/publications/"
    assert "waiting" in pages.get(fragment).text
    remote.fault = lambda request: (
        "/entity/" in request.path and FakeArtifactory.__call__(remote, request) and (502, b"")
    )
    publish.publish_all(portal.workspace)
    assert "will be retried" in pages.get(fragment).text
    portal.command("registry", "sync")
    assert (len(remote.evidence), "arrived" in pages.get(fragment).text) == (1, True)


def test_a_refused_envelope_holds_back_no_other_and_a_vanished_one_is_sent_again(portal):
    blocked, other = sign_off(portal), sign_off(portal)
    folder = portal.registry({evidence_path(blocked.digest): b"squatter"})
    portal.command("registry", "add", "main", folder, "--write")
    portal.command("registry", "add", "read-only", untouched := portal.registry({}, "other"))
    for _ in range(2):
        assert "other bytes" in portal.command("registry", "sync", status=2)["errors"]["main"]
    assert Publication.objects.get(arrived_at__isnull=False).envelope == other
    for envelope in (blocked, other):
        (folder / evidence_path(envelope.digest)).unlink()
    for _ in range(2):
        portal.command("registry", "sync")
    assert sorted(sha256(path.read_bytes()) for path in folder.rglob("*.json")) == sorted(
        [blocked.digest, other.digest]
    )
    assert (Drift.objects.get().state, list(untouched.iterdir())) == ("restored", [])


def test_erasing_reaches_a_version_that_was_overwritten_or_hidden(portal, s3_endpoint, bucket, monkeypatch):
    client, run, url = s3_client(s3_endpoint), a_run(), f"s3://{bucket}?endpoint={s3_endpoint}"
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for key in ("overwritten", "hidden"):
        client.put_object(Bucket=bucket, Key=key, Body=run.data)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{S3_SECRET}\r\n"))
    portal.command("registry", "add", "s3", url, "--erase", "--user", S3_KEY, "--secret-stdin")
    portal.command("import", folder := portal.registry({"a.json": run.data}))
    portal.command("registry", "sync")
    client.put_object(Bucket=bucket, Key="overwritten", Body=b"other")
    client.delete_object(Bucket=bucket, Key="hidden")
    assert drift_after_sync(portal) == 2
    outcomes = {(copy.place, copy.outcome) for copy in erase_copies(portal.workspace, [run.digest])}
    assert outcomes == {("s3", Outcome.GONE), (folder.as_uri(), Outcome.NOT_OURS)}
    assert [version["Size"] for version in client.list_object_versions(Bucket=bucket)["Versions"]] == [5]


def test_an_erased_log_that_turns_up_later_is_deleted_only_where_that_is_allowed(portal):
    portal.take((run := a_run()).data)
    Log.objects.update(state=Log.State.ERASED, key=None)
    portal.command("registry", "add", "ours", ours := portal.registry({"a.json": run.data}, "ours"), "--erase")
    portal.command("registry", "add", "theirs", theirs := portal.registry({"a.json": run.data}, "theirs"))
    assert [drift_after_sync(portal) for _ in range(2)] == [0, 0]
    assert [(folder / "a.json").exists() for folder in (ours, theirs)] == [False, True]


def test_an_erasure_stays_incomplete_while_a_lock_keeps_a_copy(portal, s3_endpoint, oci_host):
    client, run, bucket = s3_client(s3_endpoint), mentioning(), f"b{secrets.token_hex(6)}"
    client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    client.put_object(Bucket=bucket, Key="a.json", Body=run.data, ObjectLockLegalHoldStatus="ON")
    (oci := open_registry(f"oci+http://{oci_host}/{bucket}")).publish(log_path(run.digest), run.data)
    for name, url in {"s3": f"s3://{bucket}?endpoint={s3_endpoint}", "oci": oci.url}.items():
        actions.connect(portal.operator, name, url, erases=True, credentials=Credentials(S3_KEY, S3_SECRET))
    portal.command("registry", "sync")
    erasure = Officers(portal).erase(run)
    assert (erasure["state"], list(oci.list()), drift_after_sync(portal)) == ("incomplete", [], 0)
    assert "legal hold" in str(erasure)
    assert Outcome.PENDING in str(predicate(erasure["receipt"]))


def test_an_erased_logs_place_is_remembered_when_it_is_overwritten(portal):
    portal.command("registry", "add", "main", folder := portal.registry({"a.json": (run := a_run()).data}))
    portal.command("registry", "sync")
    Log.objects.update(state=Log.State.ERASED, key=None)
    (folder / "a.json").write_bytes(b"other")
    assert drift_after_sync(portal) == 0
    assert [copy.place for copy in erase_copies(portal.workspace, [run.digest])] == ["main"]


def test_an_untrusted_citation_gets_no_other_file_erased(portal):
    doomed, bystander = mentioning(), a_run(OLD)
    cited = [{"uri": "bystander.json", "digest": {"sha256": doomed.digest}}]
    forged = Producer().sign(portal.statement([doomed], "a" * 40, sessionsLogs=cited))
    portal.commit(doomed)
    folder = portal.registry({"bystander.json": bystander.data, "forged.json": forged})
    portal.command("registry", "add", "main", folder, "--erase")
    portal.command("registry", "sync")
    assert [log["digest"] for log in Officers(portal).erase(doomed)["logs"]] == [doomed.digest]
    assert (folder / "bystander.json").exists()


def test_a_hold_keeps_a_latecomer(portal):
    portal.take((run := a_run()).data)
    Log.objects.update(state=Log.State.ERASED, key=None)
    place_hold(portal.operator, "A claim", logs=[run.digest])
    portal.command("registry", "add", "ours", ours := portal.registry({"a.json": run.data}), "--erase")
    portal.command("registry", "sync")
    assert (ours / "a.json").exists()


def test_import_takes_a_url_and_credentials_from_the_environment(portal, artifactory, monkeypatch):
    url = f"artifactory+http://{artifactory.host}/agents"
    open_registry(url, TOKEN).publish("a.json", a_run().data)
    monkeypatch.setenv("APEPORTAL_REGISTRY_SECRET", TOKEN.secret)
    assert portal.command("import", url)["logs"]["new"] == 1


def test_credentials_are_never_stored_or_shown_in_clear(portal, artifactory):
    artifactory.TOKEN, pages = "a-long-dummy-token", portal.pages("admin")
    form = {"name": "jfrog", "url": f"artifactory+http://{artifactory.host}/agents"}
    refused = pages.post("/w/default/registries/new/", form | {"secret": "a-wrong-token"}).text
    assert "Bad credentials" in refused
    assert "a-wrong-token" not in refused
    shown = pages.post("/w/default/registries/new/", form | {"secret": artifactory.TOKEN}, follow=True).text
    assert "nothing found" in shown
    shown += pages.post("/w/default/registries/jfrog/settings/", {"writes": "on"}, follow=True).text
    shown += pages.get("/w/default/registries/jfrog/settings/").text + portal.api("admin").get("registries/").text
    shown += json.dumps([list(TrailEntry.objects.values()), portal.command("registry", "test", "jfrog")], default=str)
    assert artifactory.TOKEN not in shown
    assert artifactory.TOKEN.encode() not in bytes(Connection.objects.get(writes=True).credentials)


def test_only_an_admin_manages_and_only_within_their_reach(portal):
    folder = portal.registry({})
    actions.connect(portal.actor("admin"), "main", str(folder))
    other = portal.another_workspace()
    for url in (str(folder), "s3://bucket?endpoint=http://127.0.0.1:8250"):
        with pytest.raises(Forbidden, match="every workspace"):
            actions.connect(other.actor("tenant", "admin"), "main", url)
    assert other.pages("tenant").get("/w/other/registries/main/").status_code == 404
    auditor = portal.pages("auditor")
    assert auditor.get("/w/default/registries/main/").status_code == 200
    assert auditor.post("/w/default/registries/main/", {"action": "sync"}).status_code == 403
    assert auditor.post("/w/default/registries/main/settings/", {"disconnect": ""}).status_code == 403


def test_an_admin_connects_watches_and_disconnects_in_a_browser(portal, server, visit):
    commit, files = work(portal)
    folder = portal.registry(files | {"notes.txt": b"not evidence"})
    sign_off(portal)
    portal.member("admin")
    page = (admin := visit(server, "admin")).open("/w/default/registries/")
    page.get_by_role("link", name="Connect a registry").click()
    assert admin.accessibility_problems() == []
    page.get_by_label("Name", exact=True).fill("main")
    page.get_by_label("URL").fill("reviews")
    page.get_by_label("URL").press("Enter")
    page.get_by_text("Start a folder's path with /").wait_for()
    page.get_by_label("URL").fill(str(folder))
    page.get_by_label("Publish sign-offs").check()
    page.get_by_role("button", name="Test and connect").click()
    page.get_by_text("everything has arrived").wait_for()
    (folder / f"{commit}.json").unlink()
    page.get_by_role("button", name="Sync now").click()
    page.get_by_text("it vanished").wait_for()
    assert admin.accessibility_problems() == []
    page.get_by_role("button", name="Accept 1 change").click()
    for tab, text in {"Published": "Sign-off", "Rejected (1)": "notes.txt"}.items():
        page.get_by_role("link", name=tab).click()
        page.get_by_role("cell", name=text).wait_for()
    page.get_by_role("main").get_by_role("link", name="Settings").click()
    page.get_by_text("Disconnect this registry…").click()
    page.get_by_role("button", name="Disconnect main").click()
    page.get_by_text("No registry is connected").wait_for()
    assert portal.gate(commit) == ("pass", [])


def test_a_registry_that_hangs_keeps_no_other_waiting_and_can_be_disconnected(portal, remote):
    _, unwanted = work(portal, late := a_run())
    remote.hold(unwanted)
    portal.command("registry", "add", "second", portal.registry({"log.json": (run := a_run()).data}))
    asked, released = threading.Event(), threading.Event()

    def hang(request):
        asked.set()
        released.wait(60)

    def sync_both():
        with contextlib.closing(db.connection):
            return actions.sync_many(portal.operator, list(Connection.objects.order_by("name")))

    remote.fault = hang
    with ThreadPoolExecutor(1) as pool:
        syncing = pool.submit(sync_both)
        assert asked.wait(60)
        eventually(Log.objects.filter(digest=run.digest).exists, 30)
        portal.command("registry", "remove", "remote")
        assert not syncing.done()
        released.set()
    assert syncing.result()[1] == {"remote": "remote has been disconnected."}
    assert not Log.objects.filter(digest=late.digest).exists()


def test_a_mistyped_repository_is_not_in_sync(portal):
    def registry(request):
        return (200, {}) if request.path == "/v2/" else (404, {"errors": [{"code": "NAME_UNKNOWN"}]})

    with serving(registry) as host:
        portal.command("registry", "add", "oci", f"oci+http://{host}/team/evidense")
        portal.command("registry", "sync")
    assert portal.command("registry", "list")["registries"][0]["state"] == "nothing found"
    assert "Nothing was found in registry oci" in portal.pages("admin").get("/").text
