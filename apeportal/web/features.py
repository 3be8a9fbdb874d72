"""How an app plugs into the platform: its menu links, scheduled work and start-up work."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from django.apps import AppConfig, apps

if TYPE_CHECKING:
    from apeportal.accounts.models import User
    from apeportal.workspaces.actors import Actor

Section = Literal["Work", "Evidence", "Compliance", "Settings"]


@dataclass(frozen=True)
class Link:
    section: Section
    order: int
    label: str
    url_name: str
    roles: tuple[str, ...]


class PortalAppConfig(AppConfig):
    links: tuple[Link, ...] = ()
    # Dotted path of a function of one workspace, and the seconds between its runs.
    schedule: dict[str, float] = {}
    # The same, for work that nobody waits for. It runs beside the jobs, in their workers.
    housekeeping: dict[str, float] = {}

    def on_start(self) -> None:
        """Runs in every command and at `up`, once the database is migrated. Keep it quick."""

    def on_roles_changed(self, actor: "Actor", user: "User", roles: frozenset[str]) -> None:
        """Runs inside the act that changes a member's roles. Someone who is removed has none."""


def features() -> list[PortalAppConfig]:
    return [app for app in apps.get_app_configs() if isinstance(app, PortalAppConfig)]
