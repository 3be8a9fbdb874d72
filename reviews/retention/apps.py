from apeportal.web import features
from apeportal.workspaces.actors import READERS, Role


class RetentionConfig(features.PortalAppConfig):
    name = "reviews.retention"
    links = (
        features.Link("Compliance", 10, "Erasure requests", "erasures", (Role.COMPLIANCE,)),
        features.Link("Compliance", 11, "Holds", "holds", READERS),
        features.Link("Compliance", 12, "Retention", "retention", (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)),
    )
    housekeeping = {
        "reviews.retention.erasure.tasks.follow_up": 600,
        "reviews.retention.erasure.search.return_waiting": 60,
        "reviews.retention.expiry.sweep_if_due": 3600,
        "reviews.retention.erasure.actions.remind": 3600,
        "reviews.retention.inventory.scan_new_logs": 60,
    }

    def ready(self) -> None:
        from evidence.records.signals import before_deletion, logs_arrived, logs_staged
        from reviews.retention import hooks
        from reviews.retention.holds import held
        from reviews.retention.registry_copies import HOLDS

        HOLDS.append(held)
        logs_staged.connect(hooks.on_staging)
        logs_arrived.connect(hooks.on_arrival)
        before_deletion.connect(hooks.on_deletion)

    def on_start(self) -> None:
        from reviews.retention import hooks

        hooks.on_start()
