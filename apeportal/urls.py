"""Every app's `urls.py` is mounted at the root, and its `api.py` under /api/v1/."""

from django.apps import apps
from django.urls import URLResolver, include, path
from django.utils.module_loading import module_has_submodule
from drf_spectacular.views import SpectacularJSONAPIView

from apeportal.web.features import PortalAppConfig


def mounted(prefix: str, module: str) -> list[URLResolver]:
    return [
        path(prefix, include(f"{app.name}.{module}"))
        for app in apps.get_app_configs()
        if isinstance(app, PortalAppConfig) and module_has_submodule(app.module, module)
    ]


urlpatterns = [
    *mounted("api/v1/", "api"),
    path("api/v1/schema/", SpectacularJSONAPIView.as_view(), name="api-schema"),
    *mounted("", "urls"),
    path("accounts/", include("allauth.urls")),
]
handler404 = "apeportal.web.pages.not_found"
