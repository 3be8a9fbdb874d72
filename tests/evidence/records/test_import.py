import base64
import json
import subprocess
import sys

import pytest
from django.conf import settings
from django.db import Error, connection

from apeportal.local import postgres
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.values import sha256
from evidence.records.models import Envelope, Log, Statement, Subject
from reviews.demo.producer import alignment_statement
from tests.portal import a_run

COMMIT = "c0ffee" + "0" * 34


@pytest.fixture
def run():
    return a_run()


@pytest.fixture
def envelope(portal, run):
    return portal.producer.sign(portal.statement([run], COMMIT))


def counts(evidence, logs, rejected=()):
    names = ("new", "known")
    evidence, logs = (dict(zip(names, pair, strict=True)) for pair in (evidence, logs))
    return {"evidence": evidence, "logs": logs, "rejected": list(rejected), "changes": {"new": 0, "known": 0}}


def test_importing_again_changes_nothing(portal, run, envelope):
    folder = portal.registry({"e.json": envelope, run.path: run.data})
    assert portal.command("import", folder) == counts((1, 0), (1, 0))
    portal.workspace.refresh_from_db()
    clock = portal.workspace.clock
    assert portal.command("import", folder) == counts((0, 1), (0, 1))
    portal.workspace.refresh_from_db()
    assert portal.workspace.clock == clock
    assert len(list(settings.HOME.glob("logs/??/*"))) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_any_order_of_arrival(portal, run, envelope, order):
    first, second = [envelope, run.data][::order]
    portal.take(first)
    assert portal.gate(COMMIT)[0] == "block"
    portal.take(second)
    assert portal.gate(COMMIT) == ("pass", [])
    assert Log.objects.get().attested


def test_a_bad_file_is_named_and_stops_nothing(portal, run, envelope):
    unsigned = json.dumps(portal.statement([run], COMMIT)).encode()
    bad = {"cut.json": envelope[:99], "empty": b"", "unsigned.json": unsigned, "deep.json": b"[" * 100_000}
    folder = portal.registry(bad | {"z/e.json": envelope, run.path: run.data})
    (portal.folder / "outside.json").write_bytes(a_run().data)
    (folder / "link.json").symlink_to(portal.folder / "outside.json")
    answer = portal.command("import", folder)
    causes = {file["source"]: file["reason"] for file in answer["rejected"]}
    assert set(causes) == {*bad, "link.json"}
    assert "unsigned statement" in causes["unsigned.json"]
    assert "out of the folder" in causes["link.json"]
    assert (answer["evidence"]["new"], answer["logs"]["new"]) == (1, 1)


def test_json_lines_and_bundles_carry_one_statement(portal, envelope):
    bundle = json.dumps(
        {"mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json", "dsseEnvelope": json.loads(envelope)}
    )
    tally = portal.take(b"\xef\xbb\xbf" + envelope + b"\r\n\r\n{broken\r\n" + bundle.encode() + b"\r\n")
    assert tally.evidence.new == 2
    assert [file.reason for file in tally.rejected] == ["Line 3: It is not valid JSON."]
    assert Statement.objects.get().verified
    assert Envelope.objects.filter(digest=sha256(envelope)).exists()


@pytest.mark.parametrize("later", [False, True])
def test_a_cited_file_of_no_known_format_is_stored(portal, run, later):
    notes = b"plain text notes"
    cited = [{"uri": "a.txt", "digest": {"sha256": sha256(notes).upper()}}]
    evidence = {"z.json": portal.producer.sign(portal.statement([run], COMMIT, sessionsLogs=cited))}
    portal.command("registry", "add", "main", portal.registry({"a.txt": notes}))
    if later:
        assert len(portal.command("registry", "sync")["rejected"]) == 1
    portal.registry(evidence)
    assert portal.command("registry", "sync") == counts((1, 0), (1, 0)) | {"errors": {}}
    assert portal.gate(COMMIT) == ("escalate", ["log-unreadable"])
    unread = {"partly_read": [{"source": "a.txt", "unreadable_records": 1, "unknown_records": 0}]}
    assert portal.command("import", portal.folder / "registry") == counts((0, 1), (0, 1)) | unread


def test_other_bytes_at_the_cited_place_are_altered_until_the_log_arrives(portal, run, envelope):
    portal.command("import", portal.registry({run.path: run.data + b"\n"}))
    portal.api("collector").post("evidence/", envelope)
    assert portal.gate(COMMIT) == ("block", ["log-altered"])
    portal.take(run.data)
    assert portal.gate(COMMIT) == ("pass", [])


def test_one_log_serves_several_subjects_each_under_any_of_its_digests(portal, run):
    statement = portal.statement([run], COMMIT)
    statement["subject"] += [{"name": "other", "digest": {"gitCommit": "b" * 40, "sha256": "C" * 64, "md5": "d" * 32}}]
    portal.take(run.data, portal.producer.sign(statement))
    assert [portal.gate(value)[0] for value in (COMMIT.upper(), "b" * 40, "c" * 64)] == ["pass"] * 3
    assert portal.gate("d" * 32)[0] == "block"
    assert Subject.objects.filter(listed=True).count() == 2


def test_keys_reverify_what_is_stored(portal, run):
    key, pub = PrivateKey.generate(), portal.folder / "key.pub"
    pub.write_text(key.public.pem)
    portal.take(run.data, dsse.sign(portal.statement([run], COMMIT), key))
    assert portal.gate(COMMIT) == ("block", ["no-evidence"])
    portal.command("trust", "add", pub, "--name", "ci")
    assert portal.gate(COMMIT) == ("pass", [])
    portal.command("trust", "retire", "ci")
    portal.take(dsse.sign(portal.statement([run], "b" * 40), key))
    assert [portal.gate(COMMIT)[0], portal.gate("b" * 40)[0]] == ["pass", "block"]
    portal.command("trust", "revoke", "ci")
    assert portal.gate(COMMIT) == ("block", ["no-evidence"])
    assert not Log.objects.get().attested


def test_a_key_counts_only_for_its_purpose(portal, run):
    key, pub = PrivateKey.generate(), portal.folder / "key.pub"
    pub.write_text(key.public.pem)
    portal.command("trust", "add", pub, "--name", "checker", "--for", "alignment")
    api = portal.api("collector")
    statements = [portal.statement([run], COMMIT), alignment_statement(run)]
    assert [api.post("evidence/", dsse.sign(s, key)).json()["verified"] for s in statements] == [False, True]
    forged = portal.statement([run], COMMIT) | {"predicateType": "urn:apeportal:predicate:deletion:v1"}
    assert api.post("evidence/", portal.producer.sign(forged)).json()["verified"] is False


def test_a_payload_under_a_foreign_type_does_not_shadow_the_statement(portal, run, envelope):
    portal.take(json.dumps(json.loads(envelope) | {"payloadType": "text/plain"}).encode())
    portal.take(envelope, run.data)
    assert portal.gate(COMMIT) == ("pass", [])


def test_text_that_postgresql_cannot_hold_is_imported(portal):
    run = a_run(tool="Re\x00ad\ud800" + "x" * 9000)
    commit = portal.commit(run, owner="a\x00\ud800", result="\x00", intents=["\ud800"], tools=[{"name": "\x00"}])
    assert portal.gate(commit) == ("escalate", ["unknown-result"])
    assert portal.pages("auditor").get(f"/subjects/{commit}/").status_code == 200


def test_log_text_is_in_neither_the_database_nor_the_store(portal):
    run = a_run().reply("zanzibar-" * 3)
    portal.commit(run)
    portal.take(dsse.sign(run.log, portal.producer.key))
    database = connection.settings_dict
    dump = subprocess.check_output(
        [postgres.program("pg_dump"), "-h", database["HOST"], "-Upostgres", database["NAME"]]
    )
    stored = b"".join(path.read_bytes() for path in settings.HOME.glob("logs/??/*"))
    assert run.digest.encode() in dump
    assert (Log.objects.count(), Envelope.objects.count()) == (2, 1)
    for spelling in (b"zanzibar", b"zanzibar".hex().encode(), base64.b64encode(b"zanzibar-")):
        assert spelling not in dump + stored


@pytest.mark.parametrize("table", ["records_envelope", "trail_entry"])
@pytest.mark.parametrize("change", ["UPDATE {} SET workspace_id = 2", "DELETE FROM {}", "TRUNCATE {} CASCADE"])
def test_the_database_keeps_evidence_and_trail_append_only(portal, table, change):
    portal.commit()
    with pytest.raises(Error, match="pgtrigger"), connection.cursor() as cursor:
        cursor.execute(change.format(table))


def test_every_ape_example_imports_and_displays(portal, corpus):
    files = [path.read_bytes() for path in sorted(corpus.glob("ape-examples/*/*.json"))]
    tally = portal.take(*(portal.producer.sign(json.loads(data)) if b'"_type"' in data else data for data in files))
    assert tally.rejected == []
    assert tally.evidence.new + tally.logs.new == len(files) == 30
    assert set(Statement.objects.values_list("kind", "trust")) == {
        ("process", "verified"),
        ("alignment", "verified"),
    }
    pages = portal.pages("auditor")
    for row in (*Subject.objects.all(), *Log.objects.all(), *Envelope.objects.all()):
        assert pages.get(row.get_absolute_url()).status_code == 200


def test_impact_agrees_with_the_shared_workload(portal, corpus):
    out = portal.folder / "workload"
    subprocess.run([sys.executable, "-B", corpus.parent / "bench/workload.py", out, "--sessions=800"], check=True)
    portal.command("trust", "add", out / "signer.pub", "--name", "workload")
    assert portal.installation().json("import", out / "registry") == counts((400, 0), (800, 0))
    truth = [json.loads(line) for line in (out / "truth.jsonl").read_text().splitlines()]
    for tool in ("mcp:srv00/tool_000", "mcp:srv08/tool_040"):
        found = [hit["subject"] for hit in portal.command("impact", "--tool", tool)["results"]]
        assert sorted(found) == sorted(row["commit"] for row in truth if tool in row["tools"]) != []


def test_a_sync_counts_each_envelope_of_an_unchanged_file(portal, run):
    lines = b"\n".join(portal.producer.sign(portal.statement([run], digit * 40)) for digit in "123")
    portal.command("registry", "add", "main", portal.registry({"all.intoto.jsonl": lines}))
    synced = [portal.command("registry", "sync")["evidence"] for _ in range(2)]
    assert synced == [{"new": 3, "known": 0}, {"new": 0, "known": 3}]
