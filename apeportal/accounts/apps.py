from django.db.models.signals import post_delete, post_save

from apeportal.web import features
from apeportal.workspaces.actors import Role


class AccountsConfig(features.PortalAppConfig):
    name = "apeportal.accounts"
    links = (
        features.Link("Settings", 5, "People", "members", (Role.ADMIN,)),
        features.Link("Settings", 6, "Teams", "teams", (Role.ADMIN,)),
    )

    def ready(self) -> None:
        from apeportal.accounts import access_ledger

        # Signals, since allauth's pages and Django's `changepassword` make most of these changes.
        post_save.connect(access_ledger.note_password, "accounts.User")
        post_save.connect(access_ledger.note_authenticator, "mfa.Authenticator")
        post_delete.connect(access_ledger.note_authenticator, "mfa.Authenticator")
