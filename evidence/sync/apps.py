from django.conf import settings

from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS


class SyncConfig(features.PortalAppConfig):
    name = "evidence.sync"
    links = (features.Link("Settings", 30, "Registries", "registries", SUPERVISORS, whole=True),)
    schedule = {
        "evidence.sync.actions.sync_all": settings.SYNC_SECONDS,
        "evidence.sync.publish.publish_all": min(settings.SYNC_SECONDS, 10),
    }
