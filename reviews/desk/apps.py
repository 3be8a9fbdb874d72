from typing import TYPE_CHECKING

from apeportal.web import features
from apeportal.workspaces.actors import READERS, Actor, Role

if TYPE_CHECKING:
    from apeportal.accounts.models import User


class DeskConfig(features.PortalAppConfig):
    name = "reviews.desk"
    links = (
        features.Link("Work", 20, "Review queue", "queue", READERS),
        features.Link("Work", 25, "My processes", "my-processes", ()),
    )
    schedule = {"reviews.desk.actions.announce_overdue": 60}

    def on_roles_changed(self, actor: Actor, user: "User", roles: frozenset[str]) -> None:
        from reviews.desk.actions import release_claims_of

        if Role.REVIEWER not in roles:
            release_claims_of(actor, user)
