import json

import pytest

from apeportal.errors import Conflict
from apeportal.trail.models import Entry
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.statements import Resource, portal_predicate
from evidence.records.keys import change_key, issue, own_key, trust_key
from evidence.records.models import Statement, Subject, TrustedKey
from tests.forms import open_form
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
    assert len({tuple(statement.valid_signers) for statement in Statement.objects.all()}) == 2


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


def test_a_key_is_not_trusted_for_a_repository_with_no_host(portal):
    form = open_form(portal.pages("admin"), "/keys/", "Trust the key")
    answer = form.send(name="ci", pem=PrivateKey.generate().public.pem, repositories="acme/orders")
    assert "needs its host" in answer.text
    assert not TrustedKey.objects.filter(name="ci").exists()


def test_a_keys_terms_can_be_corrected_and_apply_to_what_it_has_signed(portal):
    key, run, here = PrivateKey.generate(), a_run(), "git.example.com/shop/orders"
    trusted = trust_key(portal.operator, "ci", key.public.pem.encode(), ["alignment"])
    TrustedKey.objects.filter(pk=trusted.pk).update(repositories=["shop/orders"])
    portal.take(run.data, dsse.sign(portal.statement([run], COMMIT), key))
    admin = portal.pages("admin")
    assert "needs a host" in admin.get("/keys/").text
    portal.command("trust", "change", "ci", "--for", "process")
    assert portal.gate(COMMIT, here)[0] == "block"
    open_form(admin, f"/keys/{trusted.pk}/change/", "Save").send(repositories=f"https://{here}.git")
    assert (portal.gate(COMMIT, here)[0], portal.gate(COMMIT)[0]) == ("pass", "block")
    entry = Entry.objects.filter(action="trust.change").latest("sequence")
    assert (entry.actor, entry.details["was_repositories"], entry.details["repositories"]) == (
        "admin",
        ["shop/orders"],
        [here],
    )
    portal.command("trust", "change", "ci", "--any-repository")
    assert portal.gate(COMMIT)[0] == "pass"
    portal.command("trust", "change", "ci", "--for", "receipt")
    assert portal.gate(COMMIT)[0] == "block"
    assert portal.pages("auditor").get(f"/keys/{trusted.pk}/change/").status_code == 403


def test_a_revoked_key_and_the_portals_own_cannot_be_changed(portal):
    portal.command("trust", "revoke", "collector")
    for name in ("collector", own_key(portal.workspace).name):
        with pytest.raises(Conflict, match="cannot be changed"):
            change_key(portal.operator, name, ["process"])
