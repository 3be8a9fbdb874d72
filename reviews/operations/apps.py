from apeportal.web import features


class OperationsConfig(features.PortalAppConfig):
    name = "reviews.operations"
