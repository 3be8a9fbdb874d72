from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS


class JobsConfig(features.PortalAppConfig):
    name = "apeportal.jobs"
    links = (features.Link("Settings", 90, "Jobs", "jobs", SUPERVISORS),)
    schedule = {"apeportal.jobs.runner.resume_abandoned": 20}
    # Often, since its runs also show that a worker for long jobs is alive.
    housekeeping = {"apeportal.jobs.parts.drop_abandoned": 30}
