from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS, Role


class RetentionConfig(features.PortalAppConfig):
    name = "reviews.retention"
    links = (
        features.Link("Compliance", 10, "Erasure requests", "erasures", (Role.COMPLIANCE,), whole=True),
        features.Link("Compliance", 11, "Holds", "holds", SUPERVISORS),
        features.Link("Compliance", 12, "Retention", "retention", SUPERVISORS),
    )
    housekeeping = {
        "reviews.retention.erasure.tasks.follow_up": 600,
        "reviews.retention.erasure.search.return_waiting": 60,
        "reviews.retention.expiry.sweep_if_due": 3600,
        "reviews.retention.erasure.actions.remind": 3600,
        "reviews.retention.inventory.scan_new_logs": 60,
        "reviews.retention.hold_totals.count_ahead": 300,
    }
