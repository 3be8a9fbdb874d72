from django.conf import settings

from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS


class SyncConfig(features.PortalAppConfig):
    name = "evidence.sync"
    links = (features.Link("Settings", 30, "Registries", "registries", SUPERVISORS),)
    schedule = {
        "evidence.sync.actions.sync_all": settings.SYNC_SECONDS,
        "evidence.sync.publish.publish_all": min(settings.SYNC_SECONDS, 10),
    }

    def ready(self) -> None:
        from evidence.records.signals import copies_read
        from evidence.sync.pull import on_import

        copies_read.connect(on_import)
