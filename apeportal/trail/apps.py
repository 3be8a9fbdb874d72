from apeportal.web import features
from apeportal.workspaces.actors import Role


class TrailConfig(features.PortalAppConfig):
    name = "apeportal.trail"
    links = (features.Link("Compliance", 80, "Audit trail", "trail", (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)),)
    schedule = {"apeportal.trail.chain.chain_queued": 5}
