import importlib
import json
import re
from datetime import timedelta

import httpx
import oidc_provider_mock
from django.apps import apps
from django.contrib.auth.hashers import make_password
from django.db import connection, transaction
from django.db.models import F
from werkzeug import Response

from apeportal.accounts.access_ledger import member_entries
from apeportal.accounts.actions import add_token
from apeportal.accounts.models import Membership, User
from tests.portal import ORDERS


def sign_in(url, subject):
    browser = httpx.Client(base_url=url, follow_redirects=True, timeout=60)
    browser.get("/accounts/login/")
    form = browser.post("/accounts/oidc/sso/login/", data={"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
    return browser.post(form.url, data={"sub": subject})


def like_entra(provider):
    """It answers 404 to a doubled slash, and one person's user info has their id alone."""

    def answer(environ, start):
        if "//.well-known" in environ["RAW_URI"]:
            return Response(status=404)(environ, start)
        response = Response.from_app(provider, environ, buffered=True)
        if environ["PATH_INFO"] == "/userinfo" and response.json["sub"] == "terse":
            response.data = json.dumps({"sub": "terse", "email": None})
        return response(environ, start)

    return answer


def test_groups_decide_roles_at_each_sign_in(portal):
    portal.another_workspace("audit")
    roles = {"security": ["auditor", "audit:admin"], "leads": ["reviewer"]}
    with oidc_provider_mock.run_server_in_thread() as provider:
        issuer = f"http://localhost:{provider.server_port}"
        provider.app = like_entra(provider.app)
        environment = {"URL": f"{issuer}/", "CLIENT_ID": "portal", "CLIENT_SECRET": "dummy", "ROLES": json.dumps(roles)}
        with portal.installation(**{f"APEPORTAL_OIDC_{name}": value for name, value in environment.items()}).up() as up:

            def roles_with(*groups):
                claims = {"email": "sam@example.com", "groups": groups}
                httpx.put(f"{issuer}/users/u1", json=claims, timeout=60).raise_for_status()
                status = sign_in(up.url, "u1").status_code
                members = Membership.objects.filter(user__email="sam@example.com")
                return status, dict(members.values_list("workspace__name", "roles"))

            assert roles_with("security", "leads") == (200, {"default": ["auditor", "reviewer"], "audit": ["admin"]})
            portal.command("team", "add", "Shop", "--role", "auditor", "--repository", ORDERS, "--group", "shop")
            sam = Membership.objects.filter(user__email="sam@example.com")
            assert roles_with("shop") == (200, {"default": []})
            assert sam.get().actor("page").limits == {"auditor": (ORDERS,)}
            assert roles_with("leads") == (200, {"default": ["reviewer"]}) and not sam.get().teams

            def answer_to(subject, **claims):
                httpx.put(f"{issuer}/users/{subject}", json=claims, timeout=60).raise_for_status()
                return sign_in(up.url, subject)

            vouched_at = User.objects.get(email="sam@example.com").vouched_at
            for overage in ({"_claim_names": {"groups": "src1"}}, {"hasgroups": True}):
                refused = answer_to("u1", email="sam@example.com", **overage)
                assert refused.status_code == 403 and "above 200" in refused.text
            assert Membership.objects.get(user__vouched_at=vouched_at).roles == ["reviewer"]
            assert "sent no “groups” claim" in answer_to("new", email="new@example.com").text
            assert answer_to("terse", email="Kim@example.com", groups=["leads"]).status_code == 200
            assert Membership.objects.get(user__email="kim@example.com").roles == ["reviewer"]

            token = add_token(portal.operator, Membership.objects.get(user__email="sam@example.com"))

            def call():
                headers = {"Authorization": f"Bearer {token}"}
                return httpx.get(f"{up.url}/api/v1/reviews/", headers=headers, timeout=60)

            assert call().status_code == 200
            User.objects.update(vouched_at=F("vouched_at") - timedelta(days=30))
            assert call().status_code == 401 and "by signing in" in call().json()["detail"]
            roles_with("leads")
            assert call().status_code == 200

            sam = User.objects.get(email="sam@example.com")
            sam.password = make_password("set inside the portal", hasher="pbkdf2_sha256")
            sam.save()
            with httpx.Client(base_url=up.url, timeout=60) as browser:
                token = re.search(r'csrfmiddlewaretoken" value="(\w+)', browser.get("/accounts/login/").text)[1]
                form = {"csrfmiddlewaretoken": token, "login": sam.username, "password": "set inside the portal"}
                assert "signs in through single sign-on" in browser.post("/accounts/login/", data=form).text

            portal.command("user", "limit", sam.username, "--repository", ORDERS)
            assert roles_with("sales") == (403, {})
            assert call().status_code == 401
            assert roles_with("leads") == (200, {"default": ["reviewer"]})
            assert Membership.objects.get(user=sam).actor("page").limits == {"reviewer": (ORDERS,)}
            assert [entry.roles for entry in member_entries(portal.workspace)[-2:]] == [None, ["reviewer"]]


def test_the_upgrade_starts_the_clock_of_those_who_use_single_sign_on(portal):
    portal.token("sam", "auditor")
    portal.token("pipeline", "collector")
    migration = importlib.import_module("apeportal.accounts.migrations.0002_token_expiry_and_issued_passwords")
    with connection.schema_editor() as editor:
        editor.execute("DROP TABLE IF EXISTS socialaccount_socialaccount CASCADE")
        editor.execute(
            "CREATE TABLE socialaccount_socialaccount AS SELECT id AS user_id FROM accounts_user WHERE username = 'sam'"
        )
        migration.start_the_clocks(apps, editor)
        assert [user.username for user in User.objects.exclude(vouched_at=None)] == ["sam"]
        transaction.set_rollback(True)
