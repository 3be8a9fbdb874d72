from apeportal.web import features
from apeportal.workspaces.actors import READERS


class AssessmentsConfig(features.PortalAppConfig):
    name = "reviews.assessments"
    label = "semantic"  # names its tables
    links = (features.Link("Work", 25, "Findings", "findings", READERS),)
    schedule = {
        "reviews.assessments.findings.catch_up": 5,
        "reviews.assessments.findings.screen_deferred": 3,
        "reviews.assessments.findings.retry_failed": 300,
        "reviews.assessments.tasks.assess_due": 3,
    }
