from apeportal.web import features
from apeportal.workspaces.actors import READERS, Role


class RecordsConfig(features.PortalAppConfig):
    name = "evidence.records"
    links = (
        features.Link("Evidence", 35, "Repositories", "repositories", READERS),
        features.Link("Evidence", 80, "Upload", "upload", (Role.COLLECTOR, Role.ADMIN)),
        features.Link("Settings", 15, "Keys", "keys", READERS),
    )
