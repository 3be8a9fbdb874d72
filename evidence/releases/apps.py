from django.apps import AppConfig


class ReleasesConfig(AppConfig):
    name = "evidence.releases"
