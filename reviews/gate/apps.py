from typing import Any

from django.db.models.signals import post_delete, post_save

from apeportal.web import features
from apeportal.workspaces.actors import READERS, SUPERVISORS, Role


def _on_name_change(**signal: Any) -> None:
    from reviews.gate.policies import revise_on_name_change  # most commands need no policy, which is slow to load

    revise_on_name_change(**signal)


class GateConfig(features.PortalAppConfig):
    name = "reviews.gate"
    links = (
        features.Link("Work", 28, "Gate", "inquiries", SUPERVISORS),
        features.Link("Settings", 10, "Policy", "policy", READERS, whole=True),
        features.Link("Settings", 60, "Forges", "forges", (Role.ADMIN,)),
    )
    schedule = {
        "reviews.gate.tasks.judge_changed": 3,
        "reviews.gate.tasks.judge_ahead": 3,
        "reviews.gate.tasks.review_uncommitted": 30,
        "reviews.gate.actions.record_deferred": 3,
        "reviews.gate.statuses.post_statuses": 3,
    }

    def ready(self) -> None:
        from apeportal.accounts.models import Membership, User

        for model in (Membership, User):
            post_save.connect(_on_name_change, model)
        post_delete.connect(_on_name_change, Membership)
