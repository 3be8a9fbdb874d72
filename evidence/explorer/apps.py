from apeportal.web import features
from apeportal.workspaces.actors import READERS, SUPERVISORS


class ExplorerConfig(features.PortalAppConfig):
    name = "evidence.explorer"
    links = (
        features.Link("Evidence", 20, "Sessions", "sessions", READERS),
        features.Link("Evidence", 25, "Fleet", "fleet", SUPERVISORS),
    )
    housekeeping = {"evidence.explorer.fleet.count_ahead": 300}
