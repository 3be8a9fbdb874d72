from apeportal.web import features
from apeportal.workspaces.actors import READERS


class OverviewConfig(features.PortalAppConfig):
    name = "reviews.overview"
    links = (
        features.Link("Work", 0, "Today", "home", READERS),
        features.Link("Evidence", 10, "Commits", "subjects", READERS),
    )
    housekeeping = {"reviews.overview.selectors.count_long_charts": 300}
