from django.apps import AppConfig


class ExposureConfig(AppConfig):
    name = "evidence.exposure"
