from apeportal.web import features
from apeportal.workspaces.actors import Role


class NoticesConfig(features.Feature):
    name = "apeportal.notices"
    links = (features.Link("Settings", 70, "Notifications", "channels", (Role.ADMIN,)),)
    schedule = {"apeportal.notices.sending.deliver": 15, "apeportal.notices.expiring.announce_ending_tokens": 3600}
