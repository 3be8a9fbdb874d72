from apeportal.web import features
from apeportal.workspaces.actors import READERS


class SemanticConfig(features.Feature):
    name = "reviews.semantic"
    links = (features.Link("Work", 25, "Findings", "findings", READERS),)
    schedule = {
        "reviews.semantic.screening.catch_up": 5,
        "reviews.semantic.screening.screen_deferred": 3,
        "reviews.semantic.screening.retry_failed": 300,
        "reviews.semantic.assessing.assess_due": 3,
    }

    def ready(self) -> None:
        from evidence.explorer.signals import logs_reread
        from evidence.records.signals import before_deletion, deletion_planned, logs_arrived
        from reviews.semantic import screening

        logs_arrived.connect(screening.expect)
        logs_reread.connect(screening.forget)
        deletion_planned.connect(screening.finish_before_deletion)
        before_deletion.connect(screening.settle)
