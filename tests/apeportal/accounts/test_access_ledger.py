from apeportal.accounts.actions import change_member
from apeportal.accounts.models import User
from tests.portal import ORDERS


def test_a_restore_gives_back_no_alias_and_keeps_a_limit_for_the_next_single_sign_on(portal, tmp_path):
    for name in ("renamed", "moved"):
        portal.api(name, "compliance")
    change_member(portal.operator, portal.member("renamed"), ["compliance"], ["own@example.com", "other@example.com"])
    portal.command("backup", tmp_path / "backup")
    change_member(portal.operator, portal.member("renamed"), ["compliance"], ["own@example.com"])
    change_member(portal.operator, portal.member("moved"), ["auditor"], [], repositories=[ORDERS])

    portal.command("restore", tmp_path / "backup", "--replace")
    assert portal.member("renamed").aliases == ["own@example.com"]
    assert User.objects.get(username="moved", memberships=None).former_limits == {"default": [ORDERS]}
