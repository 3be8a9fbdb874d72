from django.urls import path

from evidence.records.views import evidence, keys, repositories

urlpatterns = [
    path("keys/", keys.keys, name="keys"),
    path("keys/identity/", keys.identity, name="identity-add"),
    path("keys/rotate/", keys.rotate, name="key-rotate"),
    path("keys/<int:pk>/", keys.public_key, name="public-key"),
    path("keys/<int:pk>/change/", keys.change, name="key-change"),
    path("keys/<int:pk>/withdraw/", keys.withdraw, name="key-withdraw"),
    path("repositories/", repositories.repositories, name="repositories"),
    path("repositories/preview/", repositories.preview, name="pattern-preview"),
    path("repositories/suggestions/", repositories.suggestions, name="repository-suggestions"),
    path("upload/", evidence.upload, name="upload"),
    path("evidence/<str:digest>/", evidence.evidence, name="evidence"),
]
