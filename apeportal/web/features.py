"""What an app declares to the platform: its menu links and its scheduled work."""

from dataclasses import dataclass
from typing import Literal

from django.apps import AppConfig, apps

Section = Literal["Work", "Evidence", "Compliance", "Settings"]


@dataclass(frozen=True)
class Link:
    """An entry in the menu, shown to these roles or, with none, to every member. The page checks rights itself."""

    section: Section
    order: int
    label: str
    url_name: str
    roles: tuple[str, ...]
    # The page is about the whole workspace, so a role that is limited to certain repositories does not count.
    whole: bool = False


class PortalAppConfig(AppConfig):
    links: tuple[Link, ...] = ()
    # Dotted path of a function of one workspace, and the seconds between its runs.
    schedule: dict[str, float] = {}
    # The same, for work that nobody waits for. It runs beside the jobs, in their workers.
    housekeeping: dict[str, float] = {}


def features() -> list[PortalAppConfig]:
    """The configurations of the portal's own apps."""
    return [app for app in apps.get_app_configs() if isinstance(app, PortalAppConfig)]
