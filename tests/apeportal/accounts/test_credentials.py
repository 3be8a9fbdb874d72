"""Passwords and tokens over an account's life."""

import io
from datetime import timedelta

import pytest
from allauth.mfa.models import Authenticator
from django.apps import apps
from django.core.management import call_command
from django.db.models import F
from django.test import Client
from django.utils import timezone

from apeportal.accounts.actions import change_member
from apeportal.accounts.models import Token, User
from apeportal.notices.models import Channel, Notice
from apeportal.notices.tasks import announce_ending_tokens
from reviews.desk.actions import claim
from reviews.gate.models import Review
from tests.apeportal.accounts.test_people import UNKNOWN, shown_secret
from tests.forms import open_form
from tests.portal import Api

CHANGE = "/accounts/password/change/"


def signs_in(name, password):
    return Client().post("/accounts/login/", {"login": name, "password": password}).status_code == 302


def change_password(client, old, new):
    return client.post(CHANGE, {"oldpassword": old, "password1": new, "password2": new})


@pytest.fixture
def review(portal):
    portal.gate(portal.commit(reviewers=None))
    return Review.objects.get()


def test_someone_who_is_removed_and_added_again_starts_afresh(portal, review):
    member, session, api = portal.member("reviewer"), portal.pages("reviewer"), portal.api("reviewer")
    Authenticator.objects.create(user=member.user, type=Authenticator.Type.TOTP, data={"secret": "old"})
    claim(portal.actor("reviewer"), review)
    admin = portal.pages("admin")
    admin.post(f"/people/{member.pk}/remove/")
    assert Review.objects.get().assignee is None
    assert not signs_in("reviewer", portal.PASSWORD)

    person = {"name": "reviewer", "email": "reviewer@example.com", "roles": ["reviewer"]}
    password = shown_secret(admin.post("/people/", person, follow=True))
    assert "/accounts/login/" in session.get("/reviews/")["Location"]
    assert api.get(UNKNOWN).status_code == 401
    assert not Authenticator.objects.exists()
    assert signs_in("reviewer", password) and not signs_in("reviewer", portal.PASSWORD)


def test_someone_removed_by_an_earlier_release_can_sign_out_and_starts_afresh(portal, monkeypatch):
    session = portal.pages("auditor")
    portal.member("auditor").delete()
    assert open_form(session, "/subjects/", "Sign out")
    monkeypatch.setattr("sys.stdin", io.StringIO("another long password\n"))
    portal.command("user", "add", "auditor", "--email", "auditor@example.com", "--role=auditor", "--password-stdin")
    assert "/accounts/login/" in session.get("/subjects/")["Location"]
    assert signs_in("auditor", "another long password") and not signs_in("auditor", portal.PASSWORD)


def test_removal_from_one_workspace_leaves_the_other_alone(portal):
    other = portal.another_workspace()
    other.gate(other.commit(reviewers=None))
    member, session, api = portal.member("reviewer"), portal.pages("reviewer"), other.api("reviewer")
    claim(other.actor("reviewer"), Review.objects.get())
    admin = portal.pages("admin")
    admin.post(f"/people/{member.pk}/remove/")
    assert session.get("/w/default/subjects/").status_code == 404
    added = admin.post("/people/", {"name": "reviewer", "email": "reviewer@example.com"}, follow=True)
    assert "keeps the password" in added.text
    assert session.get("/w/other/subjects/").status_code == api.get(UNKNOWN).status_code == 200
    assert signs_in("reviewer", portal.PASSWORD) and Review.objects.get().assignee == member.user


def test_a_claim_ends_with_the_reviewers_role(portal, review):
    claim(portal.actor("reviewer"), review)
    change_member(portal.operator, portal.member("reviewer"), ["reviewer", "auditor"], [])
    assert Review.objects.get().assignee is not None
    change_member(portal.operator, portal.member("reviewer"), ["auditor"], [])
    assert Review.objects.get().assignee is None


@pytest.mark.parametrize(
    ("weak", "cause"),
    [
        ("password", "too common"),
        ("73920571846", "entirely numeric"),
        ("auditor1", "too similar"),
        ("x7!", "too short"),
    ],
)
def test_a_weak_password_is_refused_with_its_cause(portal, monkeypatch, weak, cause):
    monkeypatch.setattr("sys.stdin", io.StringIO(weak))
    refused = portal.command("user", "add", "auditor", "--email=a@example.com", "--password-stdin", status=2)
    assert cause in refused["error"] and not User.objects.exists()
    assert cause in change_password(portal.pages("auditor"), portal.PASSWORD, weak).text


def test_a_password_from_an_admin_must_be_changed_before_anything_else(portal, review, client):
    member, api = portal.member("reviewer"), portal.api("reviewer")
    issued = shown_secret(portal.pages("admin").post(f"/people/{member.pk}/password/", follow=True))
    client.post("/accounts/login/", {"login": "reviewer", "password": issued})
    for answer in (client.get("/accounts/2fa/"), client.post(f"/reviews/{review.pk}/act/", {"act": "claim"})):
        assert CHANGE in answer["Location"]
    decision = {"decision": "approve", "reason": "Fine.", "basis": api.get(f"reviews/{review.pk}/").json()["basis"]}
    assert api.post(f"reviews/{review.pk}/sign-off/", decision | {"password": issued}).status_code == 403
    assert "Choose another" in change_password(client, issued, issued).text

    change_password(client, issued, own := "quiet lantern orchard")
    assert client.get("/subjects/").status_code == 200
    assert api.post(f"reviews/{review.pk}/sign-off/", decision | {"password": own}).status_code == 201


@pytest.mark.parametrize("button", ["Make a token", "Reset password"])
def test_a_secret_is_made_once_shown_once_and_never_stored_in_the_clear(portal, button):
    admin = portal.pages("admin")
    form = open_form(admin, f"/people/{portal.member('auditor').pk}/", button)
    first, second = (form.send(label="Scripts", follow=False)["Location"] for _ in range(2))
    assert first == second
    stored = str([list(model.objects.values()) for model in apps.get_models()])
    assert "data-copy" not in portal.pages("colleague", "admin").get(first).text

    secret = shown_secret(admin.get(first))
    assert secret not in stored and secret not in first + str(admin.cookies)
    for reloaded in (admin.get(first), form.send(label="Scripts")):
        assert secret not in reloaded.text and "cannot be shown again" in reloaded.text
    if button == "Make a token":
        assert Token.objects.count() == 1
        assert Api(headers={"Authorization": f"Bearer {secret}"}).get(UNKNOWN).status_code == 200
    else:
        assert signs_in("auditor", secret)


def let_days_pass(days):
    passed = timedelta(days=days)
    Token.objects.update(created_at=F("created_at") - passed, expires_at=F("expires_at") - passed)
    User.objects.update(vouched_at=F("vouched_at") - passed)


def test_a_token_is_announced_before_it_expires_and_says_when_it_has(portal):
    Channel.objects.create(workspace=portal.workspace, name="Team", address=b"", topics=["tokens"])
    member, admin = portal.member("collector"), portal.pages("admin")
    made = portal.command("token", "add", "collector", "--label=CI", "--days=200")
    api = Api(headers={"Authorization": f"Bearer {made['token']}"})
    assert made["expires_at"][:10] in admin.get(f"/people/{member.pk}/").text

    def warnings():
        announce_ending_tokens(portal.workspace)
        return Notice.objects.count(), "“CI” of collector" in admin.get("/").text

    let_days_pass(169)
    assert warnings() == (0, False)
    let_days_pass(2)
    assert warnings() == warnings() == (1, True)
    assert api.get(UNKNOWN).status_code == 200
    let_days_pass(30)
    refused = api.get(UNKNOWN)
    assert refused.status_code == 401 and "expired on" in refused.json()["detail"]
    assert [token["state"] for token in portal.command("token", "list")["tokens"]] == ["expired"]
    assert "from 1 to 730" in portal.command("token", "add", "collector", "--days=0", status=2)["error"]


def test_a_token_shows_when_it_was_last_used(portal):
    api, admin = portal.api("collector"), portal.pages("admin")

    def shown():
        page = admin.get(f"/people/{portal.member('collector').pk}/").text
        return portal.command("token", "list")["tokens"][0]["last_used_at"], "No use recorded" in page

    assert shown() == (None, True)
    api.get(UNKNOWN)
    first, is_unused = shown()
    assert first and not is_unused
    api.get(UNKNOWN)
    assert shown()[0] == first, "not every call writes"
    Token.objects.update(last_used_at=F("last_used_at") - timedelta(minutes=1))
    api.get(UNKNOWN)
    assert shown()[0] > first


def test_tokens_of_the_last_release_get_a_year_from_the_upgrade(portal):
    api = portal.api("collector")
    let_days_pass(1000)
    call_command("migrate", "accounts", "0001", verbosity=0)
    call_command("migrate", verbosity=0)
    assert api.get(UNKNOWN).status_code == 200
    assert (Token.objects.get().expires_at - timezone.now()).days == 364
