import base64
import json

from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from apeportal import cli
from evidence.records.keys import retire_key, revoke_key, trust_key
from reviews.demo.producer import Producer
from tests.portal import a_run


def edited(envelope):
    changed = json.loads(envelope)
    payload = base64.b64decode(changed["payload"]).replace(b"COMPLETED", b"APPROVED")
    return json.dumps(changed | {"payload": base64.b64encode(payload).decode()}).encode()


def upload(portal, files):
    sent = [SimpleUploadedFile(name, data) for name, data in files.items()]
    page = portal.pages("admin").post(reverse("upload"), {"files": sent})
    return {doubt.source: (doubt.status, doubt.reason) for doubt in page.context["doubts"]}, page.text


def name_of(run):
    return run.resource["uri"].rpartition("/")[2]


def test_an_upload_names_an_edited_log_and_an_edited_envelope(portal):
    intact, changed = a_run(), a_run().reply("More.")
    files = {
        name_of(intact): intact.data,
        name_of(changed): changed.data.replace(b"More.", b"Less."),
        "intact.json": portal.producer.sign(portal.statement([intact], "a" * 40)),
        "cites-edited.json": portal.producer.sign(portal.statement([changed], "b" * 40)),
        "edited.json": edited(portal.producer.sign(portal.statement([intact], "c" * 40))),
    }
    for _ in range(2):
        doubts, page = upload(portal, files)
        assert doubts.keys() == {name_of(changed), "edited.json"}
        assert {status for status, _ in doubts.values()} == {"altered"}
        assert f"cites log {changed.digest[:10]} by this name" in page
        assert "names the key collector, but its signature does not match" in page
    assert portal.gate("a" * 40) == ("pass", [])
    assert portal.gate("b" * 40) == ("block", ["log-altered"])

    assert upload(portal, {name_of(changed): changed.data})[0] == {}
    assert portal.gate("b" * 40) == ("pass", [])


def test_a_cited_log_is_not_taken_for_another_of_the_same_name(portal):
    first, second = a_run(), a_run().reply("More.")
    files = {"session.json": first.data}
    for commit, run in (("a" * 40, first), ("b" * 40, second)):
        cited = [run.resource | {"uri": f"https://logs.example/{commit}/session.json"}]
        files[commit] = portal.producer.sign(portal.statement([run], commit, sessionsLogs=cited))
    assert upload(portal, files)[0] == {}
    assert portal.gate("b" * 40) == ("block", ["log-missing"])


def test_an_import_says_why_each_envelope_does_not_count(portal):
    statement = portal.statement([a_run()], "a" * 40)
    files = {"unsigned": json.dumps(json.loads(portal.producer.sign(statement)) | {"signatures": []}).encode()}
    for name, purpose in (("revoked", "process"), ("retired", "process"), ("kind", "alignment"), ("stranger", "")):
        producer = Producer()
        files[name] = producer.sign(statement)
        if purpose:
            trust_key(portal.operator, name, producer.key.public.pem.encode(), [purpose])
    revoke_key(portal.operator, "revoked")
    retire_key(portal.operator, "retired")
    doubts = portal.command("import", portal.registry(files))["doubts"]
    assert {doubt["source"]: doubt["reason"] for doubt in doubts} == {
        "unsigned": "It has no signature.",
        "revoked": "It is signed by the key revoked, which is revoked.",
        "retired": "It is signed by the key retired, which was retired before it arrived.",
        "kind": "It is signed by the key kind, which is not trusted for this kind of evidence.",
        "stranger": "No trusted key signed these bytes. Its key is not trusted here, or it changed after signing.",
    }


def test_import_names_one_cause_once_for_many_files(portal, capsys):
    stranger = Producer()
    files = {f"{number:02}.json": stranger.sign(portal.statement([a_run()], "a" * 40)) for number in range(12)}
    assert cli.execute(["import", str(portal.registry(files))]) == 0
    printed = capsys.readouterr().out
    assert printed.count("No trusted key signed") == 1
    assert "Unverified 12 files (00.json, 01.json, 02.json and 9 more)" in printed
