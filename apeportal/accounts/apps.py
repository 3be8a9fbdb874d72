from apeportal.web import features
from apeportal.workspaces.actors import Role


class AccountsConfig(features.PortalAppConfig):
    name = "apeportal.accounts"
    links = (
        features.Link("Settings", 5, "People", "members", (Role.ADMIN,)),
        features.Link("Settings", 6, "Teams", "teams", (Role.ADMIN,)),
    )
