import json

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.statements import Resource, portal_predicate
from evidence.records.issuing import issue
from evidence.records.models import Statement, Subject, TrustedKey
from evidence.records.trust import trust_key
from tests.portal import OWNER, a_run

COMMIT = "a" * 40


def test_an_admin_trusts_and_revokes_a_key_on_the_page(portal):
    key, run, admin = PrivateKey.generate(), a_run(), portal.pages("admin")
    portal.take(run.data, dsse.sign(portal.statement([run], COMMIT), key))
    form = {"name": "ci", "pem": key.public.pem.replace("\n", "\r\n"), "purposes": ["process"]}
    assert "admin role" in portal.pages("auditor").post("/keys/", form).text
    assert "private key" in admin.post("/keys/", form | {"pem": key.pem.decode()}).text
    admin.post("/keys/", form)
    assert portal.gate(COMMIT)[0] == "pass"
    admin.post(f"/keys/{TrustedKey.objects.get(name='ci').pk}/withdraw/", {"revoke": ""})
    assert portal.gate(COMMIT)[0] == "block"


def test_rotation_keeps_old_evidence_verified(portal):
    def sign(number):
        issue(portal.workspace, portal_predicate("test"), [Resource("", {"gitCommit": COMMIT})], {"number": number})
        return portal.command("trust", "export")["pem"]

    before = sign(1)
    portal.command("trust", "rotate")
    assert sign(2) != before
    (pub := portal.folder / "key.pub").write_text(PrivateKey.generate().public.pem)
    portal.command("trust", "add", pub, "--name", "another")  # judges everything again
    assert [statement.verified for statement in Statement.objects.all()] == [True, True]
    assert len({tuple(statement.vouchers) for statement in Statement.objects.all()}) == 2


def test_a_new_key_finds_its_signature_beside_a_known_one(portal):
    key, statement = PrivateKey.generate(), portal.statement([a_run()], COMMIT)
    both = json.loads(portal.producer.sign(statement))
    both["signatures"] += json.loads(dsse.sign(statement, key))["signatures"]
    portal.take(json.dumps(both).encode())
    trust_key(portal.operator, "second", key.public.pem.encode())
    portal.command("trust", "revoke", "collector")
    assert Statement.objects.get().verified


def test_a_key_for_one_repository_does_not_speak_over_an_unlimited_one(portal):
    key = PrivateKey.generate()
    trust_key(portal.operator, "team", key.public.pem.encode(), repositories=["git.example.com/team/*"])
    portal.commit(a_run(days_ago=5), commit=COMMIT)
    portal.take(dsse.sign(portal.statement([a_run()], COMMIT, owner="stranger"), key))
    assert Subject.objects.get().owner == OWNER
