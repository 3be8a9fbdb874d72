from django.urls import URLPattern, URLResolver, include, path
from drf_spectacular.views import SpectacularJSONAPIView

api: list[URLPattern | URLResolver] = [
    path("", include("apeportal.trail.api")),
    path("", include("evidence.records.api")),
    path("", include("evidence.records.ci_api")),
    path("", include("evidence.sync.api")),
    path("", include("evidence.attribution.api")),
    path("", include("evidence.runtime.api")),
    path("", include("evidence.releases.api")),
    path("", include("evidence.impact.api")),
    path("", include("evidence.exposure.api")),
    path("", include("reviews.assessments.api")),
    path("", include("reviews.gate.api")),
    path("", include("reviews.desk.api")),
    path("", include("reviews.retention.api")),
    path("", include("reviews.reports.api")),
    path("", include("reviews.shipping.api")),
    path("", include("reviews.siem.api")),
    path("", include("reviews.operations.api")),
    path("schema/", SpectacularJSONAPIView.as_view(), name="api-schema"),
]

urlpatterns = [
    path("api/v1/", include(api)),
    path("", include("apeportal.web.urls")),
    path("", include("apeportal.trail.urls")),
    path("", include("apeportal.accounts.urls")),
    path("", include("apeportal.jobs.urls")),
    path("", include("apeportal.notices.urls")),
    path("", include("evidence.records.urls")),
    path("", include("evidence.sync.urls")),
    path("", include("evidence.explorer.urls")),
    path("", include("evidence.attribution.urls")),
    path("", include("evidence.runtime.urls")),
    path("", include("evidence.impact.urls")),
    path("", include("evidence.exposure.urls")),
    path("", include("reviews.assessments.urls")),
    path("", include("reviews.gate.urls")),
    path("", include("reviews.desk.urls")),
    path("", include("reviews.retention.urls")),
    path("", include("reviews.reports.urls")),
    path("", include("reviews.shipping.urls")),
    path("", include("reviews.siem.urls")),
    path("", include("reviews.operations.urls")),
    path("", include("reviews.overview.urls")),
    path("accounts/", include("allauth.urls")),
]

handler404 = "apeportal.web.pages.not_found"
