from apeportal.web import features
from apeportal.workspaces.actors import READERS


class JobsConfig(features.Feature):
    name = "apeportal.jobs"
    links = (features.Link("Settings", 90, "Jobs", "jobs", READERS),)
    schedule = {"apeportal.jobs.running.resume_abandoned": 20, "apeportal.jobs.parts.drop_abandoned": 300}
