import re

from apeportal.accounts.models import Membership, Token, User
from tests.portal import Api

UNKNOWN = "gate/" + "f" * 40 + "/"


def shown_secret(response):
    return re.search(r'data-copy="([^"]+)"', response.text)[1]


def test_an_admin_manages_a_person_and_their_token_without_a_shell(portal, client):
    admin = portal.pages("admin")
    person = {"name": "ci", "email": "CI@example.com", "roles": ["collector"], "aliases": "ci-bot, bot@example.com"}
    password = shown_secret(admin.post("/people/", person, follow=True))
    member = Membership.objects.get(user__username="ci")
    assert member.identities == {"ci", "ci@example.com", "ci-bot", "bot@example.com"}
    assert client.post("/accounts/login/", {"login": "ci", "password": password}).status_code == 302

    token = shown_secret(admin.post(f"/people/{member.pk}/tokens/", {"label": "pipeline"}, follow=True))
    api = Api(headers={"Authorization": f"Bearer {token}"})
    assert token not in str(Token.objects.values())
    assert api.get(UNKNOWN).status_code == 200
    admin.post(f"/people/{member.pk}/tokens/{Token.objects.get().pk}/revoke/")
    assert api.get(UNKNOWN).status_code == 401

    admin.post(f"/people/{member.pk}/remove/")
    assert "/accounts/login/" in client.get("/upload/")["Location"]


def test_the_last_admin_stays(portal):
    admin, page = portal.pages("admin"), f"/people/{portal.member('admin').pk}/"
    assert "only admin" in admin.post(page, {"email": "admin@example.com", "roles": ["auditor"]}).text
    assert admin.post(page + "remove/").status_code == 409


def test_an_admin_cannot_take_over_an_account_that_reaches_another_workspace(portal):
    member = portal.member("auditor")
    portal.another_workspace().member("auditor")
    assert portal.pages("admin").post(f"/people/{member.pk}/password/").status_code == 403
    assert User.objects.get(username="auditor").check_password(portal.PASSWORD)


def test_a_page_acts_in_the_workspace_that_its_address_names(portal):
    other = portal.another_workspace()
    commit, auditor = other.commit(), portal.pages("auditor")
    assert auditor.get(f"/w/other/subjects/{commit}/").status_code == 404
    other.member("auditor")
    assert 'href="/w/other/subjects/"' in auditor.get(f"/w/other/subjects/{commit}/").text
    assert auditor.get(f"/w/default/subjects/{commit}/").status_code == 404


def test_a_token_past_its_rate_is_told_when_to_return(portal, settings):
    settings.CALLS_PER_MINUTE = 2
    api = portal.api("collector")
    refused = next(answer for _ in range(6) if (answer := api.get(UNKNOWN)).status_code == 429)
    assert 0 < int(refused["Retry-After"]) <= 60
