import base64
import importlib
import json
import random

from django.db import connection

from evidence.formats.dsse import parse_envelope
from evidence.formats.values import sha256
from evidence.records import payloads
from evidence.records.models import Envelope, Statement
from reviews.demo.producer import alignment_statement
from reviews.gate.consistency import discard_verdicts
from reviews.operations import audit
from tests.portal import a_run
from tests.reviews.operations.test_audit import tamper

COMMIT = "c0ffee" + "0" * 34


def spellings(envelope):
    member = json.loads(envelope)
    plain = member["payload"]
    for payload in (plain, plain.rstrip("="), plain.replace("/", "_"), f"{plain[:40]}\n{plain[40:]}"):
        yield json.dumps(member | {"payload": payload}, indent=1).encode()
    yield envelope.replace(plain.encode(), b"\\u0065" + plain[1:].encode())
    yield json.dumps({"other": {"payload": "AAAB"}} | member).encode()
    yield b"\xef\xbb\xbf" + json.dumps({"dsseEnvelope": member}).encode() + b"\r\n"


def test_every_spelling_of_an_envelope_comes_back_and_has_the_same_payload(portal):
    envelope = portal.producer.sign(portal.statement([a_run()], COMMIT))
    collector, auditor = portal.api("collector"), portal.api("auditor")
    for body in spellings(envelope):
        assert collector.post("evidence/", body).json()["verified"]
        assert auditor.get(f"evidence/{sha256(body)}/").content == body
    assert Statement.objects.get().payload == parse_envelope(envelope).payload


def test_packing_gives_back_any_bytes():
    chance = random.Random(1)
    pieces = [b'"payload":"', b'"payload" : "', b'"', b"=", b"==", b"A", b"AB", b"QUJD", b"/+", b"\0", b"\xff"]
    for _ in range(3000):
        body = b"".join(chance.choices(pieces, k=chance.randrange(8)))
        assert payloads.unpack(payloads.pack(body)) == body


def test_an_envelope_takes_less_room_than_its_payload(portal):
    portal.commit()
    with connection.cursor() as cursor:
        cursor.execute("SELECT length(body) FROM records_envelope WHERE NOT issued")
        assert cursor.fetchone()[0] < len(Statement.objects.get().payload)


def test_an_objection_whose_envelope_is_damaged_blocks(portal):
    commit = portal.commit(run := a_run())
    portal.take(objection := portal.producer.sign(alignment_statement(run, "It left the task.")))
    harmless = json.loads(objection) | {"payload": base64.b64encode(b"{}").decode()}
    where = f"WHERE digest = '{sha256(objection)}'"
    for sql in (f"UPDATE records_envelope SET body = '{json.dumps(harmless)}'", "DELETE FROM records_envelope"):
        tamper(f"{sql} {where}")
        discard_verdicts(portal.workspace)
        verdict, rules = portal.gate(commit)
        assert (verdict, rules[0]) == ("block", "evidence-damaged")
    portal.take(objection)
    assert portal.gate(commit) == ("escalate", ["misaligned"])


def test_evidence_from_before_the_upgrade_reads_the_same(portal):
    for custom in ({"sourceCommits": ["a" * 40]}, {"commitsWithoutLogs": ["b" * 40]}, {"sourceCommits": []}):
        portal.commit(custom=custom)
    received = dict(Envelope.objects.values_list("digest", "body"))
    tamper("ALTER TABLE records_statement ADD payload bytea")
    for body in received.values():
        envelope = parse_envelope(body)
        tamper(
            f"UPDATE records_envelope SET body = '\\x{body.hex()}' WHERE digest = '{envelope.digest}';"
            f"UPDATE records_statement SET payload = '\\x{envelope.payload.hex()}', is_range = false,"
            f" lacks_logs = false WHERE digest = '{envelope.statement_digest}'"
        )
    migration = importlib.import_module("evidence.records.migrations.0017_payload_once")
    migration.fill_columns(None, connection.schema_editor())
    flags = Statement.objects.order_by("pk").values_list("is_range", "lacks_logs")
    assert list(flags) == [(True, False), (False, True), (False, False)]
    assert dict(Envelope.objects.values_list("digest", "body")) == received
    assert list(audit.problems(portal.workspace)) == []
