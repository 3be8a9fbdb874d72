"""The only calls from the platform up into the apps.

They are written out here, so that a rename fails loudly and cannot switch one off. Each imports its app when called,
since the apps import the platform.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

from apeportal.workspaces.actors import Actor, Role

if TYPE_CHECKING:
    from apeportal.accounts.models import User


def finish_start_up() -> None:
    """Runs in every command and at `up`, once the database is migrated. Keep it quick."""
    from reviews.retention.apps import on_start

    on_start()


def apply_roles(actor: Actor, user: "User", roles: Collection[str]) -> None:
    """Takes from a person what their new roles do not allow. Call it inside the act that changes or removes them."""
    from reviews.desk.actions import release_claims_of

    if Role.REVIEWER not in roles:
        release_claims_of(actor, user)
