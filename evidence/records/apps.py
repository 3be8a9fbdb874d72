from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS, Role


class RecordsConfig(features.PortalAppConfig):
    name = "evidence.records"
    links = (
        features.Link("Evidence", 35, "Repositories", "repositories", SUPERVISORS),
        features.Link("Evidence", 80, "Upload", "upload", (Role.COLLECTOR, Role.ADMIN)),
        features.Link("Settings", 15, "Keys", "keys", SUPERVISORS),
    )
    schedule = {"evidence.records.reindex.reread_outdated": 300}
    housekeeping = {"evidence.records.compaction.compact_when_idle": 60, "evidence.records.workings.discard_old": 3600}
