from apeportal.web import features
from apeportal.workspaces.actors import READERS


class DeskConfig(features.PortalAppConfig):
    name = "reviews.desk"
    links = (
        features.Link("Work", 20, "Review queue", "queue", READERS),
        features.Link("Work", 22, "My commits", "my-processes", ()),
    )
    schedule = {"reviews.desk.tasks.announce_overdue": 60}
