from allauth.mfa.models import Authenticator

from apeportal.accounts.actions import change_member, remove_member
from apeportal.accounts.models import Team, User
from apeportal.accounts.restoring import former_limit
from apeportal.accounts.teams import described, remove_team, save_team
from tests.portal import ORDERS

PASSKEY = {"type": Authenticator.Type.WEBAUTHN, "data": {}}


def limit_at_single_sign_on(portal, email):
    return former_limit(portal.workspace, User.objects.filter(email=email).first() or User(email=email))


def test_a_restore_gives_back_no_access(portal, tmp_path, capsys):
    operator = portal.operator
    for name in ("renamed", "moved", "left", "stays", "leaked", "robbed", "careful"):
        portal.member(name, "compliance")
    change_member(operator, portal.member("renamed"), ["compliance"], ["own@example.com", "other@example.com"])
    shop = save_team(operator, None, "Shop", ["auditor", "reviewer"], groups=["all"], members=["left", "stays"])
    disbanded = save_team(operator, None, "Disbanded", ["collector"], groups=["all"], members=["stays"])
    stolen = Authenticator.objects.create(user=portal.member("robbed").user, **PASSKEY)
    Authenticator.objects.create(user=portal.member("stays").user, **PASSKEY)
    portal.command("backup", tmp_path / "backup")

    change_member(operator, portal.member("renamed"), ["compliance"], ["own@example.com"])
    change_member(operator, portal.member("moved"), ["auditor"], [], repositories=[ORDERS])
    change_member(operator, portal.member("new", "auditor"), ["auditor"], [], repositories=[ORDERS])
    shop = save_team(operator, shop, "Shop", ["auditor"], [ORDERS], ["shop"], ["stays"])
    narrowed = described(shop)
    remove_team(operator, disbanded)
    leaked = portal.member("leaked").user
    leaked.set_password("known to nobody else")
    leaked.save()
    stolen.delete()
    Authenticator.objects.create(user=portal.member("careful").user, **PASSKEY)
    Authenticator.objects.get(user__username="stays").record_usage()
    portal.command("restore", tmp_path / "backup", "--replace")

    assert portal.member("renamed").aliases == ["own@example.com"]
    assert limit_at_single_sign_on(portal, "moved@example.com") == [ORDERS]
    assert limit_at_single_sign_on(portal, "new@example.com") == [ORDERS]
    assert limit_at_single_sign_on(portal, "stranger@example.com") == []
    assert [described(team) for team in Team.objects.all()] == [narrowed]
    with_password = {user.username for user in User.objects.all() if user.password and user.has_usable_password()}
    assert with_password == {"renamed", "left", "stays"}
    assert Authenticator.objects.get().user.username == "stays"
    assert "`apeportal changepassword leaked`" in capsys.readouterr().err


def test_single_sign_on_lets_a_removed_member_back_in_with_their_limit(portal):
    remove_member(portal.operator, portal.member(portal.limited("sam", "auditor")))
    assert limit_at_single_sign_on(portal, "sam@example.com") == [ORDERS]
