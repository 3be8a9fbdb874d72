from apeportal.web import features
from apeportal.workspaces.actors import READERS, Role


class RetentionConfig(features.Feature):
    name = "evidence.retention"
    links = (
        features.Link("Compliance", 10, "Erasure requests", "erasures", (Role.COMPLIANCE,)),
        features.Link("Compliance", 11, "Holds", "holds", READERS),
        features.Link("Compliance", 12, "Retention", "retention", (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)),
    )
    housekeeping = {
        "evidence.retention.carrying_out.follow_up": 600,
        "evidence.retention.rounds.return_waiting": 60,
        "evidence.retention.expiry.sweep_if_due": 3600,
        "evidence.retention.erasures.remind": 3600,
        "evidence.retention.inventory.scan_new_logs": 60,
    }

    def ready(self) -> None:
        from evidence.records.signals import before_deletion, logs_arrived, logs_staged
        from evidence.retention import hooks
        from evidence.retention.keeping import held
        from evidence.sync.erasing import HOLDS

        HOLDS.append(held)
        logs_staged.connect(hooks.on_staging)
        logs_arrived.connect(hooks.on_arrival)
        before_deletion.connect(hooks.on_deletion)

    def on_start(self) -> None:
        from evidence.retention import hooks

        hooks.on_start()
