from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS


class ImpactConfig(features.PortalAppConfig):
    name = "evidence.impact"
    links = (
        features.Link("Work", 30, "Impact search", "impact", SUPERVISORS),
        features.Link("Work", 35, "Incidents", "incidents", SUPERVISORS),
    )
    schedule = {
        "evidence.impact.activity.index_activity": 15,
        "evidence.impact.incidents.follow_incidents": 15,
        "evidence.impact.saved_searches.rerun_all": 15,
    }
    housekeeping = {
        "evidence.impact.search.coverage.count_ahead": 60,
        "evidence.impact.feeds.read_due_feeds": 300,
        "evidence.impact.text_search.forget_old_searches": 3600,
        "evidence.impact.exports.destroy_old_exports": 3600,
    }
