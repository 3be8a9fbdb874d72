from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS, Role


class ReportsConfig(features.PortalAppConfig):
    name = "reviews.reports"
    links = (
        features.Link("Compliance", 5, "Reports", "reports", (Role.AUDITOR, Role.COMPLIANCE)),
        features.Link("Compliance", 70, "AI systems", "systems", SUPERVISORS),
    )
    housekeeping = {
        "reviews.reports.actions.run_schedules": 900,
        "reviews.reports.checkpoints.checkpoint_when_due": 300,
    }
