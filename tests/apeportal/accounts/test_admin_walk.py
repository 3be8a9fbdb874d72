"""An admin manages people, tokens and keys with only a browser."""

from django.test import Client
from playwright.sync_api import expect

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from tests.portal import Api, a_run


def test_people_and_tokens(portal, server, visit):
    portal.member("admin")
    page = visit(server, "admin").open("/people/")
    page.on("dialog", lambda question: question.accept())
    page.get_by_label("Sign-in name").fill("noor")
    page.get_by_label("E-mail address", exact=True).fill("nor@example.com")
    page.get_by_label("Auditor").check()
    page.get_by_role("button", name="Add").click()
    password = page.get_by_role("status").locator("code").inner_text()

    page.get_by_label("What the token is for").fill("Scripts")
    page.get_by_role("button", name="Make a token").click()
    expect(page.get_by_role("status")).to_contain_text("The new token")
    api = Api(headers={"Authorization": f"Bearer {page.get_by_role('status').locator('code').inner_text()}"})
    assert api.get("impact/?tool=Read").status_code == 200
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("status")).to_contain_text("revoked")
    assert api.get("impact/?tool=Read").status_code == 401

    page.get_by_label("E-mail address", exact=True).fill("Noor@example.com")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert portal.member("noor").identities == {"noor", "noor@example.com", "nor@example.com"}
    (noor := Client()).post("/accounts/login/", {"login": "noor@example.com", "password": password})
    own = "quiet lantern orchard"
    noor.post("/accounts/password/change/", {"oldpassword": password, "password1": own, "password2": own})
    assert noor.get("/subjects/").status_code == 200

    page.get_by_role("link", name="noor").click()
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_role("status")).to_contain_text("Removed noor")
    assert "/accounts/login/" in noor.get("/subjects/")["Location"]


def test_an_address_is_not_changed_from_one_of_its_two_workspaces(portal):
    member = portal.member("auditor")
    portal.another_workspace().member("auditor")
    answer = portal.pages("admin").post(f"/people/{member.pk}/", {"email": "new@example.com", "roles": "admin"})
    assert "where you are not an admin" in answer.text
    unchanged = portal.member("auditor")
    assert (unchanged.user.email, unchanged.roles) == ("auditor@example.com", ["auditor"])


def test_keys_and_uploads(portal, server, visit):
    def file(name, data):
        return {"name": name, "mimeType": "application/octet-stream", "buffer": data}

    portal.member("admin")
    admin, key, run, commit = visit(server, "admin"), PrivateKey.generate(), a_run(), "c" * 40
    page = admin.open("/upload/")
    page.on("dialog", lambda question: question.accept())
    evidence = dsse.sign(portal.statement([run], commit), key)
    page.locator("[type=file]").set_input_files([file("log.json", run.data), file("evidence.json", evidence)])
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_role("status")).to_contain_text("No trusted key signed these bytes")

    admin.open("/keys/").get_by_label("Name", exact=True).fill("ci")
    page.get_by_label("Public key file").set_input_files(file("ci.pub", key.public.pem.encode()))
    page.get_by_role("button", name="Trust the key").click()
    expect(page.get_by_role("status")).to_contain_text("ci is now trusted")
    assert portal.gate(commit)[0] == "pass"
    page.get_by_role("row", name="ci sha256").get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("status")).to_contain_text("Revoked ci")
    assert portal.gate(commit)[0] == "block"
