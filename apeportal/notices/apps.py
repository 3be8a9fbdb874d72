from apeportal.web import features
from apeportal.workspaces.actors import Role


class NoticesConfig(features.PortalAppConfig):
    name = "apeportal.notices"
    links = (features.Link("Settings", 70, "Notifications", "channels", (Role.ADMIN,)),)
    schedule = {"apeportal.notices.tasks.deliver": 15, "apeportal.notices.tasks.announce_ending_tokens": 3600}
