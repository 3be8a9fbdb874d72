from apeportal.web import features


class WebConfig(features.PortalAppConfig):
    name = "apeportal.web"
