from apeportal.web import features
from apeportal.workspaces.actors import Role


class SiemConfig(features.PortalAppConfig):
    name = "reviews.siem"
    links = (features.Link("Settings", 75, "SIEM", "webhooks", (Role.ADMIN,)),)
    schedule = {"reviews.siem.tasks.deliver": 5}
