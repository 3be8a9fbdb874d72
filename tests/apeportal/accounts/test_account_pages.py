import io
import re

from allauth.mfa.models import Authenticator

from apeportal.accounts.actions import reset_password
from apeportal.accounts.models import User

DEVICE = {"protocol": "ctap2", "transport": "internal"} | dict.fromkeys(
    ("hasResidentKey", "hasUserVerification", "isUserVerified"), True
)


def plug_in_device(page):
    device = page.context.new_cdp_session(page)
    device.send("WebAuthn.enable")
    device.send("WebAuthn.addVirtualAuthenticator", {"options": DEVICE})


def test_a_passkey_added_with_the_defaults_works_at_the_address_that_up_prints(portal, visit):
    with portal.installation().up() as up:
        portal.installation().run(
            "user", "add", "sam", "--email=sam@example.com", "--password-stdin", stdin=portal.PASSWORD
        )
        visitor = visit(up.url, "sam")
        page = visitor.page
        plug_in_device(page)
        page.get_by_role("link", name="Passkeys").click()
        page.get_by_role("link", name="Add a passkey").click()
        page.get_by_label("Password").fill(portal.PASSWORD)
        page.get_by_role("button", name="Confirm").click()
        page.get_by_role("button", name="Add").click()
        page.get_by_text("Security key added").wait_for()
        page.get_by_role("button", name="Sign out").click()
        page.get_by_role("button", name="Use a passkey").click()
        page.get_by_role("button", name="Sign out").click()

        page.get_by_label("Name or e-mail").fill("sam")
        page.get_by_label("Password").fill(portal.PASSWORD)
        page.get_by_role("button", name="Sign in", exact=True).click()
        page.get_by_role("button", name="Use your passkey").wait_for()
        assert visitor.accessibility_problems() == []
        assert not page.get_by_label("code").is_visible()
        page.get_by_role("button", name="Use your passkey").click()
        page.get_by_role("link", name="Passkeys").click()
        page.get_by_text("You have 1 passkey").wait_for()


def test_a_passkey_that_cannot_be_used_says_why(portal, server, visit):
    portal.member("auditor")
    page = visit(server, "auditor").page
    plug_in_device(page)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("button", name="Use a passkey").click()
    page.get_by_role("alert").get_by_text("No passkey was used").wait_for()
    page.goto(server.replace("localhost", "127.0.0.1") + "/accounts/login/")
    page.get_by_role("button", name="Use a passkey").click()
    page.get_by_role("alert").get_by_text(f"Open {server}").wait_for()


def test_a_person_adds_a_passkey_signs_in_with_it_and_changes_their_password(portal, server, visit):
    member = portal.member("auditor")
    visitor = visit(server, "auditor")
    page = visitor.open("/accounts/2fa/totp/activate/")
    assert page.get_by_text("ask an admin").is_visible()
    page.get_by_label("Password").fill(portal.PASSWORD)
    page.get_by_role("button", name="Confirm").click()
    page.wait_for_url("**/activate/")
    assert page.locator("main img").evaluate("image => image.naturalWidth") > 0

    plug_in_device(page)
    visitor.open("/accounts/2fa/webauthn/add/").get_by_role("button", name="Add").click()
    page.get_by_text("Security key added").wait_for()
    visitor.open("/accounts/2fa/webauthn/")
    assert visitor.accessibility_problems() == []
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url(re.compile("/login/"))
    page.get_by_role("button", name="Use a passkey").click()

    page.get_by_role("link", name="Password", exact=True).click()
    page.get_by_label("Current password").fill(portal.PASSWORD)
    for field in page.get_by_label("New password").all():
        field.fill("another long password")
    page.get_by_role("button", name="Change password").click()
    page.get_by_text("successfully changed").wait_for()
    assert User.objects.get(pk=member.user_id).check_password("another long password")


def test_a_reset_lets_in_someone_who_lost_their_passkey(portal, client):
    member = portal.member("auditor")
    Authenticator.objects.create(user=member.user, type=Authenticator.Type.TOTP, data={"secret": "lost"})
    password = reset_password(portal.actor("admin"), member)
    client.post("/accounts/login/", {"login": "auditor", "password": password})
    assert "Choose your own" in client.get("/jobs/", follow=True).text


def test_adding_a_known_account_says_that_it_keeps_its_password(portal, monkeypatch, capsys):
    portal.another_workspace().member("auditor")
    monkeypatch.setattr("sys.stdin", io.StringIO("another long password\n"))
    portal.command("user", "add", "auditor", "--email", "auditor@example.com", "--password-stdin")
    assert "keeps its password" in capsys.readouterr().err
