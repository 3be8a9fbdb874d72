from apeportal.web import features


class AttributionConfig(features.PortalAppConfig):
    name = "evidence.attribution"
