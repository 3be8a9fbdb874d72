from apeportal.web import features
from apeportal.workspaces.actors import SUPERVISORS


class ShippingConfig(features.PortalAppConfig):
    name = "reviews.shipping"
    links = (features.Link("Evidence", 15, "Releases", "releases", SUPERVISORS),)
