from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS


class TrailConfig(features.PortalAppConfig):
    name = "apeportal.trail"
    links = (features.Link("Compliance", 80, "Audit trail", "trail", SUPERVISORS),)
    schedule = {"apeportal.trail.chain.chain_queued": 5}
